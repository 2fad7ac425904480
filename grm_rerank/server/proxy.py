"""Turn a chat request into one answer in OpenAI's form, as the policy decides, or relay it and flag it later."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self, TypeVar

from starlette.exceptions import HTTPException

from grm_rerank.chat.gating import summary
from grm_rerank.chat.guarding import Guard
from grm_rerank.chat.plans import Draft, Draw, Plan, Rejection, acarried_out
from grm_rerank.chat.policy import Exchange, Outcome, Policy
from grm_rerank.chat.streams import AsyncStream, Correction, arelayed
from grm_rerank.chat.watching import MOST_WAITING
from grm_rerank.errors import GeneratorError, InputError
from grm_rerank.generators.openai import moved_on
from grm_rerank.generators.replies import Choice, Completion, Reply, completion_of, merged, part_of
from grm_rerank.judge.listener import Chunk
from grm_rerank.judge.route import Route, Terms
from grm_rerank.records.calls import is_for_the_provider
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.records.queries import Prompt, Sample, Tools
from grm_rerank.server.requests import ChatRequest, RequestTerms
from grm_rerank.server.scorer import Scorer
from grm_rerank.server.telemetry import Metrics
from grm_rerank.server.transcript import Streamed, Transcript
from grm_rerank.server.upstream import Upstream

logger = logging.getLogger(__name__)

_Value = TypeVar("_Value")

# The verdict omits the answer, which the message holds, and its place among samples that the client never sees.
_LEFT_OUT = ("answer", "index", "label", "id", "selected")
# Any other field of a completion may quote a sample, as llama.cpp's `__verbose` does.
_TEXTLESS = {"id", "object", "created", "model", "system_fingerprint", "service_tier", "usage"}


@dataclass
class Flagger:
    upstream: Upstream
    metrics: Metrics
    judge: Callable[[ChatRequest, Completion], Awaitable[None]]
    _waiting: set[asyncio.Task[None]] = field(default_factory=set)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))

    async def whole(self, request: ChatRequest) -> dict[str, Any]:
        body = await self.upstream.reply(request.as_given)
        self._later(request, lambda: completion_of(body))
        return body

    async def events(self, request: ChatRequest) -> AsyncGenerator[dict[str, Any]]:
        """Yield each of the upstream's events as it arrives, and judge the reply afterwards."""
        heard = []
        try:
            async with aclosing(self.upstream.events(request.as_given)) as events:
                async for event in events:
                    heard.append(event)
                    yield event
        finally:  # A client that leaves early has still seen part of the reply, so that part is judged.
            if heard:
                self._later(request, lambda: assembled(heard))

    async def close(self, seconds: float) -> None:
        """Judge what is left, as far as the time allows."""
        if self._waiting and (left := (await asyncio.wait(self._waiting, timeout=seconds))[1]):
            logger.warning("%d replies were still waiting for their verdicts", len(left))

    def _later(self, request: ChatRequest, completion: Callable[[], Completion]) -> None:
        if len(self._waiting) >= MOST_WAITING:
            self.metrics.unjudged.labels("dropped").inc()
        else:
            self._waiting.add(task := asyncio.create_task(self._judged(request, completion)))
            task.add_done_callback(self._waiting.discard)

    async def _judged(self, request: ChatRequest, completion: Callable[[], Completion]) -> None:
        try:
            async with self._turns:  # Only a few are judged at once, to leave threads free for requests.
                await self.judge(request, await asyncio.to_thread(completion))
        except Exception as error:  # noqa: BLE001 - the client already has its reply
            self.metrics.unjudged.labels("failed").inc()
            logger.error("A reply was not judged: it failed with %s", type(error).__name__)


def assembled(events: list[dict[str, Any]]) -> Completion:
    """The completion that a stream's events add up to."""
    choices: defaultdict[int, Streamed] = defaultdict(Streamed)
    for part in map(part_of, events):
        for choice in part.choices:
            choices[(choice.model_extra or {}).get("index") or 0].add(part, choice)
    if not choices:
        raise GeneratorError("the upstream's stream held no answer")
    usage = next((each["usage"] for each in reversed(events) if each.get("usage")), None)
    return Completion(
        **choices[min(choices)].head, choices=[each.choice for each in choices.values()], usage=usage
    )


class Cleared(NamedTuple):
    """Text to send now. The answer's body, which comes last, repeats it."""

    text: str
    head: dict[str, Any]


