"""The line that tells the user which of a file's columns was taken for what."""

import logging

from grm_rerank.files.fields import Fields
from grm_rerank.files.parts import named_paths
from grm_rerank.files.rows import quoted
from grm_rerank.files.sources import Source, source_name

logger = logging.getLogger(__name__)

_MOST_NAMES = 20


class Summary:
    """Gathered over rows, since in JSON each may have other columns. Rows in memory get none."""

    def __init__(self, source: Source, *, wanted: bool = True) -> None:
        self._name = source_name(source)
        self._is_due = wanted and bool(named_paths(source))
        self._seen: dict[object, None] = {}
        self._taken: dict[str, dict[object, None]] = {}

    def add(self, fields: Fields) -> None:
        if self._is_due:
            self._seen |= dict.fromkeys(fields.layout.names.values())
            for name, role in fields.taken.items():
                self._taken.setdefault(role, {})[name] = None

    def log(self) -> None:
        """Only the first call that has something to say does anything."""
        if not (self._is_due and self._taken):
            return
        self._is_due = False
        parts = [f"{role} from {_listed(list(names))}" for role, names in self._taken.items()]
        ignored = [name for name in self._seen if not any(name in names for names in self._taken.values())]
        logger.info("%s: %s; ignored %s", self._name, "; ".join(parts), _listed(ignored) or "no column")


def _listed(names: list[object]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(quoted, names[:_MOST_NAMES])) + more
