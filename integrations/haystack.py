"""Haystack: a component that picks among a generator's replies, or falls back."""

import os
from dataclasses import replace
from typing import Any

from grm_rerank import InputError, Reranker
from grm_rerank.adapting import (
    FALLBACK,
    GATE_THRESHOLD,
    Draft,
    KeyName,
    Outcome,
    Policy,
    Terms,
    Unsupported,
    Watcher,
    as_json,
    calls_of,
    check_options,
    checks_contexts,
    is_for_the_provider,
    needs_extra,
    reply,
    summary,
    watcher,
    with_addresses,
)

with needs_extra("haystack"):
    from haystack import Document, component, default_from_dict, default_to_dict
    from haystack.dataclasses import ChatMessage

__all__ = ["AnswerGate"]

_HARMLESS = ("model", "finish_reason", "usage")


@component
class AnswerGate:
    """Passes on the best of `replies`, or `fallback`, with the pick in its `meta["grm_rerank"]`.

    It takes names and paths, as `Reranker.from_pretrained` does, so that a pipeline can be saved.
    Without a `task` or a `direction`, the task is "grounded". With `unsupported="flag"` the replies go on as
    they are, and `watcher` judges them afterwards. `log` is a file of the verdicts, for `grm-rerank review`.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        task: str | None = None,
        direction: str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        key: KeyName | None = None,
        fallback: str = FALLBACK,
        device: str = "auto",
        dtype: str = "auto",
        unsupported: Unsupported = "refuse",
        include_rejected: bool = False,
        second_opinion: Any = None,
        log: str | os.PathLike[str] | None = None,
    ) -> None:
        check_options(threshold=threshold, key=key, unsupported=unsupported)
        self._loading: dict[str, Any] = {
            "model": model,
            "task": task or (None if direction else "grounded"),
            "direction": None if direction is None else os.fspath(direction),
            "device": device,
            "dtype": dtype,
        }
        self._threshold = threshold
        self._key = key
        self._fallback = fallback
        self._unsupported = unsupported
        self._include_rejected = include_rejected
        if not (second_opinion is None or hasattr(second_opinion, "run")):
            raise InputError(
                "second_opinion must be a Haystack chat generator, so that a pipeline can be saved"
            )
        self._second_opinion = second_opinion
        self._log = None if log is None else os.fspath(log)
        self._reranker: Reranker | None = None
        self.watcher: Watcher | None = None

    def warm_up(self) -> None:
        self._reranker = self._reranker or Reranker.from_pretrained(**self._loading)
        self.watcher = self.watcher or watcher(self._reranker, self._log)
        if hasattr(self._second_opinion, "warm_up"):
            self._second_opinion.warm_up()

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(
            self,
            **self._loading,
            threshold=self._threshold,
            key=self._key,
            fallback=self._fallback,
            unsupported=self._unsupported,
            include_rejected=self._include_rejected,
            second_opinion=self._second_opinion,
            log=self._log,
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "AnswerGate":
        return default_from_dict(cls, data)

    @component.output_types(replies=list[ChatMessage])
    def run(
        self, query: str, replies: list[ChatMessage], documents: list[Document] | None = None
    ) -> dict[str, list[ChatMessage]]:
        self.warm_up()
        assert self._reranker is not None and self.watcher is not None
        drafts = list(map(_as_draft, replies)) or [Draft()]
        policy, passages = self._asked(self._reranker, len(drafts), documents)
        if self._unsupported == "flag":
            for draft in drafts:
                self.watcher.watch(policy, query, draft, context=passages)
            return {"replies": replies}
        outcome = reply(self._reranker, policy, query, lambda _: drafts, context=passages)
        for judgement in outcome.judgements:
            self.watcher.record(judgement)
        best = (
            ChatMessage.from_assistant(outcome.text)
            if outcome.source is None
            else _saying(replies[outcome.source], outcome)
        )
        if outcome.pick is not None:
            verdict = summary(outcome.pick, include_rejected=self._include_rejected)
            best = replace(best, _meta=best.meta | {"grm_rerank": verdict})
        return {"replies": [best]}

    def _asked(
        self, reranker: Reranker, count: int, documents: list[Document] | None
    ) -> tuple[Policy, list[str] | None]:
        direction = reranker.direction
        # Without documents, a direction that does not check contexts only chooses among the replies.
        is_backed = documents is not None or checks_contexts(direction) or reranker.task == "auto"
        passages = (
            [with_addresses(each.content or "", each.meta) for each in documents or []] if is_backed else None
        )
        has_none = self._threshold is None and direction.own_threshold is None
        terms = Terms(
            "samples",
            GATE_THRESHOLD if has_none else self._threshold,
            self._key,
            must_be_backed=True,
            second_opinion=self._second_opinion and self._opinion,
        )
        policy = Policy(
            terms,
            count,
            unsupported=self._unsupported,
            retries=0,
            fallback=self._fallback,
            chooses_calls=False,
            reads_ahead=False,
        )
        return policy, passages

    def _opinion(self, messages: list[dict[str, Any]], _: int) -> list[str]:
        asked = [ChatMessage.from_user(each["content"]) for each in messages]
        return [each.text or "" for each in self._second_opinion.run(messages=asked)["replies"]]


def _as_draft(message: ChatMessage) -> Draft:
    calls = calls_of([{"name": each.tool_name, "arguments": each.arguments} for each in message.tool_calls])
    return Draft("".join(message.texts), message.meta.get("finish_reason"), as_json(calls) if calls else None)


def _saying(message: ChatMessage, outcome: Outcome) -> ChatMessage:
    """Give the message with only what passed. A call keeps the reasoning and signatures that its provider needs."""
    calls, reasoning = (message.tool_calls, message.reasoning) if outcome.keeps_calls else (None, None)
    is_whole = outcome.text == "".join(message.texts) and reasoning == message.reasoning
    if is_whole and not message.meta.get("annotations"):
        return message
    meta = {  # The other fields may reveal what is held back.
        name: value
        for name, value in message.meta.items()
        if name in _HARMLESS or (calls and is_for_the_provider(name))
    }
    return ChatMessage.from_assistant(outcome.text or None, meta, message.name, calls, reasoning=reasoning)
