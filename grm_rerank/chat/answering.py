"""`answer`: the policy, with a generator for its drafts."""

from dataclasses import replace

from grm_rerank.backends.protocol import Steps
from grm_rerank.chat.plans import Draft, Draw, carried_out
from grm_rerank.chat.policy import Exchange, Policy
from grm_rerank.generators.base import Generator, conversation, draw
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt


def answering(pipeline: Pipeline, prompt: Prompt, generator: Generator, policy: Policy) -> Steps[Pick]:
    def drafts(asked: Draw) -> list[Draft]:
        # A seeded generator would give its first samples again in every round.
        moved_on = getattr(generator, "moved_on", None)
        writer = moved_on(asked.drawn) if asked.drawn and moved_on else generator
        messages = conversation(prompt) + (asked.correction.messages if asked.correction else [])
        [samples] = draw(writer, [messages], asked.wanted, None if asked.correction else prompt.tools)
        return [Draft(each.text, each.finish_reason) for each in samples]

    # Its samples hold their calls as text, which the caller's own terms judge. Copies of one sample are no votes.
    policy = replace(policy, chooses_calls=False, n=1 if getattr(generator, "is_greedy", False) else policy.n)
    outcome = yield from carried_out(Exchange(pipeline, prompt, policy).reply(), pipeline, drafts)
    assert outcome.pick is not None  # Only a draft with calls can go unjudged.
    return outcome.pick
