"""What the adapters of all the frameworks share."""

from dataclasses import dataclass, replace
from typing import Any

from grm_rerank import InputError, Pick, Reranker
from grm_rerank.adapting import Draft, Outcome, Policy, Terms, Unsupported, reply, summary


@dataclass(frozen=True)
class Gate:
    """A reranker with a gate's policy. To it, no context is an empty one, which backs nothing."""

    reranker: Reranker
    policy: Policy
    include_rejected: bool = False

    @classmethod
    def of(
        cls,
        reranker: Reranker,
        threshold: float | None,
        unsupported: Unsupported,
        *,
        include_rejected: bool = False,
        fallback: str,
        retries: int,
        thinking: bool | None,
        second_opinion: Any,
    ) -> "Gate":
        policy = Policy(
            Terms("single", threshold, second_opinion=second_opinion),
            1,
            False,
            unsupported,
            retries,
            fallback,
            thinking,
            chooses_calls=False,
        )
        return cls(reranker, policy, include_rejected)

    def outcome(self, question: Any, draft: Draft, context: Any, *, is_structured: bool = False) -> Outcome:
        """Of a reply that is whole, and cannot be written again."""
        policy = self.policy.for_structured if is_structured else replace(self.policy, retries=0)
        return reply(self.reranker, policy, question, lambda _: [draft], context=context or [])

    def streaming(self, context: Any) -> dict[str, Any]:
        """The options of `gate_stream`."""
        options = {
            name: getattr(self.policy, name) for name in ("unsupported", "retries", "fallback", "thinking")
        }
        terms = {name: getattr(self.policy.terms, name) for name in ("threshold", "second_opinion")}
        return options | terms | {"context": context or []}

    def metadata(self, pick: Pick | None) -> dict[str, Any]:
        return {} if pick is None else {"grm_rerank": summary(pick, include_rejected=self.include_rejected)}


def explained(pick: Pick) -> str:
    """A metric's reason. An answer that no gate has judged must not pass for one that claims nothing."""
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
