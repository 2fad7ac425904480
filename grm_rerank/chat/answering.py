"""`answer`: the policy, with a generator for its drafts."""

from dataclasses import replace

from grm_rerank.backends.protocol import Steps
from grm_rerank.chat.plans import Draft, Draw, carried_out
from grm_rerank.chat.policy import Exchange, Policy
from grm_rerank.generators.base import Generator, conversation, draw
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.records.calls import calls_in
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt
from grm_rerank.text.traces import final_answer


def answering(pipeline: Pipeline, prompt: Prompt, generator: Generator, policy: Policy) -> Steps[Pick]:
    def drafts(asked: Draw) -> list[Draft]:
        # A seeded generator would give its first samples again in every round.
        moved_on = getattr(generator, "moved_on", None)
        writer = moved_on(asked.drawn) if asked.drawn and moved_on else generator
        messages = conversation(prompt) + (asked.correction.messages if asked.correction else [])
        [samples] = draw(writer, [messages], asked.wanted, None if asked.correction else prompt.tools)
        return [
            Draft("", each.finish_reason, calls=each.text)
            if prompt.tools and calls_in(final_answer(each.text))
            else Draft(each.text, each.finish_reason)
            for each in samples
        ]

    if getattr(generator, "is_greedy", False):  # Copies of one sample are no votes.
        policy = replace(policy, n=1)
    outcome = yield from carried_out(Exchange(pipeline, prompt, policy).reply(), pipeline, drafts)
    assert outcome.pick is not None  # It chooses among calls, so something has been judged.
    return outcome.pick
