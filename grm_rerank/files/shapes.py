"""Read a labelled row: options, one marked answer, right and wrong answers, or gold answers, with any wrong spans."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError

from grm_rerank.errors import InputError
from grm_rerank.files.columns import GOLD_NAMES, GOLD_OPTION_NAMES, SCORE_NAMES, plain_name
from grm_rerank.files.entry import Entry
from grm_rerank.files.logs import messages_in
from grm_rerank.files.options import (
    POSITIONS,
    AnswerKey,
    Options,
    allowed_readings,
    is_position,
    possible_readings,
    read_baseline,
    read_options,
    right_labels,
)
from grm_rerank.files.rows import Place, Tidied, as_list, as_text, column_option, plain, quoted, unpacked

_KEY_FIELDS = ("correct", "answer", "answer_letter", "answer_text", "marks")
_MARK_ROLES = {"correct": "marks", "faithful": "marks", "unfaithful": "marks (true is wrong)"}
_TO_MARK = f"name the column that marks them right or wrong with {column_option('correct')}"
_TO_REVIEW = "mark them with `grm-rerank review`"


@dataclass(slots=True)
class Draft:
    """An unfinished example. Its `key` or its `mark` can be interpreted only once all the rows have been read."""

    place: Place
    values: dict[str, Any]
    key: AnswerKey | None = None
    mark: str | None = None
    marks_the_wrong: bool = False
    prediction: AnswerKey | None = None  # the option that the baseline predicts
    wording: Hashable = None  # what the row must share with others to be joined to them
    unlabelled: InputError | None = None  # what to say if no other row is labelled either
    doubt: InputError | None = None  # what to say if its gold answer turns out to be a model's


def draft_of(entry: Entry, index_base: int | None, labels: list[str] | None) -> Draft:
    draft = _labelled(entry, index_base, labels)
    if "baseline" in entry.layout.chosen and not draft.unlabelled:
        if "candidates" not in draft.values:
            raise InputError("a baseline needs candidates, and this row has only gold answers")
        listed = read_options(entry)
        options = listed if listed.texts and not labels else Options(draft.values["candidates"])
        found = read_baseline(entry, options, index_base)
        if isinstance(found, AnswerKey):
            draft.prediction = found
        else:
            draft.values["baseline"] = found
    return draft


def _labelled(entry: Entry, index_base: int | None, labels: list[str] | None) -> Draft:
    values = entry.prompt | {"group": entry.identifier("group"), "id": entry.identifier("id")}
    draft = Draft(entry.place, values)
    if labels:
        values |= {"candidates": labels, "correct": right_labels(entry, labels)}
        return draft
    options = read_options(entry)
    mark = _mark_field(entry)
    if options.texts:
        _label_options(draft, entry, options, index_base)
        values["answers"] = gold_beside_candidates(entry)
    elif entry.lists_options and entry["answers"] is None:
        raise InputError("there are no candidates")
    elif entry.lists_wrong_answers:
        right, wrong = right_and_wrong(entry)
        values |= {"candidates": right + wrong, "correct": list(range(len(right)))}
    elif "answers" in entry.layout.chosen:
        values["answers"] = gold_answers(entry)
    elif mark and entry.reply_field:
        values["candidates"] = [entry.take_reply()]
        values["wrong_spans"] = spans_of_one(entry, entry.reply_field)
        draft.mark = as_text(entry.take(mark, _MARK_ROLES[mark])).strip().casefold()
        draft.marks_the_wrong = mark == "unfaithful"
        draft.wording = entry.wording
    elif mark == "correct" and entry["correct"] is not None:
        raise entry.missing("candidates", "candidates")
    elif unlabelled := _why_unlabelled(entry):
        draft.unlabelled = unlabelled
    else:
        values["answers"] = gold_answers(entry)
        draft.doubt = _doubt_about_gold(entry)
    if "wrong_spans" not in values and unpacked(entry["wrong_spans"]):
        raise InputError("wrong_spans needs candidates in a list, in option columns or one to a row")
    return draft


def _mark_field(entry: Entry) -> str | None:
    """The field that says whether the row's one candidate is right."""
    names = entry.preferring_chosen(*_MARK_ROLES)
    return next((name for name in names if name in entry and entry[name] not in ([], "[]")), None)


