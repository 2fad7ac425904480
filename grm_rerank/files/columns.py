"""Work out which of a file's columns holds each of our fields, and reach nested fields by their dotted paths."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from string import ascii_uppercase
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.rows import ABSENT, Row, Unreadable, plain, quoted, unpacked

# A column with one of these names holds the context, unless it only counts or names the documents.
DOCUMENT_NAMES = (
    "retrieved_documents retrieved_docs retrieved_passages retrieved_chunks source_documents "
    "documents docs chunks"
)
# Each field's usual names. Where a file has several, the earliest here wins.
USUAL_NAMES = {
    "question": "question question_text query prompt messages stem ctx input q user_input "
    "gen_ai.input.messages attributes.gen_ai.input.messages request",
    # Retrieved passages come first: in a file with both, `context` holds what should have been retrieved.
    "context": "retrieved_contexts retrieval_context retrieved_context context contexts passage passages "
    f"knowledge reference_contexts {DOCUMENT_NAMES}",
    "instructions": "gen_ai.system_instructions attributes.gen_ai.system_instructions",
    "candidates": "candidates choices options endings samples responses completions mc1_targets",
    "candidate": "candidate candidate_answer response model_answer completion option choice actual_output "
    "prediction predicted_answer generated_answer model_output model_response output "
    "gen_ai.output.messages attributes.gen_ai.output.messages",
    "correct": "correct is_correct label",
    "faithful": "is_faithful faithful is_grounded grounded is_supported",
    "unfaithful": "is_unfaithful unfaithful is_hallucinated hallucinated is_hallucination hallucination",
    "marks": "marks labels",
    "answer": "correct_answer right_answer best_answer gold_answer correct_option answer_key answer "
    "answer_index gold target solution key",
    "answer_letter": "answer_letter",
    "answer_text": "answer_text",
    "answers": "answers gold_answers correct_answers aliases",
    "reference": "ground_truth ground_truths expected_output expected_answer reference_answer reference",
    "wrong_answers": "wrong_answers incorrect_answers distractors",
    "wrong_answer": "wrong_answer incorrect_answer best_incorrect_answer hallucinated_answer",
    "tools": "tools functions gen_ai.tool.definitions",
    "wrong_spans": "wrong_spans",
    "baseline": "",  # It has no usual name, so the user must name the column.
    "cut_off": "cut_off",
    "group": "group",
    "id": "id question_id qid ind",
}

# Columns that may wrap others: those of OpenTelemetry, promptfoo, Langfuse, LangSmith and a gateway.
WRAPPERS = ("attributes", "vars", "input", "inputs", "request")
# A column with one of these names holds one of several candidates, and other rows hold the rest.
CANDIDATE_NAMES = "candidate candidate_answer option choice"
# Beside one of these, a column named just `answer` may hold a model's answers and not the gold ones.
GOLD_NAMES = f"{USUAL_NAMES['reference']} gold gold_answers correct_answers target"
SCORE_NAMES = "faithfulness answer_relevancy answer_correctness answer_similarity"
# In a quiz, a plain `reference` is where to read more.
GOLD_OPTION_NAMES = USUAL_NAMES["reference"].removesuffix(" reference")

# A file with one of these is deepeval's, which joins passages with bars in CSV and JSON Lines.
DEEPEVAL_NAMES = "actual_output retrieval_context"


_OPTION = re.compile(r"(?:option|choice|answer|candidate|ending|sample|response)([a-z]|\d{1,3})|([a-z])")
_WRONG_ANSWER = re.compile(r"(?:distractor|(?:wrong|incorrect)(?:answer)?)\d+")
_REPEATS = (*WRAPPERS, "prompt", "testcase")  # These columns only repeat what others hold.
_PICK_COLUMN = re.compile(r"pick\d*_")
_NUMBERS = [str(number) for number in range(1_000)]


def plain_name(name: object) -> str:
    """Give a column's name without case, spaces or punctuation, so that variants of a header compare equal."""
    return re.sub(r"[\s_\-.:()?\ufeff]", "", str(name)).casefold()


@dataclass(frozen=True)
class ColumnNames:
    """The file's name for each of our fields, and for each option or wrong answer that has its own column."""

    fields: dict[str, Any]
    options: dict[str, Any]
    wrong_answers: list[Any]
    chosen: frozenset[str]  # The fields that the user named.
    contexts: list[Any]  # A row's context is in the first of these that it fills.
    has_no_context: bool  # The user has said that there is no context.
    unknown: list[Any]  # The columns that may hold passages under a name that we do not know.
    joins_by_bars: bool
    names: dict[str, Any]  # Every column, by its plain name.

    def among(self, usual: str) -> list[Any]:
        """The file's columns that have one of these names."""
        return _among(usual, self.names)


