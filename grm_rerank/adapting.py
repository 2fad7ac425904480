"""The public names that a framework adapter needs besides `Reranker`. The built-in adapters use no others."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, TypeVar

from grm_rerank.backends.protocol import Steps, finish
from grm_rerank.chat.gating import (
    checked_retries,
    checked_unsupported,
    claimless_majority,
    gated,
    in_a_chat,
    passed_text,
    reply_text,
    summary,
    unvouched,
)
from grm_rerank.chat.guarding import Guard, OnFail, Step
from grm_rerank.chat.plans import Draft, Draw, Judgement, Plan, acarried_out, carried_out
from grm_rerank.chat.policy import Exchange, Outcome, Policy
from grm_rerank.chat.watching import Watcher
from grm_rerank.direction.direction import digest_of, model_of
from grm_rerank.errors import needs_extra
from grm_rerank.files.queries import row_query
from grm_rerank.judge.awaiting import Meanwhile, in_a_thread
from grm_rerank.judge.ranking import next_round
from grm_rerank.judge.route import Terms, checks_contexts
from grm_rerank.records.calls import as_json, calls_in, calls_of, is_for_the_provider
from grm_rerank.records.defaults import FALLBACK, GATE_THRESHOLD, RETRIES, Key, KeyName, Unsupported
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Context, Prompt, Question, Sample, Tools
from grm_rerank.records.tools import function_of
from grm_rerank.reranker import Reranker
from grm_rerank.text.citations import addresses_in
from grm_rerank.text.traces import final_answer, is_all_trace

__all__ = [
    "FALLBACK",
    "GATE_THRESHOLD",
    "RETRIES",
    "Draft",
    "Draw",
    "Guard",
    "Judgement",
    "Key",
    "KeyName",
    "OnFail",
    "Outcome",
    "Policy",
    "Step",
    "Terms",
    "Unsupported",
    "Watcher",
    "aguarded",
    "areply",
    "as_json",
    "calls_in",
    "calls_of",
    "check_options",
    "checks_contexts",
    "claimless_majority",
    "final_answer",
    "function_of",
    "gated",
    "guarded",
    "identity_of",
    "in_a_chat",
    "is_all_trace",
    "is_for_the_provider",
    "is_gated",
    "model_of",
    "needs_extra",
    "passed_text",
    "pick_call",
    "pick_sample",
    "reading_ahead",
    "reply",
    "reply_text",
    "row_query",
    "samples_wanted",
    "summary",
    "unvouched",
    "watcher",
    "with_addresses",
]

_Value = TypeVar("_Value")


def reply(
    reranker: Reranker,
    policy: Policy,
    question: Question,
    draw: Callable[[Draw], Sequence[Draft]],
    *,
    context: Context = None,
    tools: Tools = None,
) -> Outcome:
    """Ask `draw` for drafts, judge them under the policy, and decide what the user gets."""
    exchange = Exchange(reranker.pipeline, Prompt(question=question, context=context, tools=tools), policy)
    outcome = finish(carried_out(exchange.reply(), reranker.pipeline, draw))
    return replace(outcome, judgements=exchange.judgements)


async def areply(
    reranker: Reranker,
    policy: Policy,
    question: Question,
    draw: Callable[[Draw], Awaitable[Sequence[Draft]]],
    *,
    context: Context = None,
    tools: Tools = None,
) -> Outcome:
    """Do what `reply` does, but await `draw` and run the scorer in a thread."""
    exchange = Exchange(reranker.pipeline, Prompt(question=question, context=context, tools=tools), policy)
    return replace(await _in_threads(exchange.reply(), reranker, draw), judgements=exchange.judgements)


def guarded(
    reranker: Reranker,
    guard: Guard,
    messages: Question,
    draft: Draft,
    draw: Callable[[Draw], Sequence[Draft]],
    *,
    tools: Tools,
) -> Step:
    """Check a draft's tool calls, and decide whether they may run. `draw` gives the model's next try."""
    plan = guard.step(Prompt(question=messages, tools=tools), draft)
    return finish(carried_out(plan, reranker.pipeline, draw))


async def aguarded(
    reranker: Reranker,
    guard: Guard,
    messages: Question,
    draft: Draft,
    draw: Callable[[Draw], Awaitable[Sequence[Draft]]],
    *,
    tools: Tools,
) -> Step:
    """Do what `guarded` does, but await `draw` and run the scorer in a thread."""
    return await _in_threads(guard.step(Prompt(question=messages, tools=tools), draft), reranker, draw)


async def _in_threads(
    plan: Plan[_Value], reranker: Reranker, draw: Callable[[Draw], Awaitable[Sequence[Draft]]]
) -> _Value:
    picking = reranker.pipeline.picking
    return await acarried_out(
        plan, draw, lambda query, terms: in_a_thread(picking(query, terms)), in_a_thread
    )


def reading_ahead(
    reranker: Reranker, question: Question, *, context: Context = None, tools: Tools = None
) -> Meanwhile:
    """Read the context while your model writes. Call `wait()` within the `with` block, and then check the reply.

    With `tools` it prepares for `check_call`, and otherwise for `check`.
    """

    def steps() -> Steps[None]:
        prompt = Prompt(question=question, context=context, tools=tools)
        yield from reranker.pipeline.reading_ahead(prompt, Terms("single", checks_calls=bool(tools)))

    return Meanwhile(steps())


def watcher(
    reranker: Reranker,
    log: str | PathLike[str] | None = None,
    on_verdict: Callable[[Pick], object] | None = None,
) -> Watcher:
    """Make a watcher, which judges replies in the background for `unsupported="flag"`, and records any verdicts."""
    return Watcher(reranker.pipeline, log, on_verdict)


def with_addresses(passage: str, metadata: Mapping[str, Any]) -> str:
    """Add the addresses in a document's metadata to its text, so that an answer may link to them."""
    held = set(passage.split())
    return "\n".join([passage, *dict.fromkeys(each for each in addresses_in(metadata) if each not in held)])


