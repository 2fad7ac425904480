"""Keys, the rules that say which candidates give the same answer and so count as votes for it."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import pairwise
from operator import ne
from typing import TypeAlias, get_args

from grm_rerank.errors import InputError
from grm_rerank.records.calls import calls_in, json_value, written
from grm_rerank.records.defaults import Key, KeyFunction, KeyName
from grm_rerank.records.queries import Kind
from grm_rerank.text.maths import Conclusion, conclusion_of, is_a_number, is_worked_solution, marks_its_result
from grm_rerank.text.words import has_a_vowel, uncapitalised

NAMES: tuple[KeyName, ...] = get_args(KeyName)

_WRAPPING = re.compile(
    r"""\A(?:\*\*|["\u201c`])+ | (?<=[^\s.]) (?:\*\*|["\u201d`]|[.。](?!\.)){1,8}\Z""", re.VERBOSE
)
_VERSION = re.compile(r"\.\d*[1-9]0+\b")  # With no sum to show that it is an amount, 3.10 need not be 3.1.
_WORD_OR_SIGN = re.compile(r"\w+|\S|(?<=\n)[ \t]+")

_Wording: TypeAlias = tuple[Hashable, ...]
_LONG_WORDING = 6  # Wordings this long are compared by their ends, however they open.
_MOST_WORDINGS = 64  # The limit for one value, since wordings are compared in pairs. Any more stay apart.


def _loosely(text: str) -> str | None:
    return text.strip().removesuffix(".").rstrip().casefold() or None


def _final_line(text: str) -> str | None:
    return _loosely(text.strip().rpartition("\n")[2])


def _json_value(text: str) -> str | None:
    try:
        return json.dumps(json_value(text), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return None


def normalised(text: str) -> str:
    """Remove what cannot change an answer: emphasis, a final full stop, spacing, and a word's usual capitals."""
    text = _WRAPPING.sub("", unicodedata.normalize("NFC", text).strip()) or text
    found = _WORD_OR_SIGN.findall(text)
    # A word after a number keeps its case, since it may be a unit.
    return " ".join(
        word if before.isdigit() else uncapitalised(word) for before, word in pairwise(["", *found])
    )


def conclusions(question: str, texts: Sequence[str], key: Key) -> dict[str, Conclusion]:
    """Give the conclusion of each text from which this key reads a final value."""
    distinct = list(dict.fromkeys(texts)) if key in ("auto", "math") else []
    if key == "auto":
        if any(map(calls_in, distinct)):
            return {}
        worked = set(filter(is_worked_solution, distinct))
        # If most are worked, or one marks its result, the question asks for a value, and all of them give one.
        if 2 * sum(text in worked for text in texts) < len(texts):
            some_is_marked = any(map(marks_its_result, distinct))
            distinct = [
                text
                for text in distinct
                if text in worked or (not _VERSION.search(text) if is_a_number(text) else some_is_marked)
            ]
    return {text: found for text in distinct if (found := conclusion_of(text, question))}


def _by_form(question: str, texts: Sequence[str]) -> KeyFunction:
    """The "auto" key: the same calls, JSON, conclusion or normalised text. Anything else stays apart."""
    calls = {text: calls_in(text) for text in set(texts)}
    if any(calls.values()):  # All texts without a call are one answer, however they are worded.
        return lambda text: written(calls[text])
    parsed = {
        text: value for text in calls if text.startswith(("{", "[", "`")) and (value := _json_value(text))
    }
    others = [text for text in texts if text not in parsed]
    concluded = merged(others, conclusions(question, others, "auto"), by_value=False)
    return lambda text: ("json", parsed[text]) if text in parsed else concluded.get(text) or normalised(text)


_FUNCTIONS: dict[str, KeyFunction] = {"final_line": _final_line, "json": _json_value}


def check_key(key: Key) -> None:
    if not (key is None or callable(key) or key in NAMES):
        raise InputError(f"key must be a function or one of {', '.join(map(repr, NAMES))}, not {key!r}")


def key_function(key: Key, kind: Kind, question: str, texts: Sequence[str]) -> KeyFunction:
    """Give the function that maps each of these texts to the answer that it votes for."""
    check_key(key)
    if key is None:
        return _loosely if kind == "samples" else str  # Among options, "Rr" is not "rr".
    if key == "auto":
        return _by_form(question, texts)
    if key == "math":
        return merged(texts, conclusions(question, texts, key), by_value=True).get
    return key if callable(key) else _FUNCTIONS[key]


def grouped(question: str, texts: Sequence[str], kind: Kind, key: Key) -> list[list[int]]:
    """The indices of the usable texts, grouped by the answer that they give."""
    usable = [index for index, text in enumerate(texts) if text]
    answer_of = key_function(key, kind, question, [texts[index] for index in usable])
    groups: dict[Hashable, list[int]] = {}
    for index in usable:
        try:
            if (answer := answer_of(texts[index])) is not None:
                groups.setdefault(answer, []).append(index)
        except Exception as error:
            raise InputError(f"the key failed on candidate {index}: {error!r}") from error
    return list(groups.values())


def key_name(key: Key) -> str | None:
    """How a direction file records a key. It cannot hold a function, so it holds the function's name."""
    return f"function:{function_name(key)}" if callable(key) else key


def function_name(function: Callable[..., object]) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', '')}.{named.__qualname__}"


def key_named(name: str | None) -> KeyName | None:
    """The key that a direction recorded, unless that was a function, which the caller must pass again."""
    return next((each for each in NAMES if each == name), None)


def merged(
    texts: Sequence[str], concluded: Mapping[str, Conclusion], *, by_value: bool
) -> dict[str, Hashable]:
    """For each text that has a conclusion, the answer that it votes for.

    Equal values are one answer if they are worded alike, or if one only says less. With `by_value`, equal values
    are one answer unless their units differ, or their wordings differ only slightly, as those of opposites do.
    """
    settings = [*dict.fromkeys(each.setting for each in concluded.values())][:_MOST_WORDINGS]
    # A boxed value is the whole answer, unless another text's box is in a sentence that differs by just one word.
    rivalled = {one for one in settings for other in settings if _differ_in_one_word(one, other)}
    wordings = {
        text: each.setting if each.setting in rivalled else each.wording for text, each in concluded.items()
    }
    votes: dict[Hashable, Counter[_Wording]] = defaultdict(Counter)
    for text in filter(wordings.__contains__, texts):
        votes[concluded[text].values][wordings[text]] += 1
    homes = {values: _homes(own, by_value=by_value) for values, own in votes.items()}
    return {
        text: (each.values, homes[each.values].get(wordings[text], wordings[text]))
        for text, each in concluded.items()
    }


def _homes(votes: Counter[_Wording], *, by_value: bool) -> dict[_Wording, _Wording]:
    """Map each wording to the one whose votes it joins: the commonest that says more, unless there is a tie."""
    wordings = [wording for wording, _ in votes.most_common(_MOST_WORDINGS)]
    fullest = [each for each in wordings if not any(_says_less(each, other) for other in wordings)]
    if by_value:
        fullest = [each for each in fullest if any(_contrasts(each, other) for other in fullest)]
    homes = {}
    for each in set(wordings) - set(fullest):
        hosts = [host for host in fullest if _says_less(each, host)]
        is_clear = len(hosts) == 1 or (hosts and votes[hosts[0]] > votes[hosts[1]])
        homes[each] = hosts[0] if is_clear else () if by_value else each
    return homes


def _says_less(part: _Wording, whole: _Wording) -> bool:
    """Whether `part` is `whole` without its words, or without its opening. A word beside the value may change it."""
    if len(part) >= len(whole):
        return False
    words = [each for each in part if isinstance(each, str) and each.isalpha()]
    return whole[-len(part) :] == part if len(words) > 1 else not words and set(part) <= set(whole)


def _differ_in_one_word(one: _Wording, other: _Wording) -> bool:
    """Whether two wordings differ in just one word. The first is ignored, since it is often only "So" or "Thus"."""
    if (shared := min(len(one), len(other))) >= _LONG_WORDING:
        one, other = one[-shared:], other[-shared:]
    if len(one) != len(other) or sum(map(ne, one[1:], other[1:])) != 1:
        return False
    return all(isinstance(each, str) for each in set(one) ^ set(other))


def _contrasts(one: _Wording, other: _Wording) -> bool:
    symbols = _symbols(one), _symbols(other)
    if all(symbols) and symbols[0] != symbols[1]:
        return True
    return one != other and 4 * len(set(one) & set(other)) >= len(set(one)) + len(set(other))


def _symbols(wording: _Wording) -> set[str]:
    """Give the unit symbols, such as "mg", that follow a number in a wording."""
    after = (
        word for value, word in pairwise(wording) if not isinstance(value, str) and isinstance(word, str)
    )
    return {word for word in after if not has_a_vowel(word)}
