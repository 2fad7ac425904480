"""Tokenise texts to fit the model's window, and find the question and the answer among the tokens."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate, chain
from string import ascii_uppercase
from typing import Any

from tokenizers import Encoding, Tokenizer

from grm_rerank.backends.protocol import Span, Tokens
from grm_rerank.errors import InputError, ModelError
from grm_rerank.read.case import Background
from grm_rerank.read.reading import TEMPLATE, Readout
from grm_rerank.records.defaults import MAX_CONTEXT_TOKENS, MAX_LISTED
from grm_rerank.text.sentences import sentence_spans

_BEFORE_QUESTION = len("Question: ")
_BEFORE_ANSWER = len("Answer: ")
_JOIN_TOKENS = 3  # the tokens that joining two passages may add
_MOST_PARTS_IN_A_WINDOW = 8  # With smaller parts, the answer would be read too many times.
# the share of the window for the context and the question; the rest is for sentences
_SHARE_FOR_A_CONTEXT = 0.75
_PIECE_STEP = 2  # tokens
_TEMPLATE_TOKENS = 32  # the most that the template takes, including special tokens
_LONG_TEXT = 20_000  # characters
_LONGEST_SENTENCE = 512  # how many tokens to search back for a sentence's end when a passage is cut


@dataclass(frozen=True)
class Opening:
    """The tokens before "Answer:", which all of a question's answers share."""

    tokens: Tokens
    question: Span
    truncated: bool
    ends: list[int] = field(compare=False, repr=False)  # where each token ends, in characters
    before: str = field(compare=False, repr=False)  # the text up to the question

    def covering(self, start: int, stop: int) -> Span:
        return _covering(self.ends, start, stop)


@dataclass(frozen=True)
class Ending:
    """The tokens of one unit, and a newline. The first unit's begin with "Answer:"."""

    tokens: Tokens
    ends: list[int]  # where each token but the newline ends, in characters from the unit's start

    def covering(self, start: int, offset: int) -> Span:
        """Give the span of its tokens from the character `start` on, when `offset` tokens come before the unit."""
        return _covering(self.ends, start, self.ends[-1] + 1, offset)

    def pieces(self, offset: int, tokens: int) -> list[Span]:
        """Cut the unit and its newline into pieces of `tokens` tokens. Pieces longer than `_PIECE_STEP` overlap."""
        stop = offset + len(self.tokens)
        starts = range(self.covering(0, offset).start, stop, _PIECE_STEP)
        return [Span(start, min(start + tokens, stop)) for start in starts]

    def piece_places(self, tokens: int) -> list[tuple[int, int]]:
        """Give the span of each piece in the unit's characters."""
        bounds = [0, *(max(0, end) for end in self.ends), self.ends[-1]]
        return [(bounds[piece.start], bounds[piece.stop]) for piece in self.pieces(0, tokens)]


@dataclass(frozen=True)
class Encoded:
    """One text for the model: an answer whole, or its sentences in turn."""

    opening: Opening
    endings: tuple[Ending, ...]

    @property
    def tokens(self) -> Tokens:
        return (*self.opening.tokens, *chain.from_iterable(each.tokens for each in self.endings))

    @property
    def continuation(self) -> Span:
        """The first unit and the space before it, which before a digit may be a token by itself."""
        return self.endings[0].covering(-1, len(self.opening.tokens))

    def spans(self, readouts: Sequence[Readout]) -> tuple[Span, ...]:
        """Give the span of every readout for the first unit, then for the next, and so on."""
        return tuple(self._span(readout, *placed) for placed in self._placed() for readout in readouts)

    def pieces(self, tokens: int) -> list[Span]:
        return [piece for ending, offset in self._placed() for piece in ending.pieces(offset, tokens)]

    def after(self, count: int) -> "Encoded":
        """Give the same text with its first `count` units moved into the opening."""
        tokens = Encoded(self.opening, self.endings[:count]).tokens
        return Encoded(replace(self.opening, tokens=tokens), self.endings[count:])

    def _placed(self) -> Iterator[tuple[Ending, int]]:
        offsets = accumulate((len(each.tokens) for each in self.endings), initial=len(self.opening.tokens))
        return zip(self.endings, offsets, strict=False)

    def _span(self, readout: Readout, ending: Ending, offset: int) -> Span:
        end, question = offset + len(ending.ends), self.opening.question
        match readout:
            case "last":
                return Span(end - 1, end)
            case "mean":
                return ending.covering(0, offset)
            case "newline":
                return Span(end, end + 1)
            case "prompt":  # the bare question
                return Span(self.continuation.start - 1, self.continuation.start)
            case "question_last":
                return Span(question.stop - 1, question.stop)
            case "question_mean":
                return question


def _covering(ends: list[int], start: int, stop: int, offset: int = 0) -> Span:
    """Give the tokens that cover these characters. Parts are found by character, since a token can span a join."""
    first, last = (min(bisect_left(ends, place), len(ends) - 1) for place in (start + 1, stop))
    return Span(offset + first, offset + last + 1)


