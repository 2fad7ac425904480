"""Turn labelled rows into examples, and settle what depends on the whole file, such as how answers are written."""

import logging
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.columns import Columns
from grm_rerank.files.entry import Entry, Summary, question_keys
from grm_rerank.files.options import checked_labels, settle
from grm_rerank.files.rows import VERDICTS, as_mark, column_option, is_tick, quoted
from grm_rerank.files.shapes import Draft, draft_of
from grm_rerank.files.sources import Source, read_rows, source_name
from grm_rerank.records.queries import Example
from grm_rerank.text.maths import is_worked_solution

logger = logging.getLogger(__name__)

_SENTENCE = re.compile(r"""\S+\s+\S+\s.*[.!?]["')\]]*\s*|.{6,}\u3002\s*""", re.DOTALL)
_WORDS_IN_A_REPLY = 8


def load_examples(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    index_base: int | None = None,
    sheet: str | None = None,
    right: str | Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    join: bool = False,
    answers_are_gold: bool = False,
) -> list[Example]:
    """Read labelled questions, in order, from files, a folder or rows in memory.

    `columns` maps our field names to the source's, as in `{"question": "Frage"}`. `index_base` says whether
    answers given as positions count from 0 or from 1, and `sheet` names one of a workbook's sheets. `right` is
    the mark of a right answer, or several. Each is needed only where the source leaves it open,
    and the `InputError` then says so. With `labels`, those are every row's options, and a row names the right ones.
    `join` makes one question of the rows that ask it, though they look like a log. `answers_are_gold` says that
    a column named `answer` holds true answers, and not a model's.
    """
    if index_base not in (None, 0, 1):
        raise InputError(f"index_base= / --index-base must be 0 or 1, not {quoted(index_base)}")
    names, summary = Columns(columns), Summary(source)
    drafts, shared = [], None if labels is None else checked_labels(labels)
    for row in read_rows(source, names, sheet, announce=True):
        with row.place.blamed():
            entry = Entry(row, names)
            drafts.append(draft_of(entry, index_base, shared))
        summary.add(entry)
        is_of_a_log = entry.has_context_column and not (entry.is_named_a_candidate or "wrong_spans" in entry)
        if is_of_a_log and not join:
            drafts[-1].wording = len(drafts)
    if not drafts:
        raise InputError(f"{source_name(source)}: there are no examples")
    drafts = _labelled_ones(drafts, marks := _right_marks(right, drafts), source_name(source))
    if not answers_are_gold:
        _refuse_a_log_as_gold(drafts)
    _refuse_letters_as_gold(drafts)
    reading = settle([draft.key for draft in drafts if draft.key])
    predicted = settle([draft.prediction for draft in drafts if draft.prediction])
    examples = []
    for draft in _gathered(drafts, marks):
        if draft.key:
            draft.values["correct"] = draft.key.readings[reading]
        if draft.prediction:
            chosen = draft.prediction.readings[predicted]
            draft.values["baseline"] = [float(at in chosen) for at in range(len(draft.values["candidates"]))]
        with draft.place.blamed():
            examples.append(Example(**draft.values))
    summary.log()
    return examples


def _labelled_ones(drafts: list[Draft], right: set[str], name: str) -> list[Draft]:
    """Drop the unlabelled rows. If a file has both right and wrong marks, a row with no mark was never reviewed."""
    verdicts = {
        _is_right(draft, right, only_ticks=False)
        for draft in drafts
        if draft.mark not in (None, "", "x", "*")
    }
    for draft in drafts if any(each.mark for each in drafts) else ():
        draft.unlabelled = (
            draft.unlabelled or draft.doubt
        )  # In JSON, a row without a mark may lack the field.
    has_options = any(draft.key or "correct" in draft.values for draft in drafts)
    kept = [draft for draft in drafts if not draft.unlabelled and (draft.mark != "" or len(verdicts) < 2)]
    for draft in drafts:
        if draft.unlabelled and len(verdicts) < 2 and not (has_options and "candidates" in draft.values):
            raise draft.place.error(draft.unlabelled)
    if len(kept) < len(drafts):
        logger.warning(
            "%s: %d of %d rows are marked, and the others are left out", name, len(kept), len(drafts)
        )
    return kept


