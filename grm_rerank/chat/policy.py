"""Decide what a reply becomes. `answer`, the proxy and every adapter decide here, and only convert the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from grm_rerank.backends.protocol import Steps
from grm_rerank.chat.gating import (
    can_be_mended,
    checked_retries,
    checked_unsupported,
    claimless_majority,
    gated,
    in_a_chat,
    passed_text,
    reply_text,
    unvouched,
)
from grm_rerank.chat.guarding import Guard, Step
from grm_rerank.chat.plans import Draft, Draw, Judge, Judgement, Plan, carried_out, judged
from grm_rerank.chat.streams import Relay
from grm_rerank.errors import InputError
from grm_rerank.generators.base import Generator, check_count, conversation, draw
from grm_rerank.judge.listener import Chunk, Listener
from grm_rerank.judge.opinions import SecondOpinion
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.ranking import declining, next_round
from grm_rerank.judge.route import Route, Terms, answer_query, has_passages
from grm_rerank.read.tools import is_ruled_out
from grm_rerank.records.defaults import FALLBACK, RETRIES, Unsupported
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt, Query, Sample
from grm_rerank.text.traces import final_answer, is_all_trace

_UNFINISHED = {"length", "content_filter", "refusal"}


@dataclass(frozen=True)
class Policy:
    """The caller's settings for drawing and gating replies. docs/reference/streams.md explains each."""

    terms: Terms
    n: int = 1
    stop_early: bool = False
    unsupported: Unsupported = "refuse"
    retries: int = RETRIES
    fallback: str = FALLBACK
    thinking: bool | None = None
    is_a_chat: bool = True  # In a chat, a reply that claims nothing goes on as it was written.
    # If false, the first reply's calls go on unjudged, unless most replies decline.
    chooses_calls: bool = True
    guard: Guard | None = None  # It checks the chosen calls.
    reads_ahead: bool = True  # Read the context while the drafts are being written.

    def __post_init__(self) -> None:
        check_count(self.n)
        checked_unsupported(self.unsupported)
        checked_retries(self.retries)

    @property
    def for_structured(self) -> "Policy":
        """This policy for a structured answer, which passes or fails whole, since a part of it would not parse."""
        return self if self.unsupported == "flag" else replace(self, unsupported="refuse")

    def relay(self, pipeline: Pipeline, prompt: Prompt) -> Relay:
        """Make the relay that gates an answer while it is being written."""
        if self.unsupported == "flag":
            raise InputError(
                'to "flag" a stream, show it as it comes, and give it to check_stream or a Watcher'
            )
        listener = Listener(pipeline, prompt, self.terms, self.thinking)
        return Relay(listener, self.unsupported, self.retries, self.fallback, self.is_a_chat)


@dataclass(frozen=True)
class Outcome:
    pick: Pick | None  # None if there was nothing to judge
    text: str  # to show
    source: int | None = None  # the index of the draft that the text comes from, or None for the fallback
    keeps_calls: bool = False
    is_untouched: bool = False  # Nothing is held back, so the source goes on with every field that it has.
    is_a_refusal: bool = False  # The API marked it as a refusal, so the text goes in the API's field for one.
    finish_reason: str = "stop"  # for the fallback: why no draft finished, if none did
    judgements: Sequence[Judgement] = ()  # for a `Watcher` to record


