"""A gate's verdicts on sentences, against the examples' wrong spans."""

from collections.abc import Iterator, Sequence

import numpy as np

from grm_rerank.calibration.labelled import Labelled
from grm_rerank.direction.support import evidence_of
from grm_rerank.evaluation.baselines import claims_backed_by_words
from grm_rerank.evaluation.report import SentenceFigures
from grm_rerank.prompt.claims import Claims
from grm_rerank.records import Array, Pick, Sentence
from grm_rerank.stats.metrics import auroc, bootstrap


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
    claims = Claims.of(labelled.case.texts[labelled.case.rows_of([index])[0]])
    for claim, overlap in zip(
        claims.claims, claims_backed_by_words(claims, evidence_of(labelled.case)), strict=True
    ):
        sentence = pick.sentences[claim.sentence]
        yield not is_touched(sentence, spans), sentence.probability, overlap, -len(sentence.text)