def check_options(
    *,
    threshold: float | None = None,
    key: Key = None,
    task: str | None = None,
    unsupported: Unsupported = "refuse",
    retries: int = RETRIES,
) -> None:
    """Reject bad options now. Otherwise they would fail only at the first question, or on another machine."""
    Terms(None, threshold, key, task)
    checked_unsupported(unsupported)
    checked_retries(retries)


def samples_wanted(
    reranker: Reranker,
    question: Question,
    samples: Sequence[Sample],
    n: int,
    *,
    key: Key = None,
    tools: Tools = None,
) -> int:
    """Say how many more samples `answer(..., stop_early=True)` would draw after these, of at most `n` in all."""
    prompt = Prompt(question=question, tools=tools)
    return next_round(prompt, samples, n, reranker.pipeline.stopping_key(Terms(key=key)))


def pick_sample(
    reranker: Reranker,
    question: Question,
    samples: Sequence[Sample],
    *,
    context: Context = None,
    threshold: float | None = None,
    key: Key = None,
    stopped_short_of: int | None = None,
    n: int | None = None,
) -> Pick:
    """Pick as `answer` does, among samples already drawn. A `context` must back the winner, whatever the direction.

    If `samples_wanted` ended the drawing, give its `n` as `stopped_short_of`: a certificate may be for that rule.
    If some samples failed, give the `n` that you asked for.
    """
    terms = Terms("samples", threshold, key, stopped_short_of=stopped_short_of, n=n, must_be_backed=True)
    return reranker.pipeline.pick(Prompt(question=question, context=context).answered_by(samples), terms)


def pick_call(
    reranker: Reranker,
    question: Question,
    samples: Sequence[Sample],
    *,
    tools: Tools = None,
    threshold: float | None = None,
) -> Pick:
    """Choose among calls, and between calling and answering, even if the reranker's own task is for answers."""
    query = Prompt(question=question, tools=tools).answered_by(samples)
    return reranker.pipeline.pick(query, reranker.pipeline.terms_for_calls(threshold))


def is_gated(reranker: Reranker, question: Question) -> bool:
    """Whether each reply to this chat would pass or fail by itself."""
    return reranker.pipeline.route(Prompt(question=question).answered_by(), Terms("samples")).is_gate


def identity_of(reranker: Reranker) -> str:
    """Identify the gate that checks this reranker's answers against a context, for a framework's cache key."""
    pipeline = reranker.pipeline
    gate = pipeline.route(Prompt(question="?", context=[]).answered_by(), Terms("single")).direction
    return f"{digest_of(gate)[:12]} in {pipeline.reader.model.number_type}"