@dataclass
class Exchange:
    """One question under a policy. Drive its plans with `carried_out` or `acarried_out`."""

    pipeline: Pipeline
    prompt: Prompt
    policy: Policy
    judgements: list[Judgement] = field(default_factory=list)  # the deciding verdicts, for a log
    _drafts: list[Draft] = field(default_factory=list)
    _asked_for: int = 0

    def reply(self) -> Plan[Outcome]:
        """Draw the drafts, and choose the reply among them."""
        # Check the prompt before any sample is paid for. Without passages there is no gate to find yet.
        is_gate = has_passages(self.prompt) and self._route.direction.layout == "sentences"
        self.pipeline.reader.check(self.prompt, is_gate=is_gate)
        # With tools on offer, calls may be judged instead, and their check reads a different context.
        reads_ahead = is_gate and self.policy.reads_ahead and not self.prompt.tools
        ahead = self.pipeline.reading_ahead(self._plain, self.policy.terms) if reads_ahead else None
        terms = yield from self._drawn(set(), ahead)
        outcome = yield from self._chosen(terms)
        # Samples that say they do not know are not votes, so they must not end the search for an answer.
        if self.policy.stop_early and not self.pipeline.is_certified and (unsure := self._unsure(outcome)):
            before = len(self._drafts)
            terms = yield from self._drawn(unsure)
            if len(self._drafts) > before:
                outcome = yield from self._chosen(terms)
        return outcome

    def watched(self, draft: Draft) -> Plan[None]:
        """Judge a reply that has already been sent: its text, and its calls if there is a guard."""
        if draft.calls and self.policy.guard:
            step = yield from replace(self.policy.guard, on_fail="flag").step(self.prompt, draft)
            self.judgements += step.judgements
        if (said := self._said(draft)).text.strip():
            yield from self._judged(self._plain.answered_by([said]), self.policy.terms)

    def relay(self) -> Relay:
        return self.policy.relay(self.pipeline, self._plain)

    def after_a_stream(self, draft: Draft, sent: str, pick: Pick) -> Plan[Outcome]:
        """Give the outcome of a streamed reply, whose text the `relay` has already gated."""
        self._drafts, self.policy = [draft], replace(self.policy, n=1)
        if draft.text.strip() or not draft.calls:
            self.judgements.append(Judgement(self._plain.answered_by([draft.text]), pick))
        if draft.finish_reason == "refusal":
            return Outcome(pick, (yield from self._refusal(draft)), 0, is_a_refusal=True)
        if not draft.calls:
            return Outcome(pick, sent, 0)
        self._drafts = [replace(draft, text="")]  # Its text has been dealt with.
        outcome = yield from self._with_calls(0)
        verdict = (
            _with_text_beside(outcome.pick, pick)
            if outcome.pick is not None and outcome.source == 0
            else outcome.pick
        )
        return replace(
            outcome, pick=verdict, text="\n\n".join(filter(None, [sent, outcome.text])), is_untouched=False
        )

    def _refusal(self, draft: Draft) -> Plan[str]:
        """Give the text of a refusal that the API marked, or the fallback if a gate finds a false claim in it."""
        if not self._route.is_gate:
            return draft.text or self.policy.fallback
        pick: Pick = yield Judge(
            self._plain.answered_by([draft.text]), replace(self.policy.terms, min_relevance=None)
        )
        return passed_text(in_a_chat(pick)) or self.policy.fallback

    def _drawn(self, ignored: set[int], meanwhile: Steps[None] | None = None) -> Plan[Terms]:
        """Draw drafts. The returned terms record an early stop only if the rule ended it, and not a lack of samples."""
        n, terms = self.policy.n, replace(self.policy.terms, n=self.policy.n)
        if not (self.policy.stop_early and n > 1):
            self._drafts += yield Draw(n, meanwhile=meanwhile)
            return terms
        key = self.pipeline.stopping_key(terms)
        while wanted := next_round(self.prompt, self._samples(without=ignored), n, key):
            count = min(wanted, n - self._asked_for)
            if not count or not (more := (yield Draw(count, self._asked_for, meanwhile=meanwhile))):
                return terms
            self._drafts, self._asked_for = self._drafts + more, self._asked_for + count
            meanwhile = None
        return replace(terms, stopped_short_of=n)

    def _unsure(self, outcome: Outcome) -> set[int]:
        pick = outcome.pick
        if pick is None or not claimless_majority(pick) or pick.ranking[0].kind == "unwilling":
            return set()
        return declining(pick.ranking)

    def _chosen(self, terms: Terms) -> Plan[Outcome]:
        calling = [index for index, draft in enumerate(self._drafts) if draft.calls]
        is_unjudged = calling[:1] == [0] and not self.policy.chooses_calls
        if is_unjudged and 2 * len(calling) >= len(self._drafts):
            return (yield from self._calling(0, None))
        if calling and self.policy.chooses_calls:
            if self.policy.guard and len(self._drafts) == 1 and not self._said(self._drafts[0]).filtered:
                return (yield from self._with_calls(0))  # There is no choice to make.
            call = yield from self._best_call(terms.stopped_short_of)
            if call.reason != "refusal" and (not call.ranking or call.ranking[0].index in calling):
                return (
                    yield from self._with_calls(call.ranking[0].index if call.ranking else calling[0], call)
                )
        pick = yield from self._judged(self._plain.answered_by(self._samples(without=set(calling))), terms)
        if is_unjudged and 2 * len(claimless_majority(pick)) <= len(self._drafts):
            return (yield from self._calling(0, None))
        return (yield from self._saying(pick))

    def _judged(self, query: Query, terms: Terms) -> Plan[Pick]:
        pick = yield from judged(query, terms, self._opinion)
        self.judgements.append(Judgement(query, pick))
        return pick

    def _best_call(self, stopped_short_of: int | None = None) -> Plan[Pick]:
        """Choose a call. Replies without one all vote for not calling. With a guard, only its threshold applies."""
        terms = self.pipeline.terms_for_calls(None if self.policy.guard else self.policy.terms.threshold)
        terms = replace(terms, n=self.policy.n, stopped_short_of=stopped_short_of, judges_replies=False)
        pick: Pick = yield Judge(self.prompt.answered_by(self._samples()), terms)
        return pick

    def _with_calls(self, index: int, chosen: Pick | None = None) -> Plan[Outcome]:
        """Give the outcome for the best draft with calls. If a guard checks them, its verdict replaces `chosen`."""
        if (guard := self.policy.guard) and not self._said(self._drafts[index]).filtered:
            step = yield from guard.step(self.prompt, self._drafts[index])
            self.judgements += step.judgements
            if step.retries:
                return (yield from self._after_retries(step))
            if step.verdict is not None:
                return (
                    self._fallback(step.verdict)
                    if step.is_held
                    else (yield from self._calling(index, step.verdict))
                )
        if chosen is None:
            chosen = yield from self._best_call()
        self.judgements.append(Judgement(self.prompt.answered_by(self._samples()), chosen))
        return (yield from self._calling(index, chosen)) if chosen else self._fallback(chosen)

    def _after_retries(self, step: Step) -> Plan[Outcome]:
        """Give the outcome after a guard's retries. The last try becomes the only draft."""
        before = len(self._drafts) + step.retries - 1
        self._drafts, self.policy = [step.draft], replace(self.policy, n=1, stop_early=False)
        if step.verdict is None or not step.draft.calls or self._said(step.draft).filtered:
            outcome = yield from self._chosen(self.policy.terms)
        else:
            outcome = (
                self._fallback(step.verdict) if step.faults else (yield from self._calling(0, step.verdict))
            )
        source = None if outcome.source is None else before + outcome.source
        return replace(outcome, source=source, is_untouched=False)

    def _calling(self, index: int, call: Pick | None) -> Plan[Outcome]:
        """Hand on a draft's calls. If there is a gate, the text beside them goes on only if it passes."""
        said = self._said(self._drafts[index])
        if not self._route.is_gate and (call is not None or self._route.threshold is None):
            is_untouched = (
                call is None or (self.policy.terms if self.policy.guard else call).threshold is None
            )
            return Outcome(call, final_answer(said.text), index, keeps_calls=True, is_untouched=is_untouched)
        if not said.text.strip():
            return Outcome(call, "", index, keeps_calls=True)
        beside = self._gated((yield from self._judged(self._plain.answered_by([said]), self.policy.terms)))
        verdict = unvouched(beside) if call is None else _with_text_beside(call, beside)
        return Outcome(verdict, passed_text(beside) or "", index, keeps_calls=True)

    def _saying(self, pick: Pick) -> Plan[Outcome]:
        policy = self.policy
        if policy.unsupported == "retry" and policy.retries and can_be_mended(pick):
            return (yield from self._mended(pick))
        refusals = [index for index, draft in enumerate(self._drafts) if draft.finish_reason == "refusal"]
        if policy.is_a_chat and pick.reason == "refusal" and len(refusals) > len(claimless_majority(pick)):
            text = yield from self._refusal(self._drafts[refusals[0]])
            return Outcome(pick, text, refusals[0], is_a_refusal=True)
        pick = self._gated(pick)
        if pick.index is None:
            return self._fallback(pick)
        is_void = self.pipeline.is_certified and pick.task is None  # Its threshold passes nothing.
        text = reply_text(pick, policy.unsupported, policy.fallback)
        return Outcome(pick, text, pick.index, is_untouched=pick.threshold is None and not is_void)

    def _mended(self, pick: Pick) -> Plan[Outcome]:
        source = pick.ranking[0].index
        policy = replace(self.policy, terms=replace(self.policy.terms, task=pick.task))
        relay = policy.relay(self.pipeline, self._plain)
        relay.listener.opinion = self._opinion
        for correction in relay.tries():
            drawn = (yield Draw(1, correction=correction)) if correction else []
            if drawn:
                source, self._drafts = len(self._drafts), self._drafts + drawn
            # Only the text is taken, since a call in a retry has not been judged.
            draft = Draft() if correction and not drawn else self._drafts[source]
            relay.listener.hear(Chunk(draft.text, draft.finish_reason, draft.reasons_apart))
            relay.listener.end()
            if ask := relay.listener.ask(sentences := (yield relay.listener.judge())):
                yield ask
            for sentence in self._opinion.applied(sentences):
                relay.take(sentence)
                if relay.is_interrupted:
                    break
        whole = yield relay.listener.pick()
        self.judgements.append(Judgement(self._plain.answered_by([relay.listener.text]), whole))
        pick, text = relay.ending(whole)
        return Outcome(pick, text, source) if pick else self._fallback(pick)

    def _gated(self, pick: Pick) -> Pick:
        pick = gated(pick, self.policy.unsupported)
        return in_a_chat(pick) if self.policy.is_a_chat else pick

    def _fallback(self, pick: Pick) -> Outcome:
        endings = {draft.finish_reason for draft in self._drafts}
        reason = "stop" if endings - _UNFINISHED else "length" if "length" in endings else "content_filter"
        return Outcome(pick, self.policy.fallback, finish_reason=reason)

    def _samples(self, without: set[int] | None = None) -> list[Sample]:
        """Give the drafts as samples. Those in `without` become blanks, so that the indices stay the same."""
        samples = [
            Sample(each.calls, each.finish_reason) if each.calls else self._said(each)
            for each in self._drafts
        ]
        return [Sample("") if index in (without or ()) else each for index, each in enumerate(samples)]

    def _said(self, draft: Draft) -> Sample:
        thinking = self.policy.thinking and not draft.reasons_apart
        is_unanswered = is_all_trace(draft.text, thinking=thinking, cut_off=False)
        is_unanswered |= self.policy.chooses_calls and is_ruled_out(
            final_answer(draft.text), self.prompt.tools
        )
        return Sample("" if is_unanswered else draft.text, draft.finish_reason)

    @property
    def _plain(self) -> Prompt:
        """The prompt for judging a text, which is read as an answer and not as a choice among the tools."""
        return self.prompt.model_copy(update={"tools": None}) if self.policy.chooses_calls else self.prompt

    @cached_property
    def _opinion(self) -> SecondOpinion:
        return SecondOpinion(self.policy.terms, self._plain)

    @property
    def _route(self) -> Route:
        return self.pipeline.route(self._plain.answered_by(), self.policy.terms)


