"""A chat request -> one answer: the best of the upstream's samples, or one that is gated as it is written."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from starlette.exceptions import HTTPException

from grm_rerank.chat.checking import AsyncStream
from grm_rerank.chat.gating import (
    can_be_mended,
    claimless_majority,
    gated,
    in_a_chat,
    passed_text,
    reply_text,
    summary,
)
from grm_rerank.chat.relay import AsyncWrite, Correction, Relay, arelayed
from grm_rerank.errors import GeneratorError, InputError
from grm_rerank.generators.completions import moved_on
from grm_rerank.generators.replies import Choice, Completion, Reply, merged
from grm_rerank.judge.listener import Chunk, Listener
from grm_rerank.judge.rounds import next_round
from grm_rerank.judge.route import Route, Terms
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt, Sample
from grm_rerank.server.chat_request import ChatRequest, RequestTerms
from grm_rerank.server.scorer import Scorer
from grm_rerank.server.streaming import SIGNED, Transcript
from grm_rerank.server.upstream import Upstream
from grm_rerank.text.traces import final_answer, is_all_trace

# Not the answer, which the message holds, or its place among samples that the client never sees.
_LEFT_OUT = ("answer", "index", "label", "id", "selected")
# Any other field of a completion may quote a sample, as llama.cpp's `__verbose` does.
_TEXTLESS = {"id", "object", "created", "model", "system_fingerprint", "service_tier", "usage"}


class Cleared(NamedTuple):
    """Text to send now. The answer's body, which comes last, has it again."""

    text: str
    head: dict[str, Any]


@dataclass(frozen=True)
class Proxy:
    upstream: Upstream
    scorer: Scorer
    settings: ServerSettings

    async def complete(self, request: ChatRequest) -> dict[str, Any]:
        return await (await _Exchange.of(self, request)).whole()

    async def stream(self, request: ChatRequest) -> AsyncGenerator[Cleared | dict[str, Any]]:
        exchange = await _Exchange.of(self, request)
        if not exchange.can_stream:
            yield await exchange.whole()
            return
        async with aclosing(exchange.live()) as parts:
            async for part in parts:
                yield part


