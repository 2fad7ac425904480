"""One list of labels that are the options of every question, as in routing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from grm_rerank.errors import InputError
from grm_rerank.files.entry import Entry
from grm_rerank.files.rows import as_list, as_text, quoted, unpacked
from grm_rerank.files.text_files import open_text
from grm_rerank.records.examples import Example
from grm_rerank.records.limits import MAX_CANDIDATES, MAX_TEXT_CHARACTERS

_GOLD_FIELDS = ("answer", "answer_text", "answers", "correct", "marks", "reference")


def read_labels(path: Path) -> list[str]:
    """One to a line, or a JSON list."""
    try:
        with open_text(path.expanduser()) as file:
            text = file.read(MAX_TEXT_CHARACTERS + 1).strip()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"{path}: is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    listed = unpacked(text)
    return checked_labels(listed if isinstance(listed, list) else filter(str.strip, text.split("\n")))


def checked_labels(labels: Iterable[str]) -> list[str]:
    if isinstance(labels, str | Path):
        raise InputError("labels must be a list of the labels themselves")
    texts = [as_text(each).strip() for each in labels]
    if not (all(texts) and 2 <= len(texts) <= MAX_CANDIDATES):
        raise InputError(f"there must be 2 to {MAX_CANDIDATES:,} labels, and none blank")
    if repeated := [text for text, count in Counter(texts).items() if count > 1]:
        raise InputError(f"the label {quoted(repeated[0])} is listed twice")
    return texts


def right_labels(entry: Entry, labels: Sequence[str]) -> list[int]:
    """A blank cell says that none is right."""
    present = [name for name in entry.preferring_chosen(*_GOLD_FIELDS) if name in entry]
    if not present:
        raise entry.missing("right label", "answer")
    cell = entry.take(present[0], "the right label")
    is_one = isinstance(cell, str) and cell.strip() in labels  # It may hold a bar or a semicolon.
    return _indices([cell] if is_one else list(map(as_text, as_list(cell))), labels)


def with_labels(example: Example, labels: Sequence[str]) -> Example:
    """Its gold answers name the right ones."""
    if example.candidates:
        return example
    correct = _indices(example.answers or [], labels)
    return example.model_copy(update={"candidates": list(labels), "correct": correct})


def _indices(golds: Sequence[str], labels: Sequence[str]) -> list[int]:
    places = {each.casefold(): place for place, each in enumerate(labels)}
    places |= {each: place for place, each in enumerate(labels)}
    found = [places.get(gold.strip(), places.get(gold.strip().casefold())) for gold in golds]
    if None in found:
        raise InputError(
            f"{quoted(golds[found.index(None)])} is not among the labels; where none is right, leave it blank"
        )
    return sorted({place for place in found if place is not None})
