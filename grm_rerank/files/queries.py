"""Unlabelled rows as queries, one at a time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.files.answers import lists_wrong_answers
from grm_rerank.files.columns import Columns
from grm_rerank.files.fields import Fields
from grm_rerank.files.joining import RowId, question_keys, wording
from grm_rerank.files.labels import checked_labels
from grm_rerank.files.options import lists_options, read_options
from grm_rerank.files.rows import Place, Row
from grm_rerank.files.sources import Source, read_rows
from grm_rerank.files.summary import Summary
from grm_rerank.records.limits import MAX_CANDIDATES
from grm_rerank.records.queries import Query, Sample

# Whether neighbouring rows that hold one answer each to the same question are its candidates. A log's are not.
# The last is for batches of the second release, to which a blank context showed no log.
Joining: TypeAlias = Literal["always", "never", "unless_a_log", "unless_with_a_context"]

_ROWS_TO_SUMMARISE = 1_000


@dataclass(frozen=True, slots=True)
class QueryRow:
    """A query, or the error that stands in its place. `number` is its (first) row, counted through all files."""

    number: int
    ids: list[RowId]  # one for each row that it was made from
    query: Query | InputError

    @property
    def id(self) -> RowId:
        return self.ids[0]


def load_queries(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    labels: Sequence[str] | None = None,
) -> Iterator[Query]:
    """Read questions with their candidates, lazily and in order, from files, a folder or rows in memory.

    `columns`, `sheet` and `labels` are as in `load_examples`. A bad row raises `InputError` when it is reached.
    """
    for row in scan_queries(source, columns=columns, sheet=sheet, labels=labels, announce=True):
        if isinstance(row.query, InputError):
            raise row.query
        yield row.query


def scan_queries(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    labels: Sequence[str] | None = None,
    joining: Joining = "always",
    announce: bool = False,
) -> Iterator[QueryRow]:
    """Like `load_queries`, but a bad row yields its error. A fault of the whole file still raises.

    With `announce`, it logs which columns it took and which rows it skipped.
    """
    run: list[_Draft] = []
    shared = None if labels is None else checked_labels(labels)
    for draft in _drafts(source, Columns(columns), sheet, shared, announce):
        if run and run[-1].is_continued_by(draft):
            run.append(draft)
            continue
        yield from _joined(run, joining)
        run = [draft] if draft.is_single and joining != "never" else []
        if not run:
            yield _finished([draft])
    yield from _joined(run, joining)


def row_query(cells: Mapping[str, Any], columns: Mapping[str, str] | None = None) -> Query | InputError:
    """One row by itself. Its error names no place, since the caller knows where the row is."""
    draft = _Draft.of(Row(Place("", 1), cells), Columns(columns))
    try:
        return draft.error or draft.query(draft.candidates)
    except InputError as error:
        return error


@dataclass
class _Draft:
    place: Place
    id: RowId = None
    prompt: dict[str, Any] = field(default_factory=dict)
    candidates: Any = None
    error: InputError | None = None
    is_single: bool = False  # The row holds one candidate, and the next rows may hold more.
    has_context_column: bool = False

    @classmethod
    def of(
        cls, row: Row, names: Columns, summary: Summary | None = None, labels: list[str] | None = None
    ) -> "_Draft":
        draft = cls(row.place)
        try:
            fields = Fields(row, names)
            draft.id = fields.identifier("id")
            draft.prompt = {"question": fields.question, "context": fields.context, "tools": fields.tools}
            draft.has_context_column = fields.has_context_column
            draft.is_single = not (labels or lists_options(fields))
            draft.candidates = [_lone_candidate(fields)] if draft.is_single else labels or _candidates(fields)
            if summary:
                summary.add(fields)
        except InputError as error:
            draft.error = error
        return draft

    def query(self, candidates: Any) -> Query:
        """Beside a lone answer, a blank context means that retrieval found nothing, which backs nothing."""
        found_nothing = self.has_context_column and self.prompt["context"] is None and len(candidates) == 1
        prompt = self.prompt | {"context": []} if found_nothing else self.prompt
        return Query(**prompt, candidates=candidates, id=self.id)

    def is_continued_by(self, following: "_Draft") -> bool:
        # A bad row joins its question, which would otherwise be picked for twice.
        if following.error and following.id == self.id and self.id is not None:
            following.prompt = self.prompt
            return True
        return following.is_single and following._wording == self._wording

    @property
    def _wording(self) -> Hashable:
        return wording(self.prompt["question"], self.prompt["context"])


def _drafts(
    source: Source, names: Columns, sheet: str | None, labels: list[str] | None, announce: bool
) -> Iterator[_Draft]:
    summary = Summary(source, wanted=announce)
    try:
        for count, row in enumerate(read_rows(source, names, sheet, announce=announce), 1):
            yield _Draft.of(row, names, summary, labels)
            if count >= _ROWS_TO_SUMMARISE:  # The end of a stream may be hours away.
                summary.log()
    finally:
        summary.log()


def _joined(run: list[_Draft], joining: Joining) -> Iterator[QueryRow]:
    """The queries in neighbouring rows that are worded alike."""
    keys = question_keys([()] * len(run), [draft.id for draft in run], [draft.place.source for draft in run])
    for _, pairs in groupby(zip(keys, run, strict=True), key=itemgetter(0)):
        drafts = [draft for _, draft in pairs]
        share_an_id = all(draft.id is not None and draft.id == drafts[0].id for draft in drafts)
        has_context = drafts[0].prompt["context"] is not None
        is_a_log = has_context or (drafts[0].has_context_column and joining == "unless_a_log")
        if joining != "always" and is_a_log and not share_an_id:
            yield from (_finished([draft]) for draft in drafts)
        else:
            yield _finished(drafts)


def _finished(drafts: list[_Draft]) -> QueryRow:
    first, ids = drafts[0], [draft.id for draft in drafts]
    for draft in drafts:
        if draft.error:
            return QueryRow(first.place.number, ids, draft.place.error(draft.error))
    try:
        if len(drafts) > MAX_CANDIDATES:
            raise InputError(f"the question has over {MAX_CANDIDATES:,} rows of candidates")
        candidates = [draft.candidates[0] for draft in drafts] if first.is_single else first.candidates
        return QueryRow(first.place.number, ids, first.query(candidates))
    except InputError as error:
        return QueryRow(first.place.number, ids, first.place.error(error))


def _lone_candidate(fields: Fields) -> str:
    if "candidate" in fields:
        return fields.take_reply("candidate")
    if "answer" not in fields or lists_wrong_answers(fields) or isinstance(fields["answer"], list):
        raise fields.missing("candidates", "candidates")
    return fields.take_reply("answer")


def _candidates(fields: Fields) -> list[str | Sample] | dict[str, str | Sample]:
    options = read_options(fields)
    candidates = [
        Sample(text, options.finish_reasons[index]) if index in options.finish_reasons else text
        for index, text in enumerate(options.texts)
    ]
    return dict(zip(options.labels, candidates, strict=True)) if options.labels else candidates