def _why_unlabelled(entry: Entry) -> InputError | None:
    """Give an error for a row with a model's unmarked answer, which sampling would ignore or mistake for gold."""
    chosen = entry.layout.chosen
    if chosen & {"answer", "answer_text", "reference"} and "candidate" not in chosen:
        return None
    gold = next((entry.name(name) for name in ("answer", "reference", "answers") if name in entry), None)
    if (entry.reply_field in ("candidate", "question") and gold is None) or messages_in(entry["answer"]):
        return InputError(f"{entry.missing('right/wrong mark', 'correct')}, or {_TO_REVIEW}")
    if gold and entry["candidate"] is not None:
        return InputError(
            f"found no right/wrong mark for the answers in {quoted(entry.name('candidate'))}; {_TO_MARK}, "
            f"or to sample new answers against {quoted(gold)} pass {column_option('answer', gold)}"
        )
    if rivals := _rivals_of_answer(entry, f"{GOLD_NAMES} {SCORE_NAMES}"):
        return (doubt := _doubt_about_gold(entry)) and InputError(f"beside {quoted(rivals[0])}, {doubt}")
    return None


def _doubt_about_gold(entry: Entry) -> InputError | None:
    """Give the error to raise if a column named just `answer` proves to be a model's, as `batch` takes it to be."""
    if not _is_plain_answer(entry) or isinstance(unpacked(entry["answer"]), list | Mapping):
        return None
    gold = str((entry.layout.among(GOLD_NAMES) or [entry.name("answer")])[0])
    return InputError(
        f"{quoted(entry.name('answer'))} could hold a model's answers or gold ones. If a model's, {_TO_REVIEW}, or "
        f"{_TO_MARK}. To sample new answers, name the gold ones, as in {column_option('answer', gold)}"
    )


def _is_plain_answer(entry: Entry) -> bool:
    return (
        "answer" in entry
        and plain_name(entry.name("answer")) == "answer"
        and "answer" not in entry.layout.chosen
    )


def _rivals_of_answer(entry: Entry, usual: str) -> list[Any]:
    """List the columns with these names, if the row also has one named just `answer` that the user did not choose."""
    return entry.layout.among(usual) if _is_plain_answer(entry) else []


def _label_options(draft: Draft, entry: Entry, options: Options, index_base: int | None) -> None:
    cut_off = [index for index, reason in options.finish_reasons.items() if reason == "length"]
    draft.values |= {"candidates": options.texts, "cut_off": cut_off}
    draft.values["wrong_spans"] = spans_of_each(entry, len(options.texts))
    if options.marks is not None and not entry.layout.chosen.intersection(_KEY_FIELDS):
        draft.values["correct"] = options.marked_right(options.marks)
        return
    if "correct" in entry and all(entry[name] is None for name in _KEY_FIELDS):
        draft.unlabelled = entry.missing("answer", "correct")
        return
    field = _key_field(entry)
    value, column = entry.take(field, "which is right"), entry.name(field)
    listed = unpacked(value) if field == "correct" else None
    if field == "marks" or (isinstance(listed, list) and any(isinstance(item, bool) for item in listed)):
        draft.values["correct"] = options.marked_right(as_list(value))
    elif isinstance(listed, list) and all(map(is_position, listed)) and _is_ours(entry):
        reading = POSITIONS[index_base or 0]
        draft.values["correct"] = possible_readings(listed, column, options, [reading])[reading]
    else:
        readings = possible_readings(value, column, options, allowed_readings(field, value, index_base))
        draft.key = AnswerKey(entry.place, column, value, readings)


def _is_ours(entry: Entry) -> bool:
    """Whether `correct` is the field of our own format, whose lists count from 0."""
    return "correct" in entry.layout.chosen or plain_name(entry.name("correct")) == "correct"


def _key_field(entry: Entry) -> str:
    """The field that says which options are right."""
    names = entry.preferring_chosen(*_KEY_FIELDS)
    filled = [name for name in names if entry[name] is not None]
    if "reference" in entry and not any(name in entry for name in names):
        names, filled = ["reference"], [] if entry["reference"] is None else ["reference"]
    if not filled:
        raise entry.missing("answer", "answer", *names)
    rivals = _rivals_of_answer(entry, GOLD_OPTION_NAMES) if filled[0] == "answer" else []
    if filled[:2] == ["correct", "answer"] and not isinstance(unpacked(entry["correct"]), list):
        rivals = [entry.name("correct")]
    if rivals:
        raise InputError(
            f"both {quoted(rivals[0])} and {quoted(entry.name('answer'))} could name the right "
            f"option; choose with {column_option('answer')}"
        )
    return filled[0]


