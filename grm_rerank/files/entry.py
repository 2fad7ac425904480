"""What each column of a row means, and a summary of that for the user.

Every command reads a row through an `Entry`, so all of them read it the same way.
"""

import logging
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.files.columns import CANDIDATE_NAMES, DOCUMENT_NAMES, ColumnNames, Columns
from grm_rerank.files.logs import messages_in, reply_in
from grm_rerank.files.rows import (
    Row,
    Unreadable,
    as_data,
    as_text,
    column_option,
    is_blank,
    plain,
    quoted,
    unpacked,
    with_numbers,
)
from grm_rerank.files.sources import Source, named_paths, source_name
from grm_rerank.records.messages import RESULT_ROLES

logger = logging.getLogger(__name__)

RowId: TypeAlias = str | int | None

_PROMPT = re.compile(r"Question:(.*)\nAnswer:\s*", re.DOTALL)
# deepeval does not escape a passage's own bars. Those of a Markdown table have a space or a rule beside them.
_JOINING_BAR = re.compile(r"(?<=[^\s|:-])\|(?=[^\s|:-])|\|(?=deepeval_source=)")
# How deepeval saves a passage's source with its text.
_SOURCE_MARK = re.compile(r"^deepeval_source=.*?,deepeval_context=")
_NAME = re.compile(r"\w[!-~]*")
_LONG_TEXT_BYTES = 80
_MOST_NAMES = 20


class UnreadContextError(InputError):
    """A column that may hold the passages would go unread. It shows in one row, but is a fault of the whole file."""