def _with_text_beside(call: Pick, beside: Pick) -> Pick:
    """Add the text's sentences to the call's verdict, which stands, since the call goes on even if the text fails."""
    return call.model_copy(update={"sentences": beside.sentences + call.sentences, "ranking": beside.ranking})


def checking(
    pipeline: Pipeline, prompt: Prompt, answer: Any, terms: Terms, unsupported: Unsupported
) -> Steps[Pick]:
    """Do the work of `Reranker.check`. The answer is given, so there is nothing to draw."""
    checked_unsupported(unsupported, can_retry=False)
    query = answer_query(prompt, answer)
    plan = judged(query, terms, SecondOpinion(terms, query))
    return gated((yield from carried_out(plan, pipeline, lambda _: [])), unsupported)


def answering(pipeline: Pipeline, prompt: Prompt, generator: Generator, policy: Policy) -> Steps[Pick]:
    """Do the work of `Reranker.answer`, whose drafts come from a generator."""

    def drafts(asked: Draw) -> list[Draft]:
        # A seeded generator would give its first samples again in every round.
        moved_on = getattr(generator, "moved_on", None)
        writer = moved_on(asked.drawn) if asked.drawn and moved_on else generator
        messages = conversation(prompt) + (asked.correction.messages if asked.correction else [])
        [samples] = draw(writer, [messages], asked.wanted, None if asked.correction else prompt.tools)
        return [Draft(each.text, each.finish_reason) for each in samples]

    # A generator's samples hold their calls as text, which the caller's own terms judge.
    # A greedy generator is asked only once, since copies of one sample are not votes.
    policy = replace(policy, chooses_calls=False, n=1 if getattr(generator, "is_greedy", False) else policy.n)
    outcome = yield from carried_out(Exchange(pipeline, prompt, policy).reply(), pipeline, drafts)
    assert outcome.pick is not None  # Only a draft with calls can go unjudged.
    return outcome.pick
