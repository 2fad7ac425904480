"""An answer as a gate reads it: without citation marks, and with the place of each thing that it claims."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, TypeAlias

from grm_rerank.text.backing import content_word_spans
from grm_rerank.text.citations import citation_spans, without_citations
from grm_rerank.text.claims import claims_something
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.words import words

Characters: TypeAlias = tuple[int, int]
# A few words claim nothing without their question, so the two are judged together.
Form: TypeAlias = Literal["sentences", "brief", "yes_or_no"]

_LONGEST_BRIEF_ANSWER = 7  # words
_LONGEST_PHRASE = 12  # the same, for one that does not end as a sentence does
_YES_OR_NO = [
    words(each)
    for each in [
        "yes",
        "no",
        "ja",
        "nein",
        "是",
        "是的",
        "对",
        "对的",
        "有",
        "可以",
        "不",
        "不是",
        "不是的",
        "否",
        "没有",
        "不可以",
        "不能",
    ]
]


@dataclass(frozen=True)
class Claim:
    sentence: int  # its place among all the answer's sentences
    span: Characters  # in the text that is read
    words: list[Characters]  # the same, of the words that could carry a fact


@dataclass(frozen=True)
class Claims:
    text: str  # what the model reads
    sentences: list[Characters]  # in the answer as it was given
    claims: list[Claim]
    form: Form
    _cuts: list[Characters]

    @classmethod
    def of(cls, answer: str) -> "Claims":
        sentences, cuts = sentence_spans(answer), citation_spans(answer)
        spans = dict(enumerate(_without(cuts, sentences)))
        text = without_citations(answer)
        claiming = {place: span for place, span in spans.items() if claims_something(text[slice(*span)])}
        # "Hello" and "Of course" may be the very answer, and must not pass unread.
        claiming = claiming or {place: span for place, span in spans.items() if span[0] < span[1]}

        form: Form = "sentences"
        [(place, (start, end)), *others] = claiming.items()
        said, is_phrase = words(text[start:end]), text[end - 1].isalnum()
        if not others and len(said) <= (_LONGEST_PHRASE if is_phrase else _LONGEST_BRIEF_ANSWER):
            form = "yes_or_no" if said in _YES_OR_NO else "brief"
            text, claiming, cuts = text[start:end], {place: (0, end - start)}, [(0, sentences[place][0])]
        claims = [
            Claim(place, span, content_word_spans(text, *span) or [span]) for place, span in claiming.items()
        ]
        return cls(text, sentences, claims, form, cuts)

    def as_read(self, spans: list[Characters]) -> list[Characters]:
        """Where these spans of the answer lie in the text that is read."""
        return _without(self._cuts, spans)


def _without(cuts: list[Characters], spans: list[Characters]) -> list[Characters]:
    starts = [start for start, _ in cuts]
    removed = [0, *accumulate(end - start for start, end in cuts)]

    def moved(place: int) -> int:
        begun = bisect_left(starts, place)
        unreached = max(0, cuts[begun - 1][1] - place) if begun else 0
        return place - removed[begun] + unreached

    return [(moved(start), moved(end)) for start, end in spans]