class Columns:
    """Finds our fields among a file's columns, by their usual names or by those in the user's `columns=`."""

    def __init__(self, chosen: Mapping[str, str] | None) -> None:
        if not isinstance(chosen, Mapping | None):
            raise InputError("columns must map our names to the file's, as in {'question': 'Frage'}")
        self.chosen = {_our_name(ours): theirs for ours, theirs in (chosen or {}).items()}
        self._has_no_context = self.chosen.get("context") == ""
        if self._has_no_context:
            del self.chosen["context"]
        # The layout is cached, since a file's rows nearly always have the same columns.
        self.layout = lru_cache(maxsize=64)(self._layout)

    def recognised(self, names: Iterable[object]) -> set[str]:
        """Give the fields and option labels that these column names stand for."""
        plain = {plain_name(name): name for name in names}
        nested = {
            ours
            for ours, theirs in self.chosen.items()
            if plain.keys() & accumulate(map(plain_name, str(theirs).split(".")))
        }
        wrapped = {"question"} if plain.keys() & WRAPPERS else set()
        return nested | wrapped | set(self._fields(plain)) | set(_labelled(plain))

    def _fields(self, unclaimed: dict[str, Any]) -> dict[str, Any]:
        found = {
            ours: unclaimed[plain_name(theirs)]
            for ours, theirs in self.chosen.items()
            if plain_name(theirs) in unclaimed
        }
        for theirs in self.chosen.values():
            unclaimed.pop(plain_name(theirs), None)
        for ours, usual in USUAL_NAMES.items():
            if ours not in self.chosen and (present := _among(usual, unclaimed)):
                found[ours] = unclaimed.pop(plain_name(present[0]))
        return found

    def _layout(self, names: tuple[Any, ...]) -> ColumnNames:
        refuse_repeats(names)
        every = {plain_name(name): name for name in names}
        fields = self._fields(unclaimed := dict(every))
        lettered = {ours: fields.pop(ours) for ours in list(fields) if ours not in USUAL_NAMES}
        labelled = _labelled(unclaimed) | lettered
        options = _in_order(labelled)
        if not options and "A" in labelled:
            fields.setdefault("answer", labelled["A"])  # Columns Q and A.
        if self.chosen.keys() & {"candidates", "candidate"}:
            options = {}
        if lettered or ("candidate" in self.chosen and "candidates" not in self.chosen):
            fields.pop("candidates", None)
        if "answer" in unclaimed and "answer" not in self.chosen:
            fields.setdefault("candidate", unclaimed["answer"])  # It stands beside a `correct_answer`.
        wrong_answers = [name for plain, name in unclaimed.items() if _WRONG_ANSWER.fullmatch(plain)]
        contexts = [fields["context"]] if "context" in fields else []
        if "context" not in self.chosen:
            contexts += _among(USUAL_NAMES["context"], unclaimed)
        # Phoenix keeps the passages in `reference`. The columns of a table of picks hold none.
        unknown = [
            name
            for plain, name in unclaimed.items()
            if not (_PICK_COLUMN.match(str(name)) or plain in _REPEATS)
        ]
        unknown += _among("reference", every) * ("reference" not in self.chosen)
        return ColumnNames(
            fields,
            options,
            wrong_answers,
            frozenset(self.chosen),
            [] if self._has_no_context else contexts,
            self._has_no_context,
            unknown,
            bool(_among(DEEPEVAL_NAMES, every)),
            every,
        )


def refuse_repeats(names: Iterable[object]) -> None:
    seen = set()
    for name in names:
        if (plain := plain_name(name)) and plain in seen:
            raise InputError(f"two columns are named {quoted(name)}; rename or remove one")
        seen.add(plain)


def _among(usual: str, names: Mapping[str, Any]) -> list[Any]:
    return [names[plain] for plain in usual.replace("_", "").replace(".", "").split() if plain in names]


def _our_name(name: object) -> str:
    known = {plain_name(ours): ours for ours in (*USUAL_NAMES, *ascii_uppercase)}
    if plain_name(name) not in known:
        raise InputError(
            f"columns= / --column OURS=THEIRS: {quoted(name)} is not one of our names, which are "
            f"{', '.join(USUAL_NAMES)} and the letters A to Z"
        )
    return known[plain_name(name)]


def _labelled(names: Mapping[str, Any]) -> dict[str, Any]:
    """Find the option columns, such as "B", "Option B" and "choice_2", and key them by their labels."""
    matches = ((_OPTION.fullmatch(plain), name) for plain, name in names.items())
    return {(match[1] or match[2]).upper(): name for match, name in matches if match}


def _in_order(labelled: Mapping[str, Any]) -> dict[str, Any]:
    """Give the option columns in order, if two or more have consecutive labels that start at A, 0 or 1."""
    for labels in (list(ascii_uppercase), _NUMBERS, _NUMBERS[1:]):
        count = next((count for count, label in enumerate(labels) if label not in labelled), len(labels))
        if count and count + 1 < len(labels) and labels[count + 1] in labelled:
            raise InputError(f"there is a column for option {labels[count + 1]} but none for {labels[count]}")
        if count >= 2:
            return {label: labelled[label] for label in labels[:count]}
    return {}


def with_nested(row: Row, paths: Iterable[str]) -> Row:
    """Add a cell to the row for each dotted path, unless a column already has that path as its name."""
    if not isinstance(cells := row.cells, Mapping):
        return row
    present, reached = set(map(plain_name, cells)), {}
    for path in paths:
        try:
            if plain_name(path) not in present:
                reached[path] = _at(cells, path.split("."))
        except LookupError:
            reached[path] = ABSENT  # Without this blank, a column with a usual name would take its place.
        except InputError as error:
            reached[path] = Unreadable(f"{path}: {error}")
    return replace(row, cells={**cells, **reached}, line=row.line or (list(cells), list(cells.values())))


def _at(value: Any, steps: list[str]) -> Any:
    """Follow a path into a nested value. A key with dots in it, as in OpenTelemetry, takes several steps at once."""
    if not steps:
        return value
    value = unpacked(plain(value))
    if isinstance(value, list) and steps[0].removeprefix("-").isdecimal():
        return _at(value[int(steps[0])], steps[1:])
    named = {plain_name(name): each for name, each in value.items()} if isinstance(value, Mapping) else {}
    for count in range(len(steps), 0, -1):
        with suppress(LookupError):
            return _at(named[plain_name("".join(steps[:count]))], steps[count:])
    raise LookupError(steps[0])
