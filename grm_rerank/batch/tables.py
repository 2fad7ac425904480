"""The input's own rows, each with its pick beside it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from typing import Any

from grm_rerank.batch.journal import Line, whole_lines
from grm_rerank.files.columns import Columns
from grm_rerank.files.rows import Row
from grm_rerank.files.sources import read_rows

PICK_COLUMNS: dict[str, type] = {
    "answer": str,
    "index": int,
    "label": str,
    "chosen": bool,
    "abstained": bool,
    "reason": str,
    "confidence": float,
    "threshold": float,
    "certified": bool,
    "calibrated": bool,
    "truncated": bool,
    "task": str,
    "unsupported": str,
    "suspects": str,
    "evidence": str,
    "notice": str,
    "error": str,
}


@dataclass(frozen=True)
class Table:
    """Nothing is held: each pass reads the source again."""

    source: list[Path]
    columns: Mapping[str, str]
    sheet: str | None

    def rows(self) -> Iterator[Row]:
        return read_rows(self.source, Columns(self.columns), self.sheet, announce=False)

    @cached_property
    def own_names(self) -> list[Any]:
        return list(dict.fromkeys(name for row in self.rows() for name in row.own_cells))

    @cached_property
    def pick_names(self) -> list[str]:
        """An input that was itself an output keeps its earlier picks."""
        taken = {str(name).casefold() for name in self.own_names}
        choices = ([f"pick{'' if n == 1 else n}_{name}" for name in PICK_COLUMNS] for n in count(1))
        return next(names for names in choices if taken.isdisjoint(names))

    def own_cells(self, row: Row) -> list[Any]:
        cells = row.own_cells
        return [cells.get(name) for name in self.own_names]

    def picked(self, journal: Path) -> Iterator[list[Any]]:
        """Rows that were one question's candidates each get its pick, and `chosen` marks the winner."""
        rows = self.rows()
        for line in whole_lines(journal):
            for place, row in enumerate(islice(rows, len(line["ids"]) if "ids" in line else 1)):
                yield self.own_cells(row) + _pick_cells(line, place)


def _pick_cells(line: Line, place: int) -> list[Any]:
    unsupported = [each for each in line.get("sentences", []) if not each["supported"]]
    # Lines of a batch that an earlier release began have neither of these.
    suspects = [" … ".join(words["text"] for words in each.get("suspects", ())) for each in unsupported]
    evidence = [" ".join((each.get("evidence") or {}).get("text", "").split()) for each in unsupported]
    derived = {
        "chosen": line.get("index") == place if "ids" in line else None,
        "unsupported": "\n".join(each["text"] for each in unsupported) or None,
        "suspects": "\n".join(suspects).rstrip() or None,
        "evidence": "\n".join(evidence).rstrip() or None,
    }
    return [(line | derived).get(name) for name in PICK_COLUMNS]