def _refuse_a_log_as_gold(drafts: list[Draft]) -> None:
    """Refuse gold answers that look like a model's: most are sentences, not a few words, or come with passages."""
    doubted = [
        draft
        for draft in drafts
        if draft.doubt
        and (draft.values["context"] is not None or all(map(_reads_like_a_reply, draft.values["answers"])))
    ]
    if 2 * len(doubted) > len(drafts):
        raise doubted[0].place.error(doubted[0].doubt)


def _reads_like_a_reply(text: str) -> bool:
    """Whether a text is a sentence, or long. A worked solution does not count: it is a usual gold answer in maths."""
    return bool(
        _SENTENCE.fullmatch(text) or len(text.split()) >= _WORDS_IN_A_REPLY
    ) and not is_worked_solution(text)


def _refuse_letters_as_gold(drafts: list[Draft]) -> None:
    """Refuse a file whose gold answers are all letters. It has options, in columns that we did not recognise."""
    letters = [[letter] for letter in "ABCDEabcde"]
    if all("candidates" not in draft.values and draft.values["answers"] in letters for draft in drafts):
        raise drafts[0].place.error(
            f"every answer is a letter, but found no options; name their columns with {column_option('A')} "
            f"and so on, or {column_option('candidates')}"
        )


def _right_marks(right: str | Sequence[str] | None, drafts: list[Draft]) -> set[str]:
    given = right if isinstance(right, list | tuple) else [] if right is None else [right]
    marks = {str(each).strip().casefold().removesuffix(".0") for each in given}
    if unused := marks - {draft.mark.removesuffix(".0") for draft in drafts if draft.mark}:
        raise InputError(
            f"right= / --right is for one answer to a row, and no row is marked {quoted(sorted(unused))}"
        )
    return marks


def _is_right(draft: Draft, right: set[str], *, only_ticks: bool) -> bool:
    if right and draft.mark:
        return draft.mark.removesuffix(".0") in right
    if only_ticks and not right:
        return bool(draft.mark) != draft.marks_the_wrong
    try:
        is_marked = as_mark(draft.mark)
    except InputError as error:
        advice = "; name the mark of a right answer with right= / --right" * bool(draft.mark)
        raise draft.place.error(f"{error}{advice}") from None
    return is_marked if draft.mark in VERDICTS else is_marked != draft.marks_the_wrong


def _gathered(drafts: list[Draft], right: set[str]) -> list[Draft]:
    """Merge the rows that hold one candidate each into the first row of their question."""
    singles = [draft for draft in drafts if draft.mark is not None]
    words = {draft.mark for draft in singles}
    only_ticks = len(words) == 2 and "" in words and any(is_tick(word or "") for word in words)
    wordings = [(each.wording, each.values["group"]) for each in singles]
    keys = iter(
        question_keys(
            wordings, [each.values["id"] for each in singles], [each.place.source for each in singles]
        )
    )
    firsts: dict[Hashable, Draft] = {}
    gathered = []
    for draft in drafts:
        if draft.mark is None:
            gathered.append(draft)
            continue
        values = draft.values
        first = firsts.setdefault(next(keys), draft)
        if first is draft:
            values["correct"] = []
            gathered.append(draft)
        else:
            _append(first.values, values)
        if _is_right(draft, right, only_ticks=only_ticks):
            first.values["correct"].append(len(first.values["candidates"]) - 1)
    return gathered


def _append(first: dict[str, Any], row: dict[str, Any]) -> None:
    if first["wrong_spans"] or row["wrong_spans"]:  # JSON may leave the field out where it is empty.
        first["wrong_spans"] = first["wrong_spans"] or [[] for _ in first["candidates"]]
        first["wrong_spans"] += row["wrong_spans"] or [[]]
    if "baseline" in row:
        first["baseline"] += row["baseline"]
    first["candidates"] += row["candidates"]
