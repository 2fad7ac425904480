"""Which solutions conclude the same. A split vote costs a little, and a merged one can elect the minority."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

from grm_rerank.text.maths import Conclusion

_Wording: TypeAlias = tuple[Hashable, ...]
_MOST_WORDINGS = 64  # of one value. They are compared in pairs, so any more stay apart.


def merged(
    texts: Sequence[str], concluded: Mapping[str, Conclusion], *, by_value: bool
) -> dict[str, Conclusion]:
    """For each text that has one, the conclusion that it votes for.

    Equal values are one answer if they are worded alike, or if one only says less. With `by_value`, they are
    unless their wordings are nearly the same, as those of opposites are.
    """
    votes: dict[Hashable, Counter[_Wording]] = defaultdict(Counter)
    for each in filter(None, map(concluded.get, texts)):
        votes[each.values][each.wording] += 1
    homes = {values: _homes(wordings, by_value=by_value) for values, wordings in votes.items()}
    return {
        text: each._replace(wording=homes[each.values].get(each.wording, each.wording))
        for text, each in concluded.items()
    }


def _homes(votes: Counter[_Wording], *, by_value: bool) -> dict[_Wording, _Wording]:
    """The wording that each joins: the commonest of those that it might, unless there is a tie."""
    wordings = [wording for wording, _ in votes.most_common(_MOST_WORDINGS)]
    fullest = [each for each in wordings if not any(_is_within(each, other) for other in wordings)]
    if by_value:
        fullest = [each for each in fullest if any(_contrasts(each, other) for other in fullest)]
    homes = {}
    for each in set(wordings) - set(fullest):
        hosts = [host for host in fullest if _is_within(each, host)] or fullest
        is_clear = len(hosts) == 1 or (hosts and votes[hosts[0]] > votes[hosts[1]])
        homes[each] = hosts[0] if is_clear else () if by_value else each
    return homes


def _is_within(part: _Wording, whole: _Wording) -> bool:
    starts = range(len(whole) - len(part) + 1)
    return part != whole and any(whole[at] == part[0] and whole[at : at + len(part)] == part for at in starts)


def _contrasts(one: _Wording, other: _Wording) -> bool:
    return one != other and 4 * len(set(one) & set(other)) >= len(set(one)) + len(set(other))
