"""Which of a file's columns holds each of our fields."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from string import ascii_uppercase
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.files.names import DEEPEVAL_NAMES, USUAL_NAMES
from grm_rerank.files.rows import quoted

_OPTION = re.compile(r"(?:option|choice|answer|candidate|ending|sample|response)([a-z]|\d{1,3})|([a-z])")
_WRONG_ANSWER = re.compile(r"(?:distractor|(?:wrong|incorrect)(?:answer)?)\d+")
_NUMBERS = [str(number) for number in range(1_000)]


def plain_name(name: object) -> str:
    """A column's name without the case, spaces and punctuation in which headers differ."""
    return re.sub(r"[\s_\-.:()?\ufeff]", "", str(name)).casefold()


@dataclass(frozen=True)
class ColumnNames:
    """The file's name for each of our fields, and for each option or wrong answer that has its own column."""

    fields: dict[str, Any]
    options: dict[str, Any]
    wrong_answers: list[Any]
    chosen: frozenset[str]  # The fields that the user named.
    contexts: list[Any]  # A row's context is in the first of these that it fills.
    joins_by_bars: bool
    names: dict[str, Any]  # Every column, by its plain name.

    def among(self, usual: str) -> list[Any]:
        """The file's columns that have one of these names."""
        return _among(usual, self.names)


class Columns:
    """The usual names, overridden by the user's `columns=`."""

    def __init__(self, chosen: Mapping[str, str] | None) -> None:
        if not isinstance(chosen, Mapping | None):
            raise InputError("columns must map our names to the file's, as in {'question': 'Frage'}")
        self.chosen = {_our_name(ours): theirs for ours, theirs in (chosen or {}).items()}
        # Rows nearly always share their names.
        self.layout = lru_cache(maxsize=64)(self._layout)

    def recognised(self, names: Iterable[object]) -> set[str]:
        """Our fields and option labels among these names."""
        plain = {plain_name(name): name for name in names}
        nested = {
            ours for ours, theirs in self.chosen.items() if plain_name(str(theirs).split(".")[0]) in plain
        }
        return nested | set(self._fields(plain)) | set(_labelled(plain))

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
        joins_by_bars = bool(_among(DEEPEVAL_NAMES, every))
        return ColumnNames(
            fields, options, wrong_answers, frozenset(self.chosen), contexts, joins_by_bars, every
        )


def refuse_repeats(names: Iterable[object]) -> None:
    seen = set()
    for name in names:
        if (plain := plain_name(name)) and plain in seen:
            raise InputError(f"two columns are named {quoted(name)}; rename or remove one")
        seen.add(plain)


def _among(usual: str, names: Mapping[str, Any]) -> list[Any]:
    return [names[plain] for plain in usual.replace("_", "").split() if plain in names]


def _our_name(name: object) -> str:
    known = {plain_name(ours): ours for ours in (*USUAL_NAMES, *ascii_uppercase)}
    if plain_name(name) not in known:
        raise InputError(
            f"columns= / --column OURS=THEIRS: {quoted(name)} is not one of our names, which are "
            f"{', '.join(USUAL_NAMES)} and the letters A to Z"
        )
    return known[plain_name(name)]


def _labelled(names: Mapping[str, Any]) -> dict[str, Any]:
    """Columns such as "B", "Option B" and "choice_2", by their labels."""
    matches = ((_OPTION.fullmatch(plain), name) for plain, name in names.items())
    return {(match[1] or match[2]).upper(): name for match, name in matches if match}


def _in_order(labelled: Mapping[str, Any]) -> dict[str, Any]:
    """The run of two or more labels that starts at A, 0 or 1."""
    for labels in (list(ascii_uppercase), _NUMBERS, _NUMBERS[1:]):
        count = next((count for count, label in enumerate(labels) if label not in labelled), len(labels))
        if count and count + 1 < len(labels) and labels[count + 1] in labelled:
            raise InputError(f"there is a column for option {labels[count + 1]} but none for {labels[count]}")
        if count >= 2:
            return {label: labelled[label] for label in labels[:count]}
    return {}