def lettered(question: str, options: Sequence[str]) -> tuple[str, list[str]]:
    """The question with its options listed, and the letters that answer it."""
    if len(options) > MAX_LISTED:
        raise InputError(
            f"the lettered signal lists at most {MAX_LISTED} options, and there are {len(options)}"
        )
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
        self.window = window

    def token_starts(self, text: str) -> list[int]:
        return [start for start, _ in self._encoding(text).offsets]

    def _encoding(self, text: str) -> Encoding:
        """Tokenise a text. Only `encode_batch` lets other threads run meanwhile, but it is slower for a short text."""
        if len(text) < _LONG_TEXT:
            return self._tokenizer.encode(text, add_special_tokens=False)
        return self._tokenizer.encode_batch([text], add_special_tokens=False)[0]

    def check_context(self, passages: Sequence[str]) -> None:
        """Raise an error if the context is too long for a gate, which must read all of it."""
        whole = "\n\n".join(passages)
        if len(whole.encode()) > MAX_CONTEXT_TOKENS and self._filling(whole, MAX_CONTEXT_TOKENS):
            raise InputError(f"the context is over a gate's limit of {MAX_CONTEXT_TOKENS:,} tokens")

    def too_long(self, question: str, answers: Sequence[str]) -> set[str]:
        """The answers that would not fit even without a context. It is an error if that is all of them."""
        room = self.window - _TEMPLATE_TOKENS - len(question.encode())
        doubtful = [answer for answer in answers if len(answer.encode()) > room]  # A token is a byte or more.
        if not doubtful:
            return set()
        room = 0
        if not self._begins_too_long(question):
            room = self.window - len(self._whole(Background(), question, "?").opening.tokens)
        unread = {
            answer
            for answer in doubtful
            if room <= 0 or self._begins_too_long(answer) or len(self._ending(answer).tokens) > room
        }
        if unread.issuperset(answers):
            raise InputError(
                f"the question and answer take too many tokens: the model reads at most {self.window:,}"
            )
        return unread

    def _begins_too_long(self, text: str) -> bool:
        return bool(self._filling(text, self.window + _TEMPLATE_TOKENS))

    def _filling(self, text: str, tokens: int, *, from_the_end: bool = False) -> int | None:
        """Find a length at which the text's start (or end) already has more than `tokens` tokens, if there is one."""
        length = tokens + tokens // 4
        while length < len(text):
            if len(self._encoding(text[-length:] if from_the_end else text[:length])) > tokens:
                return length
            length *= 2
        return None

    def has_room_for(self, question: str, background: Background) -> bool:
        """Whether a gate can read the background and the question at once, with room for a long answer."""
        return not self._exceeds(f"{background.text}{question}", int(self.window * _SHARE_FOR_A_CONTEXT))

    def latest_turns(self, question: str, background: Background) -> Background:
        """Trim the background to fit a gate. It is cut in large steps, so that the next turn mostly begins the same."""
        self.check_context([background.text])
        starts, step = cache(self.token_starts), self.window // _MOST_PARTS_IN_A_WINDOW
        parts = (background.system, background.history, background.passages, background.later, question)
        excess = (
            sum(len(starts(each)) for each in parts) + _TEMPLATE_TOKENS - self.window * _SHARE_FOR_A_CONTEXT
        )
        # If a whole step is more than the old turns hold, drop no more of the rest than is needed.
        count = min(math.ceil(excess / step) * step, max(math.ceil(excess), len(starts(background.history))))
        return background.without(count, starts) if count > 0 else background

    def _exceeds(self, text: str, tokens: int) -> bool:
        tokens -= _TEMPLATE_TOKENS
        if len(text.encode()) <= tokens:  # A token is a byte or more.
            return False
        return bool(self._filling(text, max(tokens, 4))) or len(self._encoding(text)) > tokens

    def parts(self, question: str, passages: Sequence[str]) -> list[str]:
        """Join the passages into as many parts as it takes to fit the window. The cuts do not depend on any answer."""
        whole, allowed = "\n\n".join(passages), int(self.window * _SHARE_FOR_A_CONTEXT)
        room = allowed - len(self._whole(Background(passages="?"), question, "?").tokens) - _JOIN_TOKENS
        if room < self.window // _MOST_PARTS_IN_A_WINDOW:
            return [whole]  # It will be trimmed instead.
        self.check_context(passages)
        parts, used = [""], 0
        for passage in passages:
            starts, at = self.token_starts(passage), 0
            while at < len(starts):
                stop = self._fitting(passage, starts, at, room - used, may_cut=len(starts) > room)
                if stop == at and not used:  # An endless sentence is cut where it must be.
                    stop = at + room
                if stop > at:
                    piece = passage[starts[at] : starts[stop] if stop < len(starts) else None]
                    parts[-1] += f"\n\n{piece}" if used else piece
                    used, at = used + stop - at + _JOIN_TOKENS, stop
                if at < len(starts):
                    parts, used = [*parts, ""], 0
        return parts

    def _fitting(self, passage: str, starts: list[int], at: int, free: int, *, may_cut: bool) -> int:
        """Find the token up to which a passage fits in `free` tokens: its end, or else the end of a sentence."""
        if len(starts) - at <= free:
            return len(starts)
        if not may_cut or free <= 0:
            return at
        first, last = starts[max(at, at + free - _LONGEST_SENTENCE)], at + free
        ending = passage[first : starts[min(last + _JOIN_TOKENS, len(starts) - 1)]]
        stops = [bisect_left(starts, first + end) for _, end in sentence_spans(ending)[:-1]]
        return max((stop for stop in stops if stop <= last), default=at)

    def encode(
        self, question: str, answers: Sequence[str], background: Background | None = None
    ) -> list[Encoded]:
        """Encode each answer after the question. The context is tokenised and trimmed once, so the answers share it.

        It is trimmed separately for answers that take over half the window, so that the others keep more of it.
        """
        background = background or Background()
        endings = {answer: self._ending(answer) for answer in answers}
        encoded: dict[str, Encoded] = {}
        for is_long in (False, True):
            group = [each for each, own in endings.items() if (2 * len(own.tokens) > self.window) == is_long]
            if not group:
                continue
            longest = max(group, key=lambda answer: len(endings[answer].tokens))
            fitted = self._fitted(background, question, longest)
            if fitted.endings == (endings[longest],):
                encoded |= {answer: Encoded(fitted.opening, (endings[answer],)) for answer in group}
            else:  # This tokenizer merges across the line break.
                encoded |= {answer: self._fitted(background, question, answer) for answer in group}
        return [encoded[answer] for answer in answers]

    def encode_sentences(
        self, question: str, answers: Sequence[Sequence[str]], background: Background
    ) -> list[list[Encoded]]:
        """Encode each answer with one sentence on each line, so that no sentence can change an earlier one's tokens.

        A sentence for which the window has no more room begins a new text, straight after the question.
        """
        usual = self._fitted(background, question, "?").opening

        def begun(sentence: str) -> Encoded:
            text = Encoded(usual, (self._ending(sentence),))
            return text if len(text.tokens) <= self.window else self._fitted(background, question, sentence)

        def texts(sentences: Sequence[str]) -> Iterator[Encoded]:
            lines, place = list(map(self._line, sentences)), 0
            while place < len(lines):
                first, stop = begun(sentences[place]), place + 1
                room = self.window - len(first.tokens)
                while stop < len(lines) and (room := room - len(lines[stop].tokens)) >= 0:
                    stop += 1
                yield Encoded(first.opening, (*first.endings, *lines[place + 1 : stop]))
                place = stop

        return [list(texts(sentences)) for sentences in answers]

    def _line(self, sentence: str) -> Ending:
        encoding = self._tokenizer.encode(sentence, add_special_tokens=False)
        # A tokenizer may drop every character of it.
        ids, ends = encoding.ids or [self._newline], [end for _, end in encoding.offsets] or [1]
        return Ending((*ids, self._newline), ends)

    def _fitted(self, background: Background, question: str, answer: str) -> Encoded:
        starts = cache(self.token_starts)
        whole, background = background, self._shortened(background)
        kept, dropped = background, 0
        while True:
            encoded = self._whole(kept, question, answer, truncated=kept.is_trimmed or background != whole)
            if (excess := len(encoded.tokens) - self.window) <= 0:
                return encoded
            if not kept.text:
                raise InputError(
                    f"the question and answer take {len(encoded.tokens):,} tokens, "
                    f"and the model reads at most {self.window:,}"
                )
            dropped += excess
            kept = background.without(dropped, starts)

    def _shortened(self, background: Background) -> Background:
        """Cut off the text that could never fit the window, which saves tokenising it."""
        most = self.window + _TEMPLATE_TOKENS
        system, passages = (
            text[: self._filling(text, most)] for text in (background.system, background.passages)
        )
        history, later = (
            text[-(self._filling(text, most, from_the_end=True) or 0) :]
            for text in (background.history, background.later)
        )
        return replace(background, system=system, history=history, passages=passages, later=later)

    def _ending(self, answer: str) -> Ending:
        return self._whole(Background(), "?", answer).endings[0]

    def _whole(
        self, background: Background, question: str, answer: str, *, truncated: bool = False
    ) -> Encoded:
        before, asked = background.before, f"{question}\n{background.later}" if background.later else question
        text = before + TEMPLATE.format(question=asked, candidate=answer)
        encoding = self._tokenizer.encode(text)
        ends = [end for _, end in encoding.offsets]
        while not ends[-1]:  # An added EOS has no offsets.
            ends.pop()
        ids = encoding.ids
        question_start, answer_start = len(before) + _BEFORE_QUESTION, len(text) - len(answer)
        cut = bisect_left(ends, answer_start - _BEFORE_ANSWER + 1)
        return Encoded(
            Opening(
                tuple(ids[:cut]),
                _covering(ends, question_start, question_start + len(question)),
                truncated,
                ends,
                before,
            ),
            (Ending((*ids[cut : len(ends)], self._newline), [end - answer_start for end in ends[cut:]]),),
        )
