"""An answer as it is written -> the text that may be shown, with a wrong sentence dropped, ended at or rewritten."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from grm_rerank.backends.protocol import finish
from grm_rerank.chat.checking import AsyncChunks, Chunks, Run, averdicts, verdicts
from grm_rerank.chat.gating import gated, in_a_chat, reply_text
from grm_rerank.judge.feedback import complaint
from grm_rerank.judge.listener import Listener
from grm_rerank.judge.shown import indivisible, joined
from grm_rerank.records.defaults import Unsupported
from grm_rerank.records.picks import Pick, Sentence

# It ends in a task, since a small model answers a complaint by repeating it to the user.
_GO_ON = (
    "{feedback}\nLeave that out, unless you can put it right. "
    "What else do the passages say that answers my question? Go on with your answer in the same language, "
    "without repeating yourself or mentioning this message."
)


class Correction(NamedTuple):
    """What a model is told so that it goes on. `written` is its answer so far, and ends in the `sentence`."""

    written: str
    sentence: str
    feedback: str = ""  # on the sentence, as `Pick.feedback` has it

    @property
    def messages(self) -> list[dict[str, Any]]:
        """To add to a chat. Not every API lets a model go on with its own message."""
        return [{"role": "assistant", "content": self.written}, {"role": "user", "content": self._request}]

    def after(self, question: str) -> str:
        """For a chain that takes only a question."""
        return f"{question}\n\nYour answer so far: {json.dumps(self.written, ensure_ascii=False)}\n{self._request}"

    @property
    def _request(self) -> str:
        return _GO_ON.format(feedback=self.feedback or json.dumps(self.sentence, ensure_ascii=False))


# It starts the model: with None at first, and with a correction for each retry.
Write: TypeAlias = Callable[[Correction | None], Chunks]
AsyncWrite: TypeAlias = Callable[[Correction | None], AsyncChunks]


@dataclass
class Relay:
    """It decides, and its drivers below do the waiting. In a chat, a reply without a claim goes on as written."""

    listener: Listener
    unsupported: Unsupported
    retries: int
    fallback: str
    is_a_chat: bool
    sent: str = ""
    is_interrupted: bool = False
    correction: Correction | None = None
    _sentences: list[Sentence] = field(default_factory=list)

    def take(self, sentence: Sentence) -> None:
        """It may interrupt the model, and leave a correction to start it again with. A retry would lose a call."""
        while self._sentences and self._sentences[-1].end > sentence.start:
            self._sentences.pop()
        self._sentences.append(sentence)
        if sentence.supported or self.listener.calls_tools:
            return
        # No model could go on from the middle of a table, so its row is dropped.
        is_in_a_table = sentence.block and sentence.block.table is not None
        if self.unsupported == "stop":
            self.listener.stop_at(sentence.end)
            self.is_interrupted = True
        elif self.unsupported == "retry" and self.retries and not is_in_a_table:
            first, whole = (each.block or each for each in (self._sentences[0], sentence))
            written = self.listener.text[first.start : whole.end]
            self.correction = Correction(written, written[whole.start - first.start :], complaint([sentence]))
            self._sentences = [each for each in self._sentences if each.end <= whole.start]
            self.is_interrupted, self.retries = True, self.retries - 1
            self.listener.stop_at(whole.start)

    def tries(self) -> Iterator[Correction | None]:
        """What to start the model with each time."""
        yield None
        while correction := self.correction:
            self.correction, self.is_interrupted = None, False
            yield correction

    def cleared(self) -> str:
        """What may now be sent. A greeting waits for a claim, without which the fallback may take its place."""
        if self.unsupported == "refuse" or self.listener.has_ended or self.listener.calls_tools:
            return ""
        if (last := self._sentences[-1]).block and last.start != last.block.last:
            return ""
        sentences = indivisible(self._sentences)
        has_a_claim = any(each.supported and each.kind == "claim" for each in sentences)
        return self._unsent(joined(self.listener.text, sentences)) if has_a_claim else ""

    def ending(self, whole: Pick) -> tuple[Pick, str]:
        """The pick, and any text that is left to send."""
        pick = gated(whole, self.unsupported)
        pick = in_a_chat(pick) if self.is_a_chat else pick
        fallback = "" if self.listener.calls_tools else self.fallback
        return pick, self._unsent(reply_text(pick, self.unsupported, fallback).strip())

    def _unsent(self, text: str) -> str:
        """What has been sent cannot be taken back, though it turns out to have been a trace, or is filtered."""
        new = text.removeprefix(self.sent) if text.startswith(self.sent) else f"\n\n{text}" * bool(text)
        self.sent = text
        return new


def relayed(relay: Relay, write: Write) -> Generator[str | Pick, None, None]:
    for correction in relay.tries():
        with closing(verdicts(relay.listener, write(correction))) as sentences:
            for sentence in sentences:
                relay.take(sentence)
                if relay.is_interrupted:
                    break
                if text := relay.cleared():
                    yield text
    pick, text = relay.ending(finish(relay.listener.pick()))
    yield pick
    if text:
        yield text


async def arelayed(make: Callable[[], Relay], write: AsyncWrite, run: Run) -> AsyncGenerator[str | Pick]:
    relay = await asyncio.to_thread(make)  # It may have to find its direction.
    for correction in relay.tries():
        async with aclosing(averdicts(relay.listener, write(correction), run)) as sentences:
            async for sentence in sentences:
                await asyncio.to_thread(relay.take, sentence)
                if relay.is_interrupted:
                    break
                if text := await asyncio.to_thread(relay.cleared):
                    yield text
    pick, text = await asyncio.to_thread(relay.ending, await run(relay.listener.pick()))
    yield pick
    if text:
        yield text
