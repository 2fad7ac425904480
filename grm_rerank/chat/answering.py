"""Sample answers, pick one, and have the generator mend it if that is asked for."""

from dataclasses import replace

from grm_rerank.backends.protocol import Steps
from grm_rerank.chat.gating import Unsupported, can_be_mended, gated
from grm_rerank.chat.relay import Correction, Relay, relayed
from grm_rerank.generators.base import Generator, conversation, draw
from grm_rerank.judge.listener import Chunk, Listener
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.rounds import draw_until_sure
from grm_rerank.judge.route import Terms
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt


def answering(
    pipeline: Pipeline,
    prompt: Prompt,
    generator: Generator,
    n: int,
    terms: Terms,
    unsupported: Unsupported,
    retries: int,
) -> Steps[Pick]:
    if getattr(generator, "is_greedy", False):  # Copies of one sample are no votes.
        n = 1
    if terms.stopped_short_of:
        samples = yield from draw_until_sure(generator, prompt, n, pipeline.stopping_key(terms))
    else:
        [samples] = draw(generator, [conversation(prompt)], n, prompt.tools)
        yield
    pick = yield from pipeline.picking(prompt.answered_by(samples), terms)
    if not (unsupported == "retry" and retries and can_be_mended(pick)):
        return gated(pick, unsupported)

    def write(correction: Correction | None) -> list[Chunk]:
        sample = samples[pick.ranking[0].index]
        if correction:
            [[sample]] = draw(generator, [conversation(prompt) + correction.messages], 1)
        return [Chunk(sample.text, sample.finish_reason)]

    listener = Listener(pipeline, prompt, replace(terms, task=pick.task), thinking=None)
    for item in relayed(Relay(listener, "retry", retries, fallback="", is_a_chat=False), write):
        if isinstance(item, Pick):
            return item
        yield
    raise AssertionError("a relay ends with its pick")
