"""What one labelled row holds: options, one marked answer, right beside wrong, or gold answers."""

from dataclasses import dataclass
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.answer_keys import (
    POSITIONS,
    AnswerKey,
    allowed_readings,
    is_position,
    possible_readings,
)
from grm_rerank.files.answers import (
    gold_answers,
    gold_beside_candidates,
    lists_wrong_answers,
    right_and_wrong,
)
from grm_rerank.files.baseline import read_baseline
from grm_rerank.files.columns import plain_name
from grm_rerank.files.fields import Fields
from grm_rerank.files.labels import right_labels
from grm_rerank.files.names import GOLD_NAMES, GOLD_OPTION_NAMES, SCORE_NAMES
from grm_rerank.files.options import Options, lists_options, read_options
from grm_rerank.files.rows import Place, column_option, quoted
from grm_rerank.files.spans import spans_of_each, spans_of_one
from grm_rerank.files.values import as_list, as_text, unpacked

_KEY_FIELDS = ("correct", "answer", "answer_letter", "answer_text", "marks")
_MARK_ROLES = {"correct": "marks", "faithful": "marks", "unfaithful": "marks (true is wrong)"}


@dataclass(slots=True)
class Draft:
    """An example's fields. A `key` or a `mark` can be read only beside the other rows'."""

    place: Place
    values: dict[str, Any]
    key: AnswerKey | None = None
    mark: str | None = None
    marks_the_wrong: bool = False
    prediction: AnswerKey | None = None  # the baseline's


def draft_of(fields: Fields, index_base: int | None, labels: list[str] | None) -> Draft:
    draft = _labelled(fields, index_base, labels)
    if "baseline" in fields.layout.chosen:
        if "candidates" not in draft.values:
            raise InputError("a baseline needs candidates, and this row has only gold answers")
        listed = read_options(fields)
        options = listed if listed.texts and not labels else Options(draft.values["candidates"])
        found = read_baseline(fields, options, index_base)
        if isinstance(found, AnswerKey):
            draft.prediction = found
        else:
            draft.values["baseline"] = found
    return draft


def _labelled(fields: Fields, index_base: int | None, labels: list[str] | None) -> Draft:
    values: dict[str, Any] = {"question": fields.question, "context": fields.context, "tools": fields.tools}
    values |= {"group": fields.identifier("group"), "id": fields.identifier("id")}
    draft = Draft(fields.place, values)
    if labels:
        values |= {"candidates": labels, "correct": right_labels(fields, labels)}
        return draft
    options = read_options(fields)
    mark = _mark_field(fields)
    if options.texts:
        _label_options(draft, fields, options, index_base)
        values["answers"] = gold_beside_candidates(fields)
    elif lists_options(fields) and fields["answers"] is None:
        raise InputError("there are no candidates")
    elif lists_wrong_answers(fields):
        right, wrong = right_and_wrong(fields)
        values |= {"candidates": right + wrong, "correct": list(range(len(right)))}
    elif "answers" in fields.layout.chosen:
        values["answers"] = gold_answers(fields)
    elif mark and ("candidate" in fields or "answer" in fields):
        field = "candidate" if "candidate" in fields else "answer"
        values["candidates"] = [fields.take_reply(field)]
        values["wrong_spans"] = spans_of_one(fields, field)
        draft.mark = as_text(fields.take(mark, _MARK_ROLES[mark])).strip().casefold()
        draft.marks_the_wrong = mark == "unfaithful"
    elif mark == "correct" and fields["correct"] is not None:
        raise fields.missing("candidates", "candidates")
    else:
        _refuse_unmarked_answers(fields)
        values["answers"] = gold_answers(fields)
    if "wrong_spans" not in values and unpacked(fields["wrong_spans"]):
        raise InputError("wrong_spans needs candidates in a list, in option columns or one to a row")
    return draft


def _mark_field(fields: Fields) -> str | None:
    """The field that says whether the row's one candidate is right."""
    names = fields.preferring_chosen(*_MARK_ROLES)
    return next((name for name in names if name in fields and fields[name] not in ([], "[]")), None)


def _refuse_unmarked_answers(fields: Fields) -> None:
    """Sampling against gold answers would pass over a model's own, or take them for gold."""
    chosen = fields.layout.chosen
    if chosen & {"answer", "answer_text", "reference"} and "candidate" not in chosen:
        return
    to_mark = f"name the column that marks them right or wrong with {column_option('correct')}"
    gold = next((fields.name(name) for name in ("answer", "reference", "answers") if name in fields), None)
    if "candidate" in fields and gold is None:
        raise fields.missing("right/wrong mark", "correct")
    if gold and fields["candidate"] is not None:
        raise InputError(
            f"found no right/wrong mark for the answers in {quoted(fields.name('candidate'))}; {to_mark}, "
            f"or to sample new answers against {quoted(gold)} pass {column_option('answer', gold)}"
        )
    if rivals := _rivals_of_answer(fields, f"{GOLD_NAMES} {SCORE_NAMES}"):
        gold = str((fields.layout.among(GOLD_NAMES) or [fields.name("answer")])[0])
        raise InputError(
            f"beside {quoted(rivals[0])}, {quoted(fields.name('answer'))} could hold a model's answers or gold "
            f"ones; if a model's, {to_mark}; to sample new answers, name the gold ones, as in "
            f"{column_option('answer', gold)}"
        )


def _rivals_of_answer(fields: Fields, usual: str) -> list[Any]:
    """Those of these columns that stand beside one named just `answer`, which the user did not choose."""
    is_plain = "answer" in fields and plain_name(fields.name("answer")) == "answer"
    return fields.layout.among(usual) if is_plain and "answer" not in fields.layout.chosen else []


def _label_options(draft: Draft, fields: Fields, options: Options, index_base: int | None) -> None:
    cut_off = [index for index, reason in options.finish_reasons.items() if reason == "length"]
    draft.values |= {"candidates": options.texts, "cut_off": cut_off}
    draft.values["wrong_spans"] = spans_of_each(fields, len(options.texts))
    if options.marks is not None and not fields.layout.chosen.intersection(_KEY_FIELDS):
        draft.values["correct"] = options.marked_right(options.marks)
        return
    field = _key_field(fields)
    value, column = fields.take(field, "which is right"), fields.name(field)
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
    if "reference" in fields and not any(name in fields for name in names):
        names, filled = ["reference"], [] if fields["reference"] is None else ["reference"]
    if not filled:
        raise fields.missing("answer", "answer", *names)
    rivals = _rivals_of_answer(fields, GOLD_OPTION_NAMES) if filled[0] == "answer" else []
    if filled[:2] == ["correct", "answer"] and not isinstance(unpacked(fields["correct"]), list):
        rivals = [fields.name("correct")]
    if rivals:
        raise InputError(
            f"both {quoted(rivals[0])} and {quoted(fields.name('answer'))} could name the right "
            f"option; choose with {column_option('answer')}"
        )
    return filled[0]