def gold_answers(entry: Entry) -> list[str]:
    """Read a row's gold answers. An empty list, unlike a blank cell, says that the question has no answer."""
    names = entry.preferring_chosen("answer", "answer_text", "answers", "reference")
    filled = [name for name in names if entry[name] is not None]
    if not filled:
        raise entry.missing("answer", *names)
    filled = [name for name in filled if name != "reference"] or filled
    return list(dict.fromkeys(text for name in filled for text in _listed(entry, name, "gold answers")))


def gold_beside_candidates(entry: Entry) -> list[str] | None:
    """The gold answers of a row whose candidates have been marked already."""
    if entry["answers"] is not None:
        return _listed(entry, "answers", "gold answers")
    if plain_name(entry.name("answer")) != "gold" or entry.name("answer") in entry.taken:
        return None
    listed = unpacked(entry["answer"])
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        return None  # It may be a letter or a position.
    return _listed(entry, "answer", "gold answers")


def right_and_wrong(entry: Entry) -> tuple[list[str], list[str]]:
    right = _first_filled(entry, "right candidates", "answer", "answers", "reference")
    return right, _first_filled(entry, "wrong candidates", "wrong_answers", "wrong_answer")


def _listed(entry: Entry, name: str, role: str) -> list[str]:
    """Read a field as a list of answers. Plain text is split into several only if the field's name is plural."""
    value = entry.take(name, role)
    if isinstance(value, str) and name.endswith("answers"):
        value = unpacked(value)
        return _texts(value if isinstance(value, Mapping) else as_list(value))
    spells_a_list = isinstance(value, str) and value.startswith(('["', "['"))
    return _texts(unpacked(value) if spells_a_list else value)


def _first_filled(entry: Entry, role: str, *names: str) -> list[str]:
    for name in entry.preferring_chosen(*names):
        if answers := _listed(entry, name, role):
            return answers
    raise entry.missing("answer", *names)


def _texts(value: Any) -> list[str]:
    texts = []
    for item in _one_or_many(value):
        if isinstance(item, Mapping) and item.keys() & {"text", "value", "aliases"}:  # SQuAD and TriviaQA.
            texts += [text for key in ("text", "value", "aliases") for text in _one_or_many(item.get(key))]
        else:
            texts.append(item)
    return [text for text in map(as_text, texts) if text.strip()]


def _one_or_many(value: Any) -> list[Any]:
    value = plain(value)
    return value if isinstance(value, list) else [value]


Spans: TypeAlias = list[tuple[int, int]]

_SPANS: TypeAdapter[Spans] = TypeAdapter(Spans)


def spans_of_one(entry: Entry, field: str) -> list[Spans] | None:
    """Read the wrong spans of a row whose one candidate is in `field`. A blank cell means that there are none."""
    if "wrong_spans" not in entry:
        return None
    return [_moved(_spans(unpacked(entry.take("wrong_spans")) or []), entry[field])]


def spans_of_each(entry: Entry, count: int) -> list[Spans] | None:
    """Read the wrong spans of each of a row's `count` candidates."""
    if (lists := unpacked(entry.take("wrong_spans"))) is None:
        return None
    if not isinstance(lists, list) or len(lists) != count:
        raise InputError(f"wrong_spans needs a list of spans for each of the {count} candidates")
    spans = [_spans(each) for each in lists]
    candidates = unpacked(entry["candidates"])
    if isinstance(candidates, str) and any(spans):  # Dividing the text drops the spaces round each part.
        raise InputError(f"beside wrong_spans, write {quoted(entry.name('candidates'))} as a JSON list")
    if candidates is not None:
        return spans
    return [_moved(each, cell) for each, cell in zip(spans, entry.option_cells.values(), strict=False)]


def _spans(value: Any) -> Spans:
    try:
        return _SPANS.validate_python(value)
    except ValidationError:
        raise InputError(
            f"a candidate's wrong_spans must look like [[0, 4], [9, 12]], not {quoted(value)}"
        ) from None


def _moved(spans: Spans, cell: Any) -> Spans:
    """Shift spans, which refer to the cell as it was written, so that they fit its stripped text."""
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
