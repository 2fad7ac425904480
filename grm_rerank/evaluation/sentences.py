"""A gate's verdicts on sentences, against the examples' wrong spans."""

from collections.abc import Iterator, Sequence

import numpy as np

from grm_rerank.evaluation.baselines import backed_by_words
from grm_rerank.evaluation.figures import SentenceFigures
from grm_rerank.fit.labelled import Labelled
from grm_rerank.fit.stats.metrics import auroc, bootstrap
from grm_rerank.records.base import Array
from grm_rerank.records.picks import Pick, Sentence


def sentence_figures(
    picks: Sequence[tuple[Labelled, Pick]], groups: Array, seed: int
) -> SentenceFigures | None:
    """None unless there are verdicts, and spans that mark some sentences and not others."""
    rows = [(*row, group) for pair, group in zip(picks, groups, strict=True) for row in _claims(*pair)]
    right, ours, overlap, shortness, owners = np.array(rows, dtype=float).reshape(-1, 5).T
    figures = {
        name: figure
        for name, values in {"ours": ours, "word_overlap": overlap, "shortest": shortness}.items()
        if (figure := bootstrap(auroc, right, values, groups=owners, seed=seed)) is not None
    }
    return (
        SentenceFigures(count=len(rows), auroc=figures.pop("ours"), auroc_baselines=figures)
        if figures
        else None
    )


def is_touched(sentence: Sentence, spans: Sequence[tuple[int, int]]) -> bool:
    return any(start < sentence.end and sentence.start < end for start, end in spans)


def _claims(labelled: Labelled, pick: Pick) -> Iterator[tuple[bool, float, float, int]]:
    if not pick.sentences or labelled.example.wrong_spans is None:
        return
    index = pick.ranking[0].index
    spans = labelled.example.wrong_spans[index]
    if not spans and not labelled.is_right(index):
        return
    sources = labelled.case.sources
    for sentence in pick.sentences:
        if sentence.step and any(end <= sentence.start for _, end in spans):
            return  # Only a solution's first wrong step is marked.
        is_wrong = is_touched(sentence, spans)
        if sentence.kind == "claim" or is_wrong:  # A wrong one that went unchecked is a miss.
            yield (
                not is_wrong,
                sentence.probability,
                backed_by_words(sentence.text, sources),
                -len(sentence.text),
            )
