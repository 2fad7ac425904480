"""Which passage a sentence draws on: the one with the sentence whose state is nearest to its own."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from grm_rerank.backends.protocol import Span, Tokens
from grm_rerank.read.encoder import Opening
from grm_rerank.records.base import Array
from grm_rerank.text.sentences import sentence_spans

_MOST_SPANS = 256  # In a longer context, neighbouring sentences share one.


@dataclass(frozen=True)
class PassageSpans:
    tokens: Tokens  # up to the question
    spans: tuple[Span, ...]
    firsts: tuple[int, ...]  # among the spans, of each passage

    @classmethod
    def of(cls, opening: Opening, passages: list[str]) -> "PassageSpans":
        """`opening` holds the passages whole, and in order."""
        sentences = [sentence_spans(passage) or [(0, len(passage))] for passage in passages]
        step = 1 + sum(map(len, sentences)) // _MOST_SPANS
        offsets = [len(opening.before)]
        for passage in reversed(passages):
            offsets.insert(0, opening.before.rindex(passage, 0, offsets[0]))
        spans = [
            [
                opening.covering(offset + own[at][0], offset + own[at : at + step][-1][1])
                for at in range(0, len(own), step)
            ]
            for own, offset in zip(sentences, offsets, strict=False)
        ]
        firsts = tuple(accumulate(map(len, spans[:-1]), initial=0))
        return cls(
            opening.tokens[: opening.question.start], tuple(each for own in spans for each in own), firsts
        )

    def nearness(self, sentences: Array, states: Array) -> Array:
        """For each of the answer's mean states and each passage, a cosine. `states` are those of the spans.

        What the context's sentences have in common cannot tell them apart, and is taken away.
        """
        centre = states.mean(axis=0)
        ours, theirs = ((each - centre).reshape(len(each), centre.size) for each in (sentences, states))
        lengths = np.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
        return np.maximum.reduceat(ours @ theirs.T / lengths.clip(min=1e-9), self.firsts, axis=1)