class Entry:
    """One row. Building it, and reading a field, can raise an `InputError` that does not yet name the row."""

    def __init__(self, row: Row, columns: Columns) -> None:
        if isinstance(row.cells, Unreadable):
            raise InputError(row.cells.cause)
        self.place = row.place
        self.layout: ColumnNames = columns.layout(tuple(row.cells))
        self.taken: dict[Any, str] = {}  # What each column has been used as.
        self._cells = row.cells
        documents = self.layout.among(DOCUMENT_NAMES) * ("context" not in self.layout.chosen)
        self._contexts = [
            name for name in self.layout.contexts if not (name in documents and _is_a_name(row.cells[name]))
        ]
        self._values = {ours: row.cells[theirs] for ours, theirs in self.layout.fields.items()}
        if self.layout.wrong_answers:
            self._values.setdefault("wrong_answers", [row.cells[name] for name in self.layout.wrong_answers])
        question, context = self._values.get("question"), self._values.get("context")
        if isinstance(question, Mapping) and "stem" in question:  # ARC, as AI2 publishes it.
            self._values["question"] = question["stem"]
            self._values.setdefault("candidates", question.get("choices"))
        elif isinstance(question, Mapping) and "raw" in question:  # promptfoo's prompt
            self._values["question"] = question["raw"]
        elif "question" not in self and isinstance(context, str) and (prompt := _PROMPT.fullmatch(context)):
            self._values["question"] = prompt[1].strip()
            self.taken[self._contexts[0]] = "question"
            self._contexts = self._contexts[1:]

    def __contains__(self, field: str) -> bool:
        return field in self._values

    def __getitem__(self, field: str) -> Any:
        """The field's value, or `None` if it is blank or the row has no such column."""
        value = plain(self._values.get(field))
        return None if is_blank(value) else value

    def take(self, field: str, role: str | None = None) -> Any:
        """Give the field's value, and record what its column was used as, for the `Summary`."""
        if field in self.layout.fields:
            self.taken[self.layout.fields[field]] = role or field
        elif field == "wrong_answers":
            self.taken |= dict.fromkeys(self.layout.wrong_answers, role or field)
        return self[field]

    def name(self, field: str) -> str:
        """What the file calls this field."""
        return str(self.layout.fields.get(field, field))

    def preferring_chosen(self, *fields: str) -> list[str]:
        """Narrow these alternative fields to those that the user named. If the user named none, give them all."""
        return [field for field in fields if field in self.layout.chosen] or list(fields)

    def missing(self, what: str, field: str, *rivals: str) -> InputError:
        for present in filter(self.__contains__, (field, *rivals)):
            return InputError(f"{quoted(self.name(present))} is blank")
        return InputError(
            f"found no {what} among {quoted(list(self._cells))}; name the column with {column_option(field)}"
        )

    def identifier(self, field: str) -> RowId:
        value = self.take(field)
        if isinstance(value, float) and value.is_integer():  # pandas, when a column of integers has a gap.
            return int(value)
        return value if value is None or type(value) is int else as_text(value)

    @cached_property
    def prompt(self) -> dict[str, Any]:
        """The row's question, context and tools, as the fields of a `Prompt`."""
        if (question := self.take("question")) is None:
            raise self.missing("question", "question")
        return {"question": self._chat or as_text(question), "context": self._context, "tools": self._tools}

    @property
    def lists_options(self) -> bool:
        """Whether the row has a place for several candidates, filled or not."""
        return "candidates" in self or bool(self.layout.options)

    @property
    def lists_wrong_answers(self) -> bool:
        return "wrong_answers" in self or "wrong_answer" in self

    @property
    def option_cells(self) -> dict[str, Any]:
        return {label: self._cells[name] for label, name in self.layout.options.items()}

    @property
    def reply_field(self) -> str | None:
        """The field with the row's one answer to judge. It is "question" for a conversation that ends in the answer."""
        if "candidate" in self:
            return "candidate"
        if "answer" in self:
            are_gold = isinstance(self["answer"], list) and not messages_in(self["answer"])
            return None if self.lists_wrong_answers or are_gold else "answer"
        return "question" if self._chat and self._chat[-1]["role"] == "assistant" else None

    def take_reply(self) -> str:
        if (field := self.reply_field) is None:
            raise self.missing("candidates", "candidates")
        reply = reply_in(self.take(field, "candidates"), prefers_calls=bool(self.prompt["tools"]))
        if isinstance(reply, Mapping) and reply:
            path = column_option("candidate", f"{self.name(field)}.{next(iter(reply))}")
            raise InputError(
                f"{quoted(self.name(field))} holds an object; name the field with the answer, as in {path}"
            )
        text = as_text(reply)
        self.check_no_context_is_unread()
        return text

    @property
    def is_named_a_candidate(self) -> bool:
        """Whether the column's name marks one of several candidates. A `response` or an `answer` may be a log's."""
        return self.layout.fields.get("candidate") in self.layout.among(CANDIDATE_NAMES)

    @property
    def has_context_column(self) -> bool:
        return bool(self._contexts) or "context" in self.layout.chosen

    @property
    def wording(self) -> Hashable:
        """The question and the context with their spacing normalised. The rows of one question must share this."""
        return tuple(" ".join(str(self.prompt[name] or "").split()) for name in ("question", "context"))

    @cached_property
    def _chat(self) -> list[dict[str, Any]]:
        messages = messages_in(self["question"])
        if not any(each["role"] in ("user", "assistant", "system") for each in messages):
            return []
        instructions = unpacked(self.take("instructions"))
        return messages_in([{"role": "system", "parts": instructions}] if instructions else None) + messages

    @property
    def _context(self) -> Any:
        for name in self._contexts:
            self.taken[name] = "context"
            if not is_blank(value := plain(self._cells[name])):
                return _as_context(value, joined_by_bars=self.layout.joins_by_bars)
        return None

    @property
    def _tools(self) -> Any:
        """The row's tool definitions, if any. A `tools` column may instead hold, say, the names of the tools used."""
        match unpacked(self["tools"]):
            case [{"function": {"name": _}} | {"name": _}, *_] as tools:
                self.take("tools")
                return as_data(tools)
        if "tools" in self.layout.chosen and unpacked(self["tools"]):
            raise InputError(f"{quoted(self.name('tools'))} must hold a JSON list of tools")
        return None

    def check_no_context_is_unread(self) -> None:
        """Refuse a row whose passages may be in an unread column: its answer would be judged on the model's beliefs."""
        has_results = any(each["role"] in RESULT_ROLES for each in self._chat)
        if self.has_context_column or self.layout.has_no_context or has_results:
            return
        for name in self.layout.unknown:
            if any(map(_is_long, _texts_in(self._cells[name]))):
                raise UnreadContextError(
                    f"found no context, and the long text in {quoted(name)} would go unread. If it holds the "
                    f"passages, pass {column_option('context', str(name))}. If the answers have none, pass "
                    f"{column_option('context', '')}"
                )


