"""Texts -> tokens, with the places of the question and the answer among them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from grm_rerank.errors import InputError, ModelError
from grm_rerank.prompt.recipe import CONTEXT_TEMPLATE, TEMPLATE, Readout


class Span(NamedTuple):
    start: int
    stop: int


@dataclass(frozen=True)
class Encoded:
    tokens: tuple[int, ...]  # the whole text, then a newline
    question: Span
    answer: Span
    continuation: Span  # the answer and the space before it, which before a digit may be a token by itself
    truncated: bool

    def span(self, readout: Readout) -> Span:
        end = self.answer.stop
        return {
            "last": Span(end - 1, end),
            "mean": self.answer,
            "newline": Span(end, end + 1),
            "prompt": Span(self.continuation.start - 1, self.continuation.start),  # the bare question
            "question_last": Span(self.question.stop - 1, self.question.stop),
            "question_mean": self.question,
        }[readout]


def lettered(question: str, options: Sequence[str]) -> tuple[str, list[str]]:
    """The question with its options listed, and the letters that answer it."""
    if len(options) > len(ascii_uppercase):
        raise InputError(f"the lettered signal lists at most 26 options, and there are {len(options)}")
    letters = list(ascii_uppercase[: len(options)])
    return "\n".join([question, *map("{}. {}".format, letters, options)]), letters


class Encoder:
    """Fills the template, and trims a context until the text fits `window` tokens."""

    def __init__(self, tokenizer: Any, window: int) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ModelError(f"{type(tokenizer).__name__} gives no offsets; pass a fast tokenizer")
        # A copy whose settings never change is safe across threads, and leaves the caller's alone.
        self._tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # A user's "<|im_end|>" is plain text.
        if not (newline := self._tokenizer.encode("\n", add_special_tokens=False).ids):
            raise ModelError(
                f"{type(tokenizer).__name__} has no token for a newline, which the template needs"
            )
        self._newline: int = newline[-1]
        self._window = window

    def encode(
        self, question: str, answers: Sequence[str], *, history: str = "", passages: str = ""
    ) -> list[Encoded]:
        """Each answer is trimmed for by itself, so that a long one cannot change its neighbours' scores."""
        context = "\n".join(filter(None, [history, passages]))
        offsets = self._tokenizer.encode(context, add_special_tokens=False).offsets
        starts = [start for start, _ in offsets] + [len(context)]
        history_tokens = bisect_left(starts, len(history))

        def without(dropped: int) -> str:
            """The oldest turns go first, then the last passages."""
            from_front = min(dropped, history_tokens)
            return context[starts[from_front] : starts[max(0, len(offsets) - dropped + from_front)]]

        def fit(answer: str) -> Encoded:
            dropped = max(0, len(offsets) - self._window)
            while True:
                encoded = self._encode(without(dropped), question, answer, truncated=dropped > 0)
                excess = len(encoded.tokens) - self._window
                if excess <= 0:
                    return encoded
                if dropped >= len(offsets):
                    raise InputError(
                        f"the question and answer take {len(encoded.tokens):,} tokens, "
                        f"and the model reads at most {self._window:,}"
                    )
                dropped = min(dropped + excess, len(offsets))

        return [fit(answer) for answer in answers]

    def _encode(self, context: str, question: str, answer: str, *, truncated: bool) -> Encoded:
        opening = CONTEXT_TEMPLATE.format(context=context) if context else ""
        text = opening + TEMPLATE.format(question=question, candidate=answer)
        encoding = self._tokenizer.encode(text)
        # A token can span the join of two parts, so the parts are found by offsets. An added EOS has none.
        ends = [end for _, end in encoding.offsets]
        while not ends[-1]:
            ends.pop()

        def span(start: int, stop: int) -> Span:
            return Span(min(bisect_left(ends, start + 1), len(ends) - 1), bisect_left(ends, stop) + 1)

        question_start = len(opening) + TEMPLATE.index("{question}")
        answer_start = len(text) - len(answer)
        return Encoded(
            tokens=(*encoding.ids[: len(ends)], self._newline),
            question=span(question_start, question_start + len(question)),
            answer=Span(span(answer_start, len(text)).start, len(ends)),
            continuation=Span(span(answer_start - 1, len(text)).start, len(ends)),
            truncated=truncated,
        )