@dataclass(frozen=True)
class _Exchange:
    """One request. `settings` are the operator's, with those that the request may choose for itself."""

    upstream: Upstream
    scorer: Scorer
    settings: ServerSettings
    request: ChatRequest
    prompt: Prompt
    route: Route

    @classmethod
    async def of(cls, proxy: Proxy, request: ChatRequest) -> Self:
        asked = request.grm_rerank or RequestTerms()
        chosen = asked.model_dump(
            include={"unsupported", "retries", "refusal", "thinking"}, exclude_none=True
        )
        chosen |= {"unsupported": "refuse"} if request.is_structured else {}
        settings = replace(proxy.settings, **chosen, n=_count(request, proxy.settings))
        prompt = Prompt(question=request.messages, context=asked.context)
        terms = Terms("samples", asked.threshold, task=asked.task, must_be_backed=True)
        terms = replace(terms, min_relevance=asked.min_relevance, strict_citations=asked.strict_citations)
        terms = await proxy.scorer.terms(prompt.answered_by(), terms, is_json=request.is_structured)
        route = await proxy.scorer.route(prompt.answered_by(), terms)
        return cls(proxy.upstream, proxy.scorer, settings, request, prompt, route)

    @property
    def can_stream(self) -> bool:
        """A stream has one sample. With "drop", that must not cost a request the best of several."""
        unsupported = self.settings.unsupported
        has_one = self.settings.n == 1 or (unsupported != "drop" and (self.request.n or 1) == 1)
        is_by_sentence = self.route.direction.layout == "sentences" and not self.route.terms.min_relevance
        return is_by_sentence and unsupported != "refuse" and has_one

    async def whole(self) -> dict[str, Any]:
        completion, terms = await self._sampled()
        answers = [choice for choice in completion.choices if not choice.message.calls_tools]
        if len(answers) < len(completion.choices) and (body := await self._best_call(completion)):
            return body
        pick = await self._judged(answers, terms)
        if claimless := [answers[index] for index in claimless_majority(pick)]:
            answers, pick = claimless, await self._judged(claimless, terms)
        if self.settings.unsupported == "retry" and self.settings.retries and can_be_mended(pick):
            return await self._mended(completion, answers[pick.ranking[0].index])
        pick = await self._gated(pick)
        if pick.index is None:
            return self._body(completion, self._refusal(answers, pick), pick)
        if pick.threshold is None:
            return self._body(completion, answers[pick.index], pick, fields=None)
        text = reply_text(pick, self.settings.unsupported, self.settings.refusal)
        return self._body(completion, _saying(answers[pick.index], text), pick)

    async def live(self) -> AsyncGenerator[Cleared | dict[str, Any]]:
        transcript, sent = Transcript(), ""

        def write(correction: Correction | None) -> AsyncGenerator[Chunk]:
            return transcript.chunks(self.upstream.stream(self._forwarded(correction)))

        async with aclosing(self._relayed(write)) as stream:
            async for text in stream:
                if not transcript.completion.choices[0].message.refusal:
                    sent += text
                    yield Cleared(text, transcript.completion.model_dump(include=_TEXTLESS))
        completion, pick = transcript.completion, self.scorer.counted(stream.pick)
        [choice] = completion.choices
        if choice.message.calls_tools and not (verdict := await self._calls_judged([choice])):
            choice, pick = Choice(message=Reply(), finish_reason="stop"), verdict
            sent = "\n\n".join(filter(None, [sent, self.settings.refusal]))
        message = choice.message.model_copy(update={"content": sent or None})
        if not message.calls_tools:
            message = Reply(content=message.content, refusal=message.refusal)
        yield self._body(
            completion, Choice(message=message, finish_reason=choice.finish_reason or "stop"), pick
        )

    async def _sampled(self) -> tuple[Completion, Terms]:
        """The terms claim the stopping rule only if it was the rule that stopped, and not a lack of samples."""
        request, n, terms, deadline = (
            self._forwarded(),
            self.settings.n,
            self.route.terms,
            self.upstream.deadline(),
        )
        prompt, key = self._offering, self.scorer.pipeline.stopping_key(terms)
        if not (self.settings.stop_early and n > 1):
            return await self.upstream.sample(request, n, deadline), terms
        drawn = next_round(prompt, [], n, key)
        completion = await self.upstream.sample(request, drawn, deadline)
        while wanted := await asyncio.to_thread(
            next_round, prompt, [each.sample for each in completion.choices], n, key
        ):
            if not (count := min(wanted, n - drawn)):
                return completion, terms
            try:
                more = await self.upstream.sample(moved_on(request, drawn), count, deadline)
            except (GeneratorError, HTTPException):
                return completion, terms
            completion, drawn = merged([completion, more]), drawn + count
        return completion, replace(terms, stopped_short_of=n)

    async def _best_call(self, completion: Completion) -> dict[str, Any] | None:
        """None if to answer is better than to call."""
        pick = await self._calls_judged(completion.choices)
        best = completion.choices[pick.ranking[0].index if pick.ranking else 0]
        if pick.ranking and not best.message.calls_tools:
            return None
        if not pick:
            return self._body(completion, self._refusal(completion.choices, pick), pick)
        if not self.route.is_gate and pick.threshold is None:
            return self._body(completion, best, pick, fields=None)
        if not self.route.is_gate:
            return self._body(completion, _saying(best, final_answer(self._said(best).text) or None), pick)
        if not (best.message.content or "").strip():
            return self._body(completion, _saying(best, None), pick)
        # The call goes on, and the text beside it only if it passes.
        beside = await self._gated(await self._judged([best], self.route.terms))
        return self._body(completion, _saying(best, passed_text(beside)), beside)

    async def _mended(self, completion: Completion, best: Choice) -> dict[str, Any]:
        tries = [completion]

        async def write(correction: Correction | None) -> AsyncGenerator[Chunk]:
            nonlocal best
            if correction:
                tries.append(
                    await self.upstream.sample(self._forwarded(correction), 1, self.upstream.deadline())
                )
                best = tries[-1].choices[0]
            yield Chunk(best.said.text, best.said.finish_reason, best.message.reasons_apart)

        stream = self._relayed(write)
        message = Reply(content="".join([text async for text in stream]))
        choice = Choice(message=message, finish_reason="length" if best.said.cut_off else "stop")
        return self._body(merged(tries), choice, self.scorer.counted(stream.pick))

    def _relayed(self, write: AsyncWrite) -> AsyncStream[str]:
        def relay() -> Relay:
            listener, settings = (
                Listener(self.scorer.pipeline, self.prompt, self.route.terms, self.settings.thinking),
                self.settings,
            )
            return Relay(listener, settings.unsupported, settings.retries, settings.refusal, is_a_chat=True)

        return AsyncStream(arelayed(relay, write, self.scorer.run))

    async def _judged(self, choices: list[Choice], terms: Terms) -> Pick:
        return await self.scorer.pick(self.prompt.answered_by(list(map(self._said, choices))), terms)

    def _said(self, choice: Choice) -> Sample:
        thinking, sample = self.settings.thinking and not choice.message.reasons_apart, choice.said
        return (
            Sample("", sample.finish_reason)
            if is_all_trace(sample.text, thinking=thinking, cut_off=False)
            else sample
        )

    async def _calls_judged(self, choices: list[Choice]) -> Pick:
        query = self._offering.answered_by([choice.sample for choice in choices])
        return await self.scorer.pick(query, self.scorer.pipeline.terms_for_calls(self.route.terms.threshold))

    async def _gated(self, pick: Pick) -> Pick:
        return in_a_chat(await asyncio.to_thread(gated, pick, self.settings.unsupported))

    @property
    def _offering(self) -> Prompt:
        return Prompt(question=self.prompt.question, context=self.prompt.context, tools=self.request.offered)

    def _forwarded(self, correction: Correction | None = None) -> dict[str, Any]:
        return self.request.forwarded | {
            "messages": self.request.messages + (correction.messages if correction else [])
        }

    def _refusal(self, answers: list[Choice], pick: Pick) -> Choice:
        """Where the upstream was the cause, say what it said."""
        theirs = [choice.message.refusal for choice in answers if choice.message.refusal]
        if theirs and pick.reason == "refusal":
            return Choice(message=Reply(refusal=theirs[0]), finish_reason="stop")
        text, endings = self.settings.refusal, {choice.sample.finish_reason for choice in answers}
        # A client that asked for JSON could not parse a refusal as content.
        message = Reply(refusal=text) if self.request.is_structured else Reply(content=text)
        none_finished = endings <= {"length", "content_filter", "refusal"}
        reason = "stop" if not none_finished else "length" if "length" in endings else "content_filter"
        return Choice(message=message, finish_reason=reason)

    def _body(
        self, completion: Completion, choice: Choice, pick: Pick, fields: set[str] | None = _TEXTLESS
    ) -> dict[str, Any]:
        verdict = summary(pick, include_rejected=self.settings.include_rejected)
        return completion.model_dump(include=fields, exclude={"choices"}) | {
            "choices": [choice.model_dump() | {"index": 0}],
            "grm_rerank": {name: verdict[name] for name in verdict if name not in _LEFT_OUT},
        }


def _count(request: ChatRequest, settings: ServerSettings) -> int:
    # Many clients always send n=1, and mean only that they want one answer.
    n = request.n if request.n and request.n > 1 else settings.n
    if n > settings.max_n:
        raise InputError(f"n is {n}, and this server allows at most {settings.max_n}")
    return 1 if request.temperature == 0 else n  # Copies of one sample are no votes.


def _saying(choice: Choice, text: str | None) -> Choice:
    """If anything is held back, a new choice: log-probabilities, token ids and annotations would give it away."""
    message = choice.message
    kept = {"tool_calls", "function_call", *(SIGNED if message.calls_tools else ())}
    others = message.model_dump(exclude={"role", "content", "annotations", *kept})
    if (text or "") == (message.content or "") and not any(others.values()):
        return choice
    calls = message.model_dump(include=kept)
    return Choice(message=Reply(content=text, **calls), finish_reason=choice.finish_reason)
