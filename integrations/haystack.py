"""Haystack: a component that picks among a generator's replies, or falls back."""

import os
from dataclasses import replace
from typing import Any

from grm_rerank.integrations._shared import FALLBACK

from grm_rerank import Direction, Reranker, Sample
from grm_rerank.errors import needs_extra
from grm_rerank.gating import Unsupported, checked_unsupported, gated, passed_text, require_threshold, summary
from grm_rerank.pipeline.route import Terms
from grm_rerank.text.keys import KeyName

with needs_extra("haystack"):
    from haystack import Document, component, default_from_dict, default_to_dict
    from haystack.dataclasses import ChatMessage

__all__ = ["AnswerGate"]

_HARMLESS = ("model", "finish_reason", "usage")


@component
class AnswerGate:
    """Passes on the best of `replies`, or `fallback`, with the pick in its `meta["grm_rerank"]`.

    It takes names and paths, as `Reranker.from_pretrained` does, so that a pipeline can be saved.
    Without a `task` or a `direction`, the task is "grounded".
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
    ) -> None:
        if Terms(threshold=threshold, key=key).threshold is None:
            require_threshold(None if direction is None else Direction.load(direction), ("single", "samples"))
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
        self._unsupported = checked_unsupported(unsupported)
        self._include_rejected = include_rejected
        self._reranker: Reranker | None = None

    def warm_up(self) -> None:
        self._reranker = self._reranker or Reranker.from_pretrained(**self._loading)

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(
            self,
            **self._loading,
            threshold=self._threshold,
            key=self._key,
            fallback=self._fallback,
            unsupported=self._unsupported,
            include_rejected=self._include_rejected,
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "AnswerGate":
        return default_from_dict(cls, data)

    @component.output_types(replies=list[ChatMessage])
    def run(
        self, query: str, replies: list[ChatMessage], documents: list[Document] | None = None
    ) -> dict[str, list[ChatMessage]]:
        if replies and replies[0].tool_calls:
            return {"replies": replies[:1]}
        self.warm_up()
        assert self._reranker is not None
        samples = [Sample(reply.text or "", reply.meta.get("finish_reason")) for reply in replies]
        samples = samples or [Sample("")]
        passages = [document.content or "" for document in documents or []]
        terms: dict[str, Any] = {"context": passages, "threshold": self._threshold, "key": self._key}
        # Shared out among the replies as options, the confidence would always pass the least bad.
        if self._reranker.direction.kind == "options":
            pick = self._reranker.answer(query, lambda *_: samples, n=len(samples), **terms)
        else:
            pick = self._reranker.pick(query, samples, **terms)
        pick = gated(pick, self._unsupported)
        best, passed = replies[pick.index or 0] if pick else None, passed_text(pick)
        if best is None:
            best = ChatMessage.from_assistant(self._fallback)
        elif passed != best.text or best.reasoning:  # The rest of `meta` may spell out what is held back.
            meta = {name: value for name, value in best.meta.items() if name in _HARMLESS}
            best = ChatMessage.from_assistant(passed, meta=meta, name=best.name)
        return {
            "replies": [
                replace(
                    best,
                    _meta=best.meta | {"grm_rerank": summary(pick, include_rejected=self._include_rejected)},
                )
            ]
        }
