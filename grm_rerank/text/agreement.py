"""Which solutions conclude the same. A split vote costs a little, and a merged one can elect the minority."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from operator import ne
from typing import TypeAlias

from grm_rerank.text.maths import Conclusion
from grm_rerank.text.words import has_a_vowel

_Wording: TypeAlias = tuple[Hashable, ...]
_LONG_WORDING = 6  # So many words alike are one sentence, however it opens.
_MOST_WORDINGS = 64  # of one value. They are compared in pairs, so any more stay apart.


def merged(
    texts: Sequence[str], concluded: Mapping[str, Conclusion], *, by_value: bool
) -> dict[str, Hashable]:
    """For each text that has a conclusion, the answer that it votes for.

    Equal values are one answer if they are worded alike, or if one only says less. With `by_value`, they are
    unless their wordings are nearly the same, as those of opposites are, or their units differ.
    """
    settings = [*dict.fromkeys(each.setting for each in concluded.values())][:_MOST_WORDINGS]
    # A box is the whole answer, unless another stands in the same sentence but for one word.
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
    """The wording that each joins: the commonest of those that say more, unless there is a tie."""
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
    """It has no words, or is the other less its opening. A word next to the value may change it."""
    if len(part) >= len(whole):
        return False
    words = [each for each in part if isinstance(each, str) and each.isalpha()]
    return whole[-len(part) :] == part if len(words) > 1 else not words and set(part) <= set(whole)


def _differ_in_one_word(one: _Wording, other: _Wording) -> bool:
    """But for the first, which is often only "So" or "Thus"."""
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
    """Such as "mg", after a number."""
    after = (
        word for value, word in pairwise(wording) if not isinstance(value, str) and isinstance(word, str)
    )
    return {word for word in after if not has_a_vowel(word)}