def question_keys(
    wordings: Sequence[Hashable], ids: Sequence[RowId], files: Sequence[Hashable]
) -> list[Hashable]:
    """Give each row a key, which the rows of one question share.

    Ids that never repeat in a file only number the rows. Ids that repeat name questions, and so keep apart two
    questions that are worded alike.
    """
    ids_name_questions = None not in ids and len(set(zip(files, ids, strict=True))) < len(ids)
    return list(zip(wordings, ids, strict=True) if ids_name_questions else wordings)


def _as_context(value: Any, *, joined_by_bars: bool) -> Any:
    if isinstance(value, str) and value.startswith(('["', "['", "[]", "[{")):
        with suppress(InputError):  # A passage may just begin that way.
            value = unpacked(value)
    if isinstance(value, Mapping):
        return with_numbers(value)
    if not isinstance(value, list):
        if not joined_by_bars:
            return as_text(value)
        value = _JOINING_BAR.split(as_text(value))
    return [
        with_numbers(passage) if isinstance(passage, Mapping) else _SOURCE_MARK.sub("", as_text(passage))
        for passage in value
    ]


def _texts_in(cell: Any) -> Iterator[str]:
    """Yield each text in a cell, at any depth. The texts of one list are joined into one."""
    waiting = [cell]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif isinstance(value, list):
            yield " ".join(each for each in value if isinstance(each, str))
            waiting += (each for each in value if not isinstance(each, str))


def _is_long(text: str) -> bool:
    """Whether a text is long prose. An address, a digest or a browser's name may be long, but is not mostly words."""
    words = text.split()
    is_prose = sum(each.strip(".,").isalpha() for each in words) >= 0.6 * len(words) >= 5
    return len(text.encode(errors="replace")) >= _LONG_TEXT_BYTES and (is_prose or not text.isascii())


def _is_a_name(cell: Any) -> bool:
    """Whether a cell only counts or names documents, as "3" and "handbook.pdf" do."""
    return isinstance(cell, int | float) or (isinstance(cell, str) and bool(_NAME.fullmatch(cell.strip())))


class Summary:
    """Builds the log line that says how each column was used. It takes many rows, since JSON rows may differ."""

    def __init__(self, source: Source, *, wanted: bool = True) -> None:
        self._name = source_name(source)
        self._is_due = wanted and bool(named_paths(source))
        self._seen: dict[object, None] = {}
        self._taken: dict[str, dict[object, None]] = {}

    def add(self, entry: Entry) -> None:
        if self._is_due:
            self._seen |= dict.fromkeys(entry.layout.names.values())
            for name, role in entry.taken.items():
                self._taken.setdefault(role, {})[name] = None

    def log(self) -> None:
        """Log the summary, if any column has been used. Once it is logged, later calls do nothing."""
        if not (self._is_due and self._taken):
            return
        self._is_due = False
        parts = [f"{role} from {_listed(list(names))}" for role, names in self._taken.items()]
        ignored = [name for name in self._seen if not any(name in names for names in self._taken.values())]
        logger.info("%s: %s; ignored %s", self._name, "; ".join(parts), _listed(ignored) or "no column")


def _listed(names: list[object]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(quoted, names[:_MOST_NAMES])) + more
