"""Labelled rows, in each of their shapes, as examples."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from grm_rerank.data.answer_keys import (
    POSITIONS,
    AnswerKey,
    allowed_readings,
    is_position,
    possible_readings,
    settle,
)
from grm_rerank.data.answers import (
    gold_answers,
    gold_beside_candidates,
    listed_answers,
    lists_wrong_answers,
    right_and_wrong,
)
from grm_rerank.data.columns import Columns, plain_name
from grm_rerank.data.fields import Fields
from grm_rerank.data.joining import question_keys, wording
from grm_rerank.data.options import Options, lists_options, read_options
from grm_rerank.data.rows import Place, column_option, quoted
from grm_rerank.data.sources import Source, read_rows, source_name
from grm_rerank.data.spans import spans_of_each, spans_of_one
from grm_rerank.data.values import as_list, as_mark, as_text, is_tick, unpacked
from grm_rerank.errors import InputError
from grm_rerank.records import Example

_KEY_FIELDS = ("correct", "answer", "answer_letter", "answer_text", "marks")


@dataclass(slots=True)
class _Draft:
    """An example's fields. A `key` or a `mark` can be read only beside the other rows'."""

    place: Place
    values: dict[str, Any]
    key: AnswerKey | None = None
    mark: str | None = None


def load_examples(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    index_base: int | None = None,
    sheet: str | None = None,
) -> list[Example]:
    """Read labelled questions, in order, from a file or from rows in memory.

    `columns` maps our field names to the source's, as in `{"question": "Frage"}`. `index_base` says whether
    answers given as positions count from 0 or from 1, and `sheet` names one of a workbook's sheets. Each is
    needed only where the source leaves it open, and the `InputError` then says so.
    """
    if index_base not in (None, 0, 1):
        raise InputError(f"index_base= / --index-base must be 0 or 1, not {quoted(index_base)}")
    names = Columns(columns)
    drafts = []
    for row in read_rows(source, names, sheet):
        with row.place.blamed():
            drafts.append(_draft(Fields(row, names), index_base))
    if not drafts:
        raise InputError(f"{source_name(source)}: there are no examples")
    _refuse_letters_as_gold(drafts)
    reading = settle([draft.key for draft in drafts if draft.key])
    examples = []
    for draft in _gathered(drafts):
        if draft.key:
            draft.values["correct"] = draft.key.readings[reading]
        with draft.place.blamed():
            examples.append(Example(**draft.values))
    return examples


def _draft(fields: Fields, index_base: int | None) -> _Draft:
    values: dict[str, Any] = {"question": fields.question, "context": fields.context}
    values |= {"group": fields.identifier("group"), "id": fields.identifier("id")}
    draft = _Draft(fields.place, values)
    options = read_options(fields)
    has_mark = "correct" in fields and fields["correct"] not in ([], "[]")
    if options.texts:
        _label_options(draft, fields, options, index_base)
    elif lists_options(fields) and fields["answers"] is None:
        raise InputError("there are no candidates")
    elif lists_wrong_answers(fields):
        right, wrong = right_and_wrong(fields)
        values |= {"candidates": right + wrong, "correct": list(range(len(right)))}
    elif "answers" in fields.layout.chosen:
        values["answers"] = gold_answers(fields)
    elif "candidate" in fields or ("answer" in fields and has_mark):
        if not has_mark:
            raise fields.missing("right/wrong mark", "correct")
        field = "candidate" if "candidate" in fields else "answer"
        values |= {"candidates": [as_text(fields[field])], "wrong_spans": spans_of_one(fields, field)}
        draft.mark = as_text(fields["correct"]).strip().casefold()
    elif has_mark and fields["correct"] is not None:
        raise fields.missing("candidates", "candidates")
    else:
        values["answers"] = gold_answers(fields)
    if "wrong_spans" not in values and unpacked(fields["wrong_spans"]):
        raise InputError("wrong_spans needs candidates in a list, in option columns or one to a row")
    return draft


def _label_options(draft: _Draft, fields: Fields, options: Options, index_base: int | None) -> None:
    cut_off = [index for index, reason in options.finish_reasons.items() if reason == "length"]
    draft.values |= {"candidates": options.texts, "cut_off": cut_off}
    draft.values["wrong_spans"] = spans_of_each(fields, len(options.texts))
    if fields["answers"] is not None:
        draft.values["answers"] = listed_answers(fields, "answers")
    if options.marks is not None and not fields.layout.chosen.intersection(_KEY_FIELDS):
        draft.values["correct"] = options.marked_right(options.marks)
        return
    field = _key_field(fields)
    value, column = fields[field], fields.name(field)
    if field != "answer":
        draft.values["answers"] = gold_beside_candidates(fields)
    listed = unpacked(value) if field == "correct" else None
    if field == "marks" or (isinstance(listed, list) and any(isinstance(item, bool) for item in listed)):
        draft.values["correct"] = options.marked_right(as_list(value))
    elif isinstance(listed, list) and all(map(is_position, listed)) and _is_ours(fields):
        reading = POSITIONS[index_base or 0]
        draft.values["correct"] = possible_readings(listed, column, options, [reading])[reading]
    else:
        readings = possible_readings(value, column, options, allowed_readings(field, value, index_base))
        draft.key = AnswerKey(fields.place, column, value, readings)


def _is_ours(fields: Fields) -> bool:
    """Whether `correct` is the field of our own format, whose lists count from 0."""
    return "correct" in fields.layout.chosen or plain_name(fields.name("correct")) == "correct"


def _key_field(fields: Fields) -> str:
    """The field that says which options are right."""
    names = fields.preferring_chosen(*_KEY_FIELDS)
    filled = [name for name in names if fields[name] is not None]
    if not filled:
        raise fields.missing("answer", "answer", *names)
    if filled[:2] == ["correct", "answer"] and not isinstance(unpacked(fields["correct"]), list):
        raise InputError(
            f"both {quoted(fields.name('correct'))} and {quoted(fields.name('answer'))} could name the right "
            f"option; choose with {column_option('answer')}"
        )
    return filled[0]


def _refuse_letters_as_gold(drafts: list[_Draft]) -> None:
    """Such a file has options, in columns that we did not recognise."""
    letters = [[letter] for letter in "ABCDEabcde"]
    if all("candidates" not in draft.values and draft.values["answers"] in letters for draft in drafts):
        raise drafts[0].place.error(
            f"every answer is a letter, but found no options; name their columns with {column_option('A')} "
            f"and so on, or {column_option('candidates')}"
        )


def _gathered(drafts: list[_Draft]) -> list[_Draft]:
    """Merge the rows that hold one candidate each into the first row of their question."""
    singles = [draft for draft in drafts if draft.mark is not None]
    words = {draft.mark for draft in singles}
    only_ticks = len(words) == 2 and "" in words and any(is_tick(word or "") for word in words)
    wordings = [
        (wording(each.values["question"], each.values["context"]), each.values["group"]) for each in singles
    ]
    keys = iter(question_keys(wordings, [draft.values["id"] for draft in singles]))
    firsts: dict[Hashable, _Draft] = {}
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
        with draft.place.blamed():
            if bool(draft.mark) if only_ticks else as_mark(draft.mark):
                first.values["correct"].append(len(first.values["candidates"]) - 1)
    return gathered


def _append(first: dict[str, Any], row: dict[str, Any]) -> None:
    if first["wrong_spans"] or row["wrong_spans"]:  # JSON may leave the field out where it is empty.
        first["wrong_spans"] = first["wrong_spans"] or [[] for _ in first["candidates"]]
        first["wrong_spans"] += row["wrong_spans"] or [[]]
    first["candidates"] += row["candidates"]