@dataclass(frozen=True)
class Proxy:
    upstream: Upstream
    scorer: Scorer
    settings: ServerSettings

    @cached_property
    def flagger(self) -> Flagger:
        return Flagger(self.upstream, self.scorer.metrics, self._watch)

    def only_flags(self, request: ChatRequest) -> bool:
        settings, asked = self.settings, request.grm_rerank and request.grm_rerank.unsupported
        if asked == "flag" != settings.unsupported and (
            settings.forbid_lower_threshold or settings.holds_calls
        ):
            raise InputError("this server does not let a request switch its gate off with unsupported='flag'")
        return (asked or settings.unsupported) == "flag"

    async def complete(self, request: ChatRequest) -> dict[str, Any]:
        if self.only_flags(request):
            return await self.flagger.whole(request)
        return await (await _Call.of(self, request)).whole()

    async def stream(self, request: ChatRequest) -> AsyncGenerator[Cleared | dict[str, Any]]:
        if self.only_flags(request):
            source = self._unheld(request)
        elif (call := await _Call.of(self, request)).can_stream:
            source = call.live()
        else:
            yield await call.whole()
            return
        async with aclosing(source) as parts:
            async for part in parts:
                yield part

    async def _unheld(self, request: ChatRequest) -> AsyncGenerator[Cleared | dict[str, Any]]:
        heard, asked = (
            [],
            request.model_copy(update={"stream": True, "stream_options": {"include_usage": True}}),
        )
        async with aclosing(self.flagger.events(asked)) as events:
            async for event in events:
                heard.append(event)
                if text := "".join(each.message.content or "" for each in part_of(event).choices):
                    yield Cleared(text, {name: each for name, each in event.items() if name in _TEXTLESS})
        yield assembled(heard).model_dump()

    async def _watch(self, request: ChatRequest, completion: Completion) -> None:
        call = await _Call.of(self, request.model_copy(update={"n": None}))
        for choice in completion.choices:
            await call.watch(choice)


@dataclass
class _Call:
    """One request. Its policy is the operator's, with what the request may choose for itself."""

    proxy: Proxy
    request: ChatRequest
    exchange: Exchange
    route: Route
    deadline: float  # for all of its samples, except that a retry gets a new one
    completions: list[Completion] = field(default_factory=list)

    @classmethod
    async def of(cls, proxy: Proxy, request: ChatRequest) -> Self:
        asked, scorer = request.grm_rerank or RequestTerms(), proxy.scorer
        chosen = asked.model_dump(
            include={"unsupported", "retries", "refusal", "thinking"}, exclude_none=True
        )
        settings = replace(proxy.settings, **chosen)
        prompt = await asyncio.to_thread(
            Prompt, question=request.messages, context=asked.context, tools=request.offered
        )
        blank = prompt.model_copy(update={"tools": None}).answered_by()
        terms = Terms("samples", asked.threshold, task=asked.task, must_be_backed=True)
        terms = replace(terms, min_relevance=asked.min_relevance, strict_citations=asked.strict_citations)
        if settings.second_opinion:
            terms = replace(terms, second_opinion=partial(_opinion, proxy.upstream, request))
        terms = await scorer.terms(blank, terms, is_json=request.is_structured)
        guard = Guard(
            terms.threshold,
            settings.on_fail,
            settings.retries,
            settings.guarded_tools or None,
            settings.skip_read_only,
        )
        policy = Policy(
            terms,
            _count(request, settings),
            settings.stop_early,
            settings.unsupported,
            settings.retries,
            settings.refusal,
            settings.thinking,
            guard=guard if settings.check_calls else None,
        )
        exchange = Exchange(
            scorer.pipeline, prompt, policy.for_structured if request.is_structured else policy
        )
        return cls(proxy, request, exchange, await scorer.route(blank, terms), proxy.upstream.deadline())

    @property
    def can_stream(self) -> bool:
        """Whether to stream. A stream has one sample, so with "drop" a request for several is answered whole."""
        policy = self.exchange.policy
        has_one = policy.n == 1 or (policy.unsupported != "drop" and (self.request.n or 1) == 1)
        is_by_sentence = self.route.direction.layout == "sentences" and not policy.terms.min_relevance
        return is_by_sentence and policy.unsupported != "refuse" and has_one

    async def whole(self) -> dict[str, Any]:
        outcome = await self._carried_out(self.exchange.reply())
        return self._body(merged(self.completions), outcome)

    async def watch(self, choice: Choice) -> None:
        draft = await asyncio.to_thread(lambda: _draft(choice.with_real_calls(self._tools)))
        await self._carried_out(self.exchange.watched(draft))

    async def live(self) -> AsyncGenerator[Cleared | dict[str, Any]]:
        transcript, sent, scorer = Transcript(self._tools), "", self.proxy.scorer

        def write(correction: Correction | None) -> AsyncGenerator[Chunk]:
            request = self._forwarded(correction)
            return transcript.chunks(request, self.proxy.upstream.stream(request))

        async with aclosing(AsyncStream[str](arelayed(self.exchange.relay, write, scorer.run))) as stream:
            async for text in stream:
                if not transcript.refuses:
                    sent += text
                    yield Cleared(
                        text, {name: each for name, each in transcript.head.items() if name in _TEXTLESS}
                    )
        completion = await asyncio.to_thread(transcript.completion, scorer.pipeline.reader.count_tokens)
        draft, pick = _draft(completion.choices[0]), stream.pick
        assert pick is not None  # A stream that has ended has one.
        self.completions.append(completion)
        outcome = await self._carried_out(self.exchange.after_a_stream(draft, sent, pick))
        body = self._body(merged(self.completions), outcome)
        if sent and not body["choices"][0]["message"]["content"]:  # It refused after sending text.
            body["choices"][0]["message"]["content"] = sent
        yield body

    async def _carried_out(self, plan: Plan[_Value]) -> _Value:
        value = await acarried_out(plan, self._draw, self.proxy.scorer.pick, self.proxy.scorer.run)
        judgements, self.exchange.judgements = self.exchange.judgements, []
        await self.proxy.scorer.record(*judgements)
        return value

    async def _draw(self, asked: Draw) -> list[Draft]:
        upstream, request = self.proxy.upstream, moved_on(self._forwarded(asked.correction), asked.drawn)
        try:
            completion = await upstream.sample(
                request, asked.wanted, upstream.deadline() if asked.correction else self.deadline
            )
        except (GeneratorError, HTTPException):
            if not self.completions:
                raise
            return []
        self.completions.append(completion)
        completion.choices = await asyncio.to_thread(
            list, (each.with_real_calls(self._tools) for each in completion.choices)
        )
        return await asyncio.to_thread(list, map(_draft, completion.choices))

    @property
    def _tools(self) -> Tools:
        """The tools that a reply's text may call. Text becomes a call only with a guard, and never if structured."""
        may_call = (
            self.exchange.policy.guard and (self.request.model_extra or {}).get("tool_choice") != "none"
        )
        return self.exchange.prompt.tools if may_call and not self.request.is_structured else None

    def _forwarded(self, correction: Correction | Rejection | None) -> dict[str, Any]:
        return self.request.forwarded | {
            "messages": self.request.messages + (correction.messages if correction else [])
        }

    def _body(self, completion: Completion, outcome: Outcome) -> dict[str, Any]:
        assert outcome.pick is not None  # This policy judges calls too, so there is always a pick.
        verdict = summary(
            outcome.pick,
            include_rejected=self.proxy.settings.include_rejected,
            shows_calls=outcome.keeps_calls,
        )
        return completion.model_dump(
            include=None if outcome.is_untouched else _TEXTLESS, exclude={"choices"}
        ) | {
            "choices": [self._choice(completion, outcome).model_dump() | {"index": 0}],
            "grm_rerank": {name: verdict[name] for name in verdict if name not in _LEFT_OUT},
        }

    def _choice(self, completion: Completion, outcome: Outcome) -> Choice:
        # A client that asked for JSON could not parse the fallback as content.
        if outcome.is_a_refusal or (outcome.source is None and self.request.is_structured):
            return Choice(message=Reply(refusal=outcome.text), finish_reason=outcome.finish_reason)
        if outcome.source is None:
            return Choice(message=Reply(content=outcome.text), finish_reason=outcome.finish_reason)
        source = completion.choices[outcome.source]
        return source if outcome.is_untouched else _saying(source, outcome)


