"""Turn unlabelled rows into queries, one at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, Self, TypeAlias

from grm_rerank.errors import InputError
from grm_rerank.files.columns import Columns
from grm_rerank.files.entry import Entry, RowId, Summary, UnreadContextError, question_keys
from grm_rerank.files.options import checked_labels, read_options
from grm_rerank.files.rows import Place, Row
from grm_rerank.files.sources import Source, read_rows
from grm_rerank.records.defaults import MAX_CANDIDATES
from grm_rerank.records.queries import Query, Sample

# When to join neighbouring rows, each with one answer to the same question, into that question's candidates. The
# default joins them only if their column has a name such as `candidate`. The last two values are the rules of
# earlier releases, kept for the batches that those began.
Joining: TypeAlias = Literal["always", "never", "if_named", "unless_a_log", "unless_with_a_context"]

_ROWS_TO_SUMMARISE = 1_000


@dataclass(frozen=True, slots=True)
class QueryRow:
    """A query, or the error that stands in its place, and the rows that it was made from."""

    rows: list[Row]
    ids: list[RowId]
    query: Query | InputError

    @property
    def number(self) -> int:
        """The number of the query's first row, counted through all the files."""
        return self.rows[0].place.number

    @property
    def id(self) -> RowId:
        return self.ids[0]


def load_queries(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    labels: Sequence[str] | None = None,
    join: bool = False,
) -> Iterator[Query]:
    """Read questions with their candidates, lazily and in order, from files, a folder or rows in memory.

    The options are those of `load_examples`. A bad row raises `InputError` when it is reached.
    """
    joining: Joining = "always" if join else "if_named"
    for row in scan_queries(
        source, columns=columns, sheet=sheet, labels=labels, joining=joining, announce=True
    ):
        if isinstance(row.query, InputError):
            raise row.query
        yield row.query


def scan_queries(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    labels: Sequence[str] | None = None,
    joining: Joining = "if_named",
    announce: bool = False,
) -> Iterator[QueryRow]:
    """Like `load_queries`, but a bad row yields its error. A fault of the whole file still raises.

    With `announce`, it logs which columns it took and which rows it skipped.
    """
    run: list[_Draft] = []
    shared = None if labels is None else checked_labels(labels)
    for draft in _drafts(source, Columns(columns), sheet, shared, announce):
        if run and draft.continues(run):
            run.append(draft)
            continue
        yield from _joined(run, joining)
        run = [draft] if draft.may_have_rivals(joining) else []
        if not run:
            yield _finished([draft])
    yield from _joined(run, joining)


def row_query(cells: Mapping[str, Any], columns: Mapping[str, str] | None = None) -> Query | InputError:
    """Turn one row into a query, or return its error. The error names no place, since the caller knows that."""
    draft = _Draft.of(Row(Place("", 1), cells), Columns(columns))
    try:
        return draft.query(draft.candidates)
    except InputError as error:
        return error


@dataclass
class _Draft:
    row: Row
    entry: Entry | InputError
    id: RowId = None
    candidates: Any = None
    is_single: bool = False  # The row holds one candidate, and the next rows may hold more.

    @classmethod
    def of(cls, row: Row, names: Columns, labels: list[str] | None = None) -> Self:
        id_ = None
        try:
            entry = Entry(row, names)
            id_ = entry.identifier("id")
            _ = entry.prompt  # Read it now, so that a fault in it becomes this row's error.
            if labels or entry.lists_options:
                if len(candidates := labels or _candidates(entry)) == 1:
                    entry.check_no_context_is_unread()
                return cls(row, entry, id_, candidates)
            return cls(row, entry, id_, [entry.take_reply()], is_single=True)
        except InputError as error:
            return cls(row, error, id_)

    def query(self, candidates: Any) -> Query:
        """Build the query. With one answer, a blank context means that retrieval found nothing to back it."""
        if isinstance(entry := self.entry, InputError):
            raise entry
        found_nothing = entry.has_context_column and entry.prompt["context"] is None and len(candidates) == 1
        prompt = entry.prompt | {"context": []} if found_nothing else entry.prompt
        return Query(**prompt, candidates=candidates, id=self.id)

    def may_have_rivals(self, joining: Joining) -> bool:
        if not (self.is_single and isinstance(self.entry, Entry)):
            return False
        return self.entry.is_named_a_candidate if joining == "if_named" else joining != "never"

    def continues(self, run: Sequence["_Draft"]) -> bool:
        if isinstance(self.entry, InputError) or isinstance(first := run[0].entry, InputError):
            # A bad row joins its question, which would otherwise be picked for twice.
            return self.id == run[-1].id and self.id is not None
        return self.is_single and self.entry.wording == first.wording


def _drafts(
    source: Source, names: Columns, sheet: str | None, labels: list[str] | None, announce: bool
) -> Iterator[_Draft]:
    summary, has_contexts = Summary(source, wanted=announce), False
    try:
        for count, row in enumerate(read_rows(source, names, sheet, announce=announce), 1):
            draft = _Draft.of(row, names, labels)
            if isinstance(draft.entry, Entry):
                summary.add(draft.entry)
                has_contexts |= draft.entry.has_context_column
            elif isinstance(draft.entry, UnreadContextError) and not has_contexts:
                raise row.place.error(draft.entry)
            yield draft
            if count >= _ROWS_TO_SUMMARISE:  # The end of a stream may be hours away.
                summary.log()
    finally:
        summary.log()


def _joined(run: list[_Draft], joining: Joining) -> Iterator[QueryRow]:
    """Make queries of neighbouring rows that are worded alike. By default, rows with a context join only by id."""
    if not (run and isinstance(first := run[0].entry, Entry)):
        return
    is_a_log = first.has_context_column and (
        joining != "unless_with_a_context" or first.prompt["context"] is not None
    )
    keys = question_keys([()] * len(run), [each.id for each in run], [each.row.place.source for each in run])
    for _, pairs in groupby(zip(keys, run, strict=True), key=itemgetter(0)):
        drafts = [draft for _, draft in pairs]
        share_an_id = all(draft.id is not None and draft.id == drafts[0].id for draft in drafts)
        if joining != "always" and is_a_log and not share_an_id:
            yield from (_finished([draft]) for draft in drafts)
        else:
            yield _finished(drafts)


def _finished(drafts: list[_Draft]) -> QueryRow:
    rows, ids = [draft.row for draft in drafts], [draft.id for draft in drafts]
    first = next((draft for draft in drafts if isinstance(draft.entry, InputError)), drafts[0])
    try:
        if len(drafts) > MAX_CANDIDATES:
            raise InputError(f"the question has over {MAX_CANDIDATES:,} rows of candidates")
        candidates = [draft.candidates[0] for draft in drafts] if first.is_single else first.candidates
        return QueryRow(rows, ids, first.query(candidates))
    except InputError as error:
        return QueryRow(rows, ids, first.row.place.error(error))


def _candidates(entry: Entry) -> list[str | Sample] | dict[str, str | Sample]:
    options = read_options(entry)
    candidates = [
        Sample(text, options.finish_reasons[index]) if index in options.finish_reasons else text
        for index, text in enumerate(options.texts)
    ]
    return dict(zip(options.labels, candidates, strict=True)) if options.labels else candidates
