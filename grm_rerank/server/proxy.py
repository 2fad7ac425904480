"""A chat request -> one chat completion: the best of the upstream's samples, or the refusal."""

import asyncio
import json
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from starlette.exceptions import HTTPException

from grm_rerank.defaults import ServerSettings
from grm_rerank.errors import GeneratorError, InputError
from grm_rerank.gating import Unsupported, gated, in_a_chat, passed_text, summary
from grm_rerank.generators.completions import moved_on
from grm_rerank.generators.replies import Choice, Completion, Reply, merged
from grm_rerank.generators.rounds import next_round
from grm_rerank.pipeline.route import Terms
from grm_rerank.records import Passages, Pick, Prompt, message_has_more_than_text
from grm_rerank.server.scorer import Scorer, Task, Threshold
from grm_rerank.server.upstream import Upstream
from grm_rerank.text.turns import asks_nothing

# Not the answer, which the message holds, or its place among samples that the client never sees.
_LEFT_OUT = ("answer", "index", "label", "id")
# Any other field of a completion may quote a sample, as llama.cpp's `__verbose` does.
_TEXTLESS = {"id", "object", "created", "model", "system_fingerprint", "service_tier", "usage"}
# Signed reasoning, which a provider must get back unchanged with a call's result.
_SIGNED = ("reasoning_details", "thinking_blocks")


class RequestTerms(BaseModel):
    """How to judge this request. None of it goes to the upstream."""

    model_config = ConfigDict(extra="forbid")

    threshold: Threshold = None
    context: Passages = None
    task: Task = None
    unsupported: Unsupported | None = None


class ChatRequest(BaseModel):
    """Fields that are not named here go to the upstream as they are."""

    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]]
    n: PositiveInt | None = None
    seed: int | None = None
    temperature: float | None = None
    response_format: dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    grm_rerank: RequestTerms | None = Field(default=None, exclude=True)

    @property
    def is_structured(self) -> bool:
        return bool(self.response_format and self.response_format.get("type") != "text")


