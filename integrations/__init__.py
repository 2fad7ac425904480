"""Adapters to frameworks, each of which needs its pip extra. This module holds what they share."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from dataclasses import replace
from os import PathLike
from typing import Any, TypeAlias

from grm_rerank import InputError, Pick, Query, Reranker
from grm_rerank.adapting import (
    Draft,
    Judgement,
    Outcome,
    Policy,
    Terms,
    reading_ahead,
    reply,
    summary,
    watcher,
)

OnVerdict: TypeAlias = Callable[[Pick], object] | None
LogPath: TypeAlias = str | PathLike[str] | None


class Gate:
    """A reranker with a gate's policy. It treats a missing context as an empty one, which backs nothing."""

    def __init__(
        self,
        reranker: Reranker,
        threshold: float | None,
        second_opinion: Any,
        *,
        log: LogPath,
        on_verdict: OnVerdict,
        include_rejected: bool = False,
        **options: Any,
    ) -> None:
        """`options` are passed to `Policy`."""
        self.reranker, self._options, self._include_rejected = reranker, options, include_rejected
        self.policy = Policy(
            Terms("single", threshold, second_opinion=second_opinion),
            chooses_calls=False,
            reads_ahead=False,
            **options,
        )
        self.watcher = watcher(reranker, log, on_verdict)
        self.only_flags = self.policy.unsupported == "flag"

    def reading_ahead(self, question: Any, context: Any) -> Any:
        return reading_ahead(self.reranker, question, context=context or [])

    def watch(self, question: Any, draft: Draft, context: Any) -> None:
        """Judge in the background a reply that has already been passed on unchanged."""
        self.watcher.watch(self.policy, question, draft, context=context or [])

    def outcome(self, question: Any, draft: Draft, context: Any, *, is_structured: bool = False) -> Outcome:
        """Judge a complete reply that cannot be retried, and record the verdict."""
        policy = self.policy.for_structured if is_structured else replace(self.policy, retries=0)
        outcome = reply(self.reranker, policy, question, lambda _: [draft], context=context or [])
        if outcome.pick is not None:
            self.watcher.record(Judgement(outcome.judgements[-1].query, outcome.pick))
        return outcome

    def cleared(self, question: Any, write: Any, context: Any) -> Generator[str | Pick, None, None]:
        """Yield the text of a stream that may be shown, and then its verdict."""
        with closing(self.reranker.gate_stream(question, write, **self._streaming(context))) as stream:
            yield from stream
        yield self._recorded(question, context, stream.pick)

    async def acleared(self, question: Any, write: Any, context: Any) -> AsyncGenerator[str | Pick]:
        async with aclosing(
            self.reranker.agate_stream(question, write, **self._streaming(context))
        ) as stream:
            async for text in stream:
                yield text
        yield self._recorded(question, context, stream.pick)

    def metadata(self, pick: Pick | None) -> dict[str, Any]:
        return {} if pick is None else {"grm_rerank": summary(pick, include_rejected=self._include_rejected)}

    def _streaming(self, context: Any) -> dict[str, Any]:
        terms = {name: getattr(self.policy.terms, name) for name in ("threshold", "second_opinion")}
        return self._options | terms | {"context": context or []}

    def _recorded(self, question: Any, context: Any, pick: Pick | None) -> Pick:
        assert pick is not None  # A stream that has ended has one.
        self.watcher.record(Judgement(Query(question=question, context=context or [], candidates=[""]), pick))
        return pick


def explained(pick: Pick) -> str:
    """Give a metric's reason. Fail if no gate judged the claims, or the answer would seem to claim nothing."""
    if pick.reason == "uncertified":
        raise InputError(f"the gate judged nothing: {pick.notice}")
    if pick.ranking and not pick.sentences:
        raise InputError(
            "this direction judges whole answers; a share of claims needs a gate with the default method"
        )
    if unbacked := [
        each.label + each.text for each in pick.sentences if each.kind == "claim" and not each.supported
    ]:
        return "\n".join(["The passages do not back:", *unbacked])
    return "It claims nothing." if pick.supported_share is None else "The passages back every claim."