async def _opinion(
    upstream: Upstream, request: ChatRequest, messages: list[dict[str, Any]], n: int
) -> list[Sample]:
    """Get a second opinion from the request's model, without the request's tools, format or limits."""
    model = {name: value for name, value in request.forwarded.items() if name == "model"}
    completion = await upstream.sample(model | {"messages": messages}, n, upstream.deadline())
    return [choice.said for choice in completion.choices]


def _count(request: ChatRequest, settings: ServerSettings) -> int:
    # Many clients always send n=1, and mean only that they want one answer.
    n = request.n if request.n and request.n > 1 else settings.n
    if n > settings.max_n:
        raise InputError(f"n is {n}, and this server allows at most {settings.max_n}")
    return 1 if request.temperature == 0 else n  # Identical samples are not independent votes.


def _draft(choice: Choice) -> Draft:
    message = choice.message
    if not message.calls_tools:
        return Draft(choice.said.text, choice.said.finish_reason, reasons_apart=message.reasons_apart)
    fields = message.model_dump(exclude_none=True)
    return Draft(
        message.content or "", choice.sample.finish_reason, choice.sample.text, message.reasons_apart, fields
    )


def _saying(choice: Choice, outcome: Outcome) -> Choice:
    """Give the choice with only what passed. It is rebuilt if needed, as log-probabilities would reveal the rest."""
    fields = choice.message.model_dump(exclude={"role", "content"})
    of_calls = [
        name for name in fields if name in ("tool_calls", "function_call") or is_for_the_provider(name)
    ]
    kept = {name: fields.pop(name) for name in of_calls if outcome.keeps_calls}
    if outcome.text == (choice.message.content or "") and not any(fields.values()):
        return choice
    has_lost_calls = choice.message.calls_tools and not outcome.keeps_calls
    finish_reason = "stop" if has_lost_calls else choice.finish_reason or "stop"
    return Choice(message=Reply(content=outcome.text or None, **kept), finish_reason=finish_reason)