class Proxy:
    def __init__(self, upstream: Upstream, scorer: Scorer, settings: ServerSettings) -> None:
        self._upstream = upstream
        self._scorer = scorer
        self._settings = settings

    async def complete(self, request: ChatRequest) -> dict[str, Any]:
        asked = request.grm_rerank or RequestTerms()
        prompt = Prompt(question=request.messages, context=asked.context)
        n, forwarded = self._count(request), _forwarded(request)
        terms = Terms("samples", asked.threshold, task=asked.task, must_be_backed=True)
        unanswered = prompt.answered_by()
        terms = await self._scorer.terms(unanswered, terms, is_json=request.is_structured)
        is_gate = (await self._scorer.route(unanswered, terms)).is_gate

        is_idle = not is_gate and await asyncio.to_thread(_is_idle, prompt)
        if self._settings.stop_early and n > 1 and not is_idle:
            completion, terms = await self._in_rounds(forwarded, n, prompt, terms)
        else:
            completion = await self._upstream.sample(
                forwarded, 1 if is_idle else n, self._upstream.deadline()
            )
        unsupported = "refuse" if request.is_structured else asked.unsupported or self._settings.unsupported

        async def judged(choices: list[Choice]) -> Pick:
            pick = await self._scorer.pick(prompt.answered_by([choice.sample for choice in choices]), terms)
            pick = await asyncio.to_thread(gated, pick, unsupported)
            return pick if request.is_structured else in_a_chat(pick)

        first = completion.choices[0]  # It decides, so tools are called as often as without us.
        if first.message.calls_tools and is_gate:
            # The call goes on, and the text beside it only if it passes.
            pick = await judged([first]) if (first.message.content or "").strip() else None
            return _body(completion, _as_judged(first, pick), _TEXTLESS) | self._verdict(pick)
        if first.message.calls_tools or is_idle:
            return _body(completion, first) | self._verdict(None)

        answers = _answers(completion)
        pick = await judged(answers)
        if pick.index is None:
            body = _body(completion, self._refusal(request, answers, pick), _TEXTLESS)
        elif pick.threshold is None:
            body = _body(completion, answers[pick.index])
        else:
            body = _body(completion, _as_judged(answers[pick.index], pick), _TEXTLESS)
        return body | self._verdict(pick)

    def _verdict(self, pick: Pick | None) -> dict[str, Any]:
        if pick is None:
            return {"grm_rerank": None}
        verdict = summary(pick, include_rejected=self._settings.include_rejected)
        return {"grm_rerank": {name: verdict[name] for name in verdict if name not in _LEFT_OUT}}

    def _count(self, request: ChatRequest) -> int:
        # Many clients always send n=1, and mean only that they want one answer.
        n = request.n if request.n and request.n > 1 else self._settings.n
        if n > self._settings.max_n:
            raise InputError(f"n is {n}, and this server allows at most {self._settings.max_n}")
        return 1 if request.temperature == 0 else n  # Copies of one sample are no votes.

    async def _in_rounds(
        self, request: dict[str, Any], n: int, prompt: Prompt, terms: Terms
    ) -> tuple[Completion, Terms]:
        """The terms claim the stopping rule only if it was the rule that stopped, and not a lack of samples."""
        key = self._scorer.pipeline.stopping_key(terms)
        deadline, drawn = self._upstream.deadline(), next_round(prompt, [], n, key)
        completion = await self._upstream.sample(request, drawn, deadline)
        while not completion.choices[0].message.calls_tools:
            samples = [choice.sample for choice in _answers(completion)]
            wanted = await asyncio.to_thread(next_round, prompt, samples, n, key)
            if not wanted:
                return completion, replace(terms, stopped_short_of=n)
            if not (count := min(wanted, n - drawn)):
                break
            try:
                more = await self._upstream.sample(moved_on(request, drawn), count, deadline)
            except (GeneratorError, HTTPException):
                break
            completion, drawn = merged([completion, more]), drawn + count
        return completion, terms

    def _refusal(self, request: ChatRequest, answers: list[Choice], pick: Pick) -> Choice:
        """Where the upstream was the cause, say what it said."""
        theirs = [choice.message.refusal for choice in answers if choice.message.refusal]
        if theirs and pick.reason == "refusal":
            return Choice(message=Reply(refusal=theirs[0]), finish_reason="stop")
        text, endings = self._settings.refusal, {choice.sample.finish_reason for choice in answers}
        # A client that asked for JSON could not parse a refusal as content.
        message = Reply(refusal=text) if request.is_structured else Reply(content=text)
        none_finished = endings <= {"length", "content_filter", "refusal"}
        reason = "stop" if not none_finished else "length" if "length" in endings else "content_filter"
        return Choice(message=message, finish_reason=reason)


def _is_idle(prompt: Prompt) -> bool:
    last = prompt.messages[-1]
    return (
        last["role"] == "user" and not message_has_more_than_text(last) and asks_nothing(prompt.question_text)
    )


def _answers(completion: Completion) -> list[Choice]:
    return [choice for choice in completion.choices if not choice.message.calls_tools]


def _as_judged(choice: Choice, pick: Pick | None) -> Choice:
    """If anything is held back, a new choice: log-probabilities, token ids and annotations would give it away."""
    message, text = choice.message, passed_text(pick) if pick else None
    kept = {"tool_calls", "function_call", *(_SIGNED if message.calls_tools else ())}
    others = message.model_dump(exclude={"role", "content", "annotations", *kept})
    if (text or "") == (message.content or "") and not any(others.values()):
        return choice
    calls = message.model_dump(include=kept)
    return Choice(message=Reply(content=text, **calls), finish_reason=choice.finish_reason)


def _body(completion: Completion, choice: Choice, fields: set[str] | None = None) -> dict[str, Any]:
    rest = completion.model_dump(include=fields, exclude={"choices"})
    return rest | {"choices": [choice.model_dump() | {"index": 0}]}


def _forwarded(request: ChatRequest) -> dict[str, Any]:
    fields = request.model_dump(exclude={"n", "best_of", "stream", "stream_options"}, exclude_unset=True)
    try:
        json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise InputError("the request holds NaN or half an emoji, or is nested too deeply") from None
    return fields
