"""A row's values under our names, whatever the file calls them."""

import re
from collections.abc import Mapping
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.columns import ColumnNames, Columns
from grm_rerank.files.messages import as_chat, as_reply
from grm_rerank.files.passages import as_context
from grm_rerank.files.rows import Row, Unreadable, column_option, quoted
from grm_rerank.files.values import as_text, is_blank, plain, unpacked, with_numbers

_PROMPT = re.compile(r"Question:(.*)\nAnswer:\s*", re.DOTALL)


class Fields:
    """One row. Building it, and reading a field, can raise an `InputError` that does not yet name the row."""

    def __init__(self, row: Row, columns: Columns) -> None:
        if isinstance(row.cells, Unreadable):
            raise InputError(row.cells.cause)
        self.place = row.place
        self.layout: ColumnNames = columns.layout(tuple(row.cells))
        self.taken: dict[Any, str] = {}  # What each column has been used as.
        self._cells = row.cells
        self._contexts = self.layout.contexts
        self._values = {ours: row.cells[theirs] for ours, theirs in self.layout.fields.items()}
        if self.layout.wrong_answers:
            self._values.setdefault("wrong_answers", [row.cells[name] for name in self.layout.wrong_answers])
        question, context = self._values.get("question"), self._values.get("context")
        if isinstance(question, Mapping) and "stem" in question:  # ARC, as AI2 publishes it.
            self._values["question"] = question["stem"]
            self._values.setdefault("candidates", question.get("choices"))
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
        """The field's value, noting for the user what its column was used as."""
        if field in self.layout.fields:
            self.taken[self.layout.fields[field]] = role or field
        elif field == "wrong_answers":
            self.taken |= dict.fromkeys(self.layout.wrong_answers, role or field)
        return self[field]

    def take_reply(self, field: str) -> str:
        """The row's one answer to judge, which a log may hold as a chat message."""
        self._values[field] = as_reply(self[field])
        return as_text(self.take(field, "candidates"))

    def name(self, field: str) -> str:
        """What the file calls this field."""
        return str(self.layout.fields.get(field, field))

    def preferring_chosen(self, *fields: str) -> list[str]:
        """Those of these rival fields that the user named, or else all of them."""
        return [field for field in fields if field in self.layout.chosen] or list(fields)

    def missing(self, what: str, field: str, *rivals: str) -> InputError:
        for present in filter(self.__contains__, (field, *rivals)):
            return InputError(f"{quoted(self.name(present))} is blank")
        return InputError(
            f"found no {what} among {quoted(list(self._cells))}; name the column with {column_option(field)}"
        )

    @property
    def question(self) -> Any:
        """Text, or chat messages."""
        question = self.take("question")
        if question is None:
            raise self.missing("question", "question")
        question = as_chat(question)
        return question if isinstance(question, list) else as_text(question)

    @property
    def context(self) -> Any:
        for name in self._contexts:
            self.taken[name] = "context"
            if not is_blank(value := plain(self._cells[name])):
                try:
                    return as_context(value, joined_by_bars=self.layout.joins_by_bars)
                except RecursionError:
                    raise InputError("the context is nested too deeply") from None
        return None

    @property
    def tools(self) -> Any:
        """A column of that name may as well hold something else, such as the names of those that were used."""
        match unpacked(self["tools"]):
            case [{"function": {"name": _}} | {"name": _}, *_] as tools:
                self.take("tools")
                return _without_padding(with_numbers(tools))
        if "tools" in self.layout.chosen and unpacked(self["tools"]):
            raise InputError(f"{quoted(self.name('tools'))} must hold a JSON list of tools")
        return None

    @property
    def has_context_column(self) -> bool:
        return bool(self._contexts) or "context" in self.layout.chosen

    @property
    def option_cells(self) -> dict[str, Any]:
        return {label: self._cells[name] for label, name in self.layout.options.items()}

    def identifier(self, field: str) -> str | int | None:
        value = self.take(field)
        if isinstance(value, float) and value.is_integer():  # pandas, when a column of integers has a gap.
            return int(value)
        return value if value is None or type(value) is int else as_text(value)


def _without_padding(value: Any) -> Any:
    """Arrow gives each mapping the keys of all the others."""
    if isinstance(value, Mapping):
        return {name: _without_padding(each) for name, each in value.items() if each is not None}
    return list(map(_without_padding, value)) if isinstance(value, list) else value
