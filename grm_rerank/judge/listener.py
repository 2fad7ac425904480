"""The listener, which is fed an answer as it is written, and judges each sentence once that is complete."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import NamedTuple

from grm_rerank.backends.protocol import Steps
from grm_rerank.errors import InputError
from grm_rerank.judge.decide import applied_threshold, sentences_of
from grm_rerank.judge.opinions import Ask, SecondOpinion
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.route import Terms
from grm_rerank.judge.verdicts import verdicts_of
from grm_rerank.read.case import Case, prepare
from grm_rerank.read.plan import Growing
from grm_rerank.read.reading import Reading
from grm_rerank.read.units import Unit, units_of, whole_units
from grm_rerank.records.defaults import MAX_STREAMED_LINES, MAX_TEXT_CHARACTERS
from grm_rerank.records.picks import Pick, Sentence
from grm_rerank.records.queries import Prompt, Sample
from grm_rerank.text.traces import answer_span, is_all_trace, was_opened_by_template

# A text of more characters than this is not split again for each new one, which would take quadratic time.
_LOOKS_AT_A_TEXT = 512
_BLOCK_LINE = re.compile(r'\||[ \t]++["{}]|[ \t]*+<(?:t[rdh]|li)\b')


class Chunk(NamedTuple):
    """A piece of a streamed answer, with what its source says about it. A plain string will do for text alone."""

    text: str = ""
    finish_reason: str | None = None
    reasons_apart: bool = False  # The model's reasoning comes in a field of its own, and so not in the text.
    calls_tools: bool = False


class Listener:
    """Judges a streamed answer. `thinking` says if it begins inside a reasoning trace. While unknown, all is held."""

    calls_tools: bool
    has_ended: bool
    _finish_reason: str | None
    _lines: int
    _waiting: list[Unit]  # complete, but not yet judged

    def __init__(self, pipeline: Pipeline, prompt: Prompt, terms: Terms, thinking: bool | None) -> None:
        self.route = pipeline.route(prompt.answered_by(), terms)
        pipeline.reader.check(prompt, is_gate=self.route.direction.layout == "sentences")
        self.text = ""  # The sentences' offsets refer to this text.
        self._pipeline, self._prompt, self._thinking = pipeline, prompt, thinking
        self._recipe = self.route.direction.recipe
        self._unanswered = prepare(prompt.answered_by(["?"]), "single")
        self._is_void = bool(applied_threshold(self._unanswered, self.route)[1])
        self.opinion = SecondOpinion(terms, prompt)
        self._judged: list[Unit] = []  # the units of `text` that have been judged
        self._reading: Reading | None = None  # the reading of the judged units
        self._begin(kept="")

    @property
    def judges_sentences(self) -> bool:
        return self._recipe.layout == "sentences"

    def read_context(self) -> Steps[None]:
        if self.judges_sentences:
            yield from self._pipeline.reader.read_ahead(self._unanswered, self._recipe)

    def hear(self, chunk: str | Chunk) -> bool:
        """Take the next piece of the answer, and return whether there is now something to `judge`."""
        chunk = Chunk(chunk) if isinstance(chunk, str) else chunk
        if not isinstance(chunk, Chunk):
            raise InputError(f"an answer's pieces must be strings, not {type(chunk).__name__}")
        self._heard += chunk.text
        if len(self._kept) + len(self._heard) > MAX_TEXT_CHARACTERS:
            raise InputError(f"the answer is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
        self._lines += chunk.text.count("\n")
        if self._lines > MAX_STREAMED_LINES:
            raise InputError(f"the answer is over the limit of {MAX_STREAMED_LINES:,} lines")
        self._finish_reason = chunk.finish_reason or self._finish_reason
        self._thinking = False if chunk.reasons_apart else self._thinking
        self.calls_tools |= chunk.calls_tools
        # Skip the split in the middle of a table's row or a line of JSON. No unit there is complete before
        # the line is, and a block has to be split again from its start.
        is_in_a_block = _BLOCK_LINE.match(self._heard, self._heard.rfind("\n") + 1) and "\n" not in chunk.text
        if not is_in_a_block and len(self._heard) - self._looked_at > self._looked_at // _LOOKS_AT_A_TEXT:
            self._look()
        return bool(self._waiting)

    def end(self) -> None:
        self.has_ended = True
        self._look()

    def judge(self) -> Steps[list[Sentence]]:
        """Judge the sentences that have become complete since the last call."""
        new, self._waiting = self._waiting, []
        if not new or self._is_void:
            return []
        reader, direction = self._pipeline.reader, self.route.direction
        case, units = self._case([*self._judged, *new])
        plan = reader.plan(case, self._recipe, Growing(units, len(self._judged)))
        [reading] = yield from reader.score([plan], direction.vectors)
        self._reading = self._reading.followed_by(reading) if self._reading and self._judged else reading
        self._judged += new
        return sentences_of(verdicts_of(case, reading, direction), self.route, 0)

    def ask(self, sentences: Sequence[Sentence]) -> Ask | None:
        """Make the request for a second opinion on the sentences just judged, if one is wanted."""
        return self.opinion.ask(self.text, sentences, self.route.threshold)

    def stop_at(self, end: int) -> None:
        """Forget the text after `end`. What is heard next continues from there, and may have a trace of its own."""
        self._forget_after(end)
        self._thinking = was_opened_by_template(self._heard) or self._thinking
        self._begin(kept=self.text[:end] if self._judged else "")

    def pick(self) -> Steps[Pick]:
        """Give the pick that `check` would give. Call it once every sentence has been judged."""
        sample = Sample(self.text, self._finish_reason)
        if not (self._reading and self._judged) or sample.filtered:
            terms = replace(self.route.terms, task=self.route.task)
            return (yield from self._pipeline.picking(self._prompt.answered_by([sample]), terms))
        verdicts = verdicts_of(self._case(self._judged)[0], self._reading, self.route.direction)
        return self.opinion.revised(self._pipeline.decide(verdicts, self.route))

    def _forget_after(self, end: int) -> None:
        self._judged = [each for each in self._judged if each.end <= end]
        self._reading = self._reading and self._reading.first(len(self._judged))

    def _begin(self, kept: str) -> None:
        self.text, self._kept, self._heard, self._looked_at = kept, kept, "", 0
        self.has_ended, self._finish_reason, self._waiting = False, None, []
        self.calls_tools, self._trace_end, self._lines = False, 0, 0
        self._said = {
            kept[slice(*each.whole)] for each in self._judged if not each.block or each.block.table is None
        }

    def _look(self) -> None:
        """Find the sentences that are whole, and not yet judged."""
        self._looked_at, self._waiting = len(self._heard), []
        cut_off = self._finish_reason == "length"
        is_unanswered = self.has_ended and is_all_trace(self._heard, thinking=self._thinking, cut_off=cut_off)
        span = None if is_unanswered else answer_span(self._heard, self._thinking, is_whole=self.has_ended)
        if span is None:
            self.text = self.text if self._judged else ""
            return
        if span[0] != self._trace_end:  # What seemed to be the answer was a trace.
            self._forget_after(len(self._kept))
            self._trace_end = span[0]
        self.text, units = self._going_on(*span) if self._kept else self._from_the_start(*span)
        done = self._judged[-1].end if self._judged else 0
        self._waiting = [unit for unit in units if unit.end > done]

    def _from_the_start(self, start: int, end: int) -> tuple[str, list[Unit]]:
        """Give the text that was heard, and the units of the answer that lies from `start` to `end` in it."""
        start = self._last_line_start() or start
        return self._heard, [unit.moved(start) for unit in self._split(self._heard[start:end])]

    def _going_on(self, start: int, end: int) -> tuple[str, list[Unit]]:
        """Give the text and the new units after a retry, without any trace or opening sentences that are repeats."""
        answer = self._heard[start:end]
        new = list(dropwhile(lambda unit: answer[slice(*unit.whole)] in self._said, self._split(answer)))
        skipped = new[0].whole[0] if new else len(answer)
        # A table or a block of code cannot begin in the middle of a line.
        kept = f"{self._kept}\n\n" if new and new[0].block and not self._kept.endswith("\n\n") else self._kept
        return kept + answer[skipped:], [unit.moved(len(kept) - skipped) for unit in new]

    def _split(self, answer: str) -> list[Unit]:
        if not self.judges_sentences:
            return []
        return units_of(answer, "sentences") if self.has_ended else whole_units(answer)

    def _last_line_start(self) -> int | None:
        """Find the last judged sentence that begins a line. No text before it can change where later sentences end."""
        starts = (each.start for each in reversed(self._judged) if not each.block)
        return next((start for start in starts if self._heard[start - 1 : start] == "\n"), None)

    def _case(self, units: Sequence[Unit]) -> tuple[Case, list[Unit]]:
        """Give the case for an answer made of these units, and the units with their offsets in that answer."""
        first, query = units[0].whole[0], self._prompt.answered_by([Sample(self.text, self._finish_reason)])
        case = replace(
            self._unanswered, query=query, texts=[self.text[first : units[-1].whole[1]]], offset=first
        )
        return case, [unit.moved(-first) for unit in units]


def sentence_listener(pipeline: Pipeline, prompt: Prompt, terms: Terms, thinking: bool) -> Listener:
    if not (listener := Listener(pipeline, prompt, terms, thinking)).judges_sentences:
        raise InputError("a stream is checked sentence by sentence, which needs a context; give context=")
    return listener
