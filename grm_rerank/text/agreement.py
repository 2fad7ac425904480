"""Votes among answers of any length, by what each one says."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from grm_rerank.text.gists import Core, Gist, gist_of
from grm_rerank.text.maths import is_worked_solution
from grm_rerank.text.questions import read_question

_SAID_IN_PASSING = 0.9  # the credit for a word outside an answer's core
_SAID_AS_ONE_OF_SEVERAL = 0.5


def same_answers(question: str, texts: Sequence[str]) -> list[list[int]]:
    """The indices of the texts, grouped by the answer that they give, in order of first appearance.

    Every two texts in a group agree. So "Darwin" joins "Charles Darwin" or "Erasmus Darwin", whichever has
    more votes, and never makes one answer of the two. The texts' order does not change the groups.
    """
    cores = [gist.core for gist in _gists(question, tuple(texts))]
    votes = Counter(cores)
    leader_of: dict[Core, Core] = {}
    members_of: dict[Core, list[Core]] = {}
    for core in sorted(
        votes, key=lambda core: (-votes[core], len(core.keys), sorted(core.keys), core.hedged)
    ):
        related = (leader for leader in members_of if not core.keys.isdisjoint(leader.keys))
        leader = next((each for each in related if all(map(core.agrees_with, members_of[each]))), core)
        leader_of[core] = leader
        members_of.setdefault(leader, []).append(core)
    groups: dict[Core, list[int]] = {}
    for index, core in enumerate(cores):
        groups.setdefault(leader_of[core], []).append(index)
    return list(groups.values())


def support(question: str, texts: Sequence[str]) -> NDArray[np.float64]:
    """At [i, j], how much of what text i says text j says too, from 0 to 1.

    A column's mean is how far that text covers what the others say, and is the one to pick by. A row's mean
    is how much of that text the others confirm.
    """
    gists = _gists(question, tuple(texts))
    columns: dict[str, int] = {}
    cells = []
    for row, gist in enumerate(gists):
        total = sum(gist.weights.values())
        for key, weight in gist.weights.items():
            credit = 1.0 if key in gist.core.keys else _SAID_IN_PASSING
            credit *= _SAID_AS_ONE_OF_SEVERAL if gist.core.hedged else 1.0
            cells.append((row, columns.setdefault(key, len(columns)), weight / total, credit))
    if not cells:
        return np.zeros((len(texts), len(texts)))
    rows, places, shares, credits = map(np.array, zip(*cells, strict=True))
    shape = (len(texts), len(columns))
    share, credit_of = (csr_array((values, (rows, places)), shape=shape) for values in (shares, credits))
    supported: NDArray[np.float64] = (share @ credit_of.T).toarray()
    np.fill_diagonal(supported, [bool(gist.weights) for gist in gists])
    return supported.clip(max=1.0)


@lru_cache(maxsize=4)  # Groups and support are mostly wanted together.
def _gists(question: str, texts: tuple[str, ...]) -> list[Gist]:
    asked = read_question(question)
    is_worked = {text: is_worked_solution(text) for text in set(texts)}
    # Among worked solutions, one that shows no sum is still read for its result.
    mostly_worked = 2 * sum(is_worked[text] for text in texts) >= len(texts)
    gist = {text: gist_of(asked, text, worked or mostly_worked) for text, worked in is_worked.items()}
    return [gist[text] for text in texts]
