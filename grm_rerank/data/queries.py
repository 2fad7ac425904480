"""Unlabelled rows as queries, one at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from grm_rerank.data.answers import lists_wrong_answers
from grm_rerank.data.columns import Columns
from grm_rerank.data.fields import Fields
from grm_rerank.data.options import lists_options, read_options
from grm_rerank.data.rows import Place, Row
from grm_rerank.data.sources import Source, read_rows
from grm_rerank.data.values import as_text, wording
from grm_rerank.errors import InputError
from grm_rerank.limits import MAX_CANDIDATES
from grm_rerank.records import Query, Sample


@dataclass(frozen=True, slots=True)
class QueryRow:
    """A query, or the error that stands in its place. `number` is its (first) row, as errors count them."""

    number: int
    id: str | int | None
    query: Query | InputError


def load_queries(
    source: Source, *, columns: Mapping[str, str] | None = None, sheet: str | None = None
) -> Iterator[Query]:
    """Read questions with their candidates, lazily and in order, from a file or from rows in memory.

    `columns` and `sheet` are as in `load_examples`. A bad row raises `InputError` when it is reached.
    """
    for row in scan_queries(source, columns=columns, sheet=sheet):
        if isinstance(row.query, InputError):
            raise row.query
        yield row.query


def scan_queries(
    source: Source, *, columns: Mapping[str, str] | None = None, sheet: str | None = None
) -> Iterator[QueryRow]:
    """Like `load_queries`, but a bad row yields its error. A fault of the whole file still raises."""
    names = Columns(columns)
    gathering: _Draft | None = None
    for row in read_rows(source, names, sheet):
        draft = _Draft.of(row, names)
        if gathering and gathering.absorb(draft):
            continue
        if gathering:
            yield gathering.finished()
        gathering = draft if draft.is_single else None
        if not gathering:
            yield draft.finished()
    if gathering:
        yield gathering.finished()


@dataclass
class _Draft:
    place: Place
    id: str | int | None = None
    prompt: dict[str, Any] = field(default_factory=dict)
    candidates: Any = None
    error: InputError | None = None
    is_single: bool = False  # The row holds one candidate, and the next rows may hold more.
    id_names_question: bool = False

    @classmethod
    def of(cls, row: Row, names: Columns) -> "_Draft":
        draft = cls(row.place)
        try:
            fields = Fields(row, names)
            draft.id = fields.identifier("id")
            draft.prompt = {"question": fields.question, "context": fields.context}
            draft.is_single = not lists_options(fields)
            draft.candidates = [_lone_candidate(fields)] if draft.is_single else _candidates(fields)
        except InputError as error:
            draft.error = row.place.error(error)
        return draft

    @property
    def wording(self) -> list[str]:
        return [wording(text) for text in self.prompt.values()]

    def absorb(self, following: "_Draft") -> bool:
        """Take over the next row's candidate, if it belongs to the same question."""
        same_id = following.id == self.id
        # A bad row joins its question, which would otherwise be picked for twice.
        if following.error and same_id and self.id is not None:
            self.error = self.error or following.error
            return True
        if not following.is_single or following.wording != self.wording:
            return False
        if self.id_names_question and not same_id:
            return False
        self.id_names_question = same_id
        self.error = self.error or following.error
        if not self.error:
            self.candidates += following.candidates
            if len(self.candidates) > MAX_CANDIDATES:
                self.error = self.place.error(f"the question has over {MAX_CANDIDATES:,} rows of candidates")
        return True

    def finished(self) -> QueryRow:
        try:
            query = self.error or Query(**self.prompt, candidates=self.candidates, id=self.id)
        except InputError as error:
            query = self.place.error(error)
        return QueryRow(self.place.row, self.id, query)


def _lone_candidate(fields: Fields) -> str:
    if "candidate" in fields:
        return as_text(fields["candidate"])
    if "answer" not in fields or lists_wrong_answers(fields) or isinstance(fields["answer"], list):
        raise fields.missing("candidates", "candidates")
    return as_text(fields["answer"])


def _candidates(fields: Fields) -> list[str | Sample] | dict[str, str | Sample]:
    options = read_options(fields)
    candidates = [
        Sample(text, options.finish_reasons[index]) if index in options.finish_reasons else text
        for index, text in enumerate(options.texts)
    ]
    return dict(zip(options.labels, candidates, strict=True)) if options.labels else candidates
