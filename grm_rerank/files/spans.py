"""Which characters of each candidate are wrong."""

from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError

from grm_rerank.errors import InputError
from grm_rerank.files.fields import Fields
from grm_rerank.files.rows import Tidied, quoted
from grm_rerank.files.values import unpacked

Spans: TypeAlias = list[tuple[int, int]]

_SPANS: TypeAdapter[Spans] = TypeAdapter(Spans)


def spans_of_one(fields: Fields, field: str) -> list[Spans] | None:
    """For a row whose one candidate is in `field`. A blank cell says that no part of it is marked."""
    if "wrong_spans" not in fields:
        return None
    return [_moved(_spans(unpacked(fields.take("wrong_spans")) or []), fields[field])]


def spans_of_each(fields: Fields, count: int) -> list[Spans] | None:
    """For a row with `count` candidates."""
    if (lists := unpacked(fields.take("wrong_spans"))) is None:
        return None
    if not isinstance(lists, list) or len(lists) != count:
        raise InputError(f"wrong_spans needs a list of spans for each of the {count} candidates")
    spans = [_spans(each) for each in lists]
    candidates = unpacked(fields["candidates"])
    if isinstance(candidates, str) and any(spans):  # Dividing the text drops the spaces round each part.
        raise InputError(f"beside wrong_spans, write {quoted(fields.name('candidates'))} as a JSON list")
    if candidates is not None:
        return spans
    return [_moved(each, cell) for each, cell in zip(spans, fields.option_cells.values(), strict=False)]


def _spans(value: Any) -> Spans:
    try:
        return _SPANS.validate_python(value)
    except ValidationError:
        raise InputError(
            f"a candidate's wrong_spans must look like [[0, 4], [9, 12]], not {quoted(value)}"
        ) from None


def _moved(spans: Spans, cell: Any) -> Spans:
    """Spans count in the cell as it was written, and must follow its text when the spaces round it go."""
    if not isinstance(cell, Tidied) or not spans:
        return spans
    if cell.written.strip() != cell:
        raise InputError(
            "the candidate has Windows line breaks, which wrong_spans may count as one character or two; "
            "use JSON Lines, or plain line feeds"
        )
    lead = len(cell.written) - len(cell.written.lstrip())
    for start, end in spans:
        if not 0 <= start < end <= len(cell.written) or not cell.written[start:end].strip():
            raise InputError(f"the wrong span [{start}, {end}) does not lie in the candidate's text")
    return [(max(start - lead, 0), min(end - lead, len(cell))) for start, end in spans]
