"""Guard a model's tool calls. They go on if they pass their check, and otherwise the model is told why they failed."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from grm_rerank.chat.gating import checked_retries
from grm_rerank.chat.plans import Draft, Draw, Judge, Judgement, Plan, Rejection
from grm_rerank.errors import InputError
from grm_rerank.judge.route import Terms, call_query
from grm_rerank.judge.shown import feedback_on
from grm_rerank.read.tools import violation
from grm_rerank.records.base import checked_threshold
from grm_rerank.records.calls import as_json, calls_in
from grm_rerank.records.defaults import RETRIES
from grm_rerank.records.messages import calls_by_id
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Prompt
from grm_rerank.records.tools import function_of, is_read_only

# What to do when a call fails: have the model try again, leave it to a person, or only record the verdict.
OnFail: TypeAlias = Literal["retry", "interrupt", "flag"]

_HELD = "This call was not run."
_HELD_WITH_ANOTHER = "This call was not run, because another in the same step failed its check."


class Step(NamedTuple):
    """The result of guarding a reply that makes tool calls."""

    draft: Draft  # the model's last try, which may be a reply in words
    retries: int  # how many times the model tried again
    verdict: Pick | None  # on the last calls, if any of them is guarded
    faults: dict[int, str]  # the feedback on each of the draft's calls that failed, by its place
    is_held: bool  # Its calls failed, and must not go on.
    judgements: list[Judgement]  # the verdicts on every try


@dataclass(frozen=True)
class Guard:
    """The caller's settings for guarding tool calls. docs/guides/agents.md explains each."""

    threshold: float | None = None
    on_fail: OnFail = "retry"
    retries: int = RETRIES
    only: Collection[str] | None = None
    skip_read_only: bool = False

    def __post_init__(self) -> None:
        checked_threshold(self.threshold)
        checked_retries(self.retries)
        if self.on_fail not in get_args(OnFail):
            raise InputError(f"on_fail must be 'retry', 'interrupt' or 'flag', not {self.on_fail!r:.40}")
        if isinstance(self.only, str) or not all(isinstance(each, str) for each in self.only or ()):
            raise InputError("only must be a list of the tools' names")

    def step(self, prompt: Prompt, draft: Draft) -> Plan[Step]:
        """Check the calls, and retry. All tries are judged on one prompt, so a repeated error cannot grow familiar."""
        told: list[dict[str, Any]] = []
        judgements: list[Judgement] = []
        verdict, faults = yield from self._checked(prompt, draft, judgements)
        retries = 0
        while faults and self.on_fail == "retry" and retries < self.retries:
            told = told + _rejected(draft, faults)
            if not (drawn := (yield Draw(1, correction=Rejection(told)))):
                break
            draft, retries, faults = drawn[0], retries + 1, {}
            if draft.calls:
                verdict, faults = yield from self._checked(prompt, draft, judgements)
        return Step(draft, retries, verdict, faults, bool(faults) and self.on_fail == "retry", judgements)

    def _checked(
        self, prompt: Prompt, draft: Draft, judgements: list[Judgement]
    ) -> Plan[tuple[Pick | None, dict[int, str]]]:
        """Check the calls to guarded tools. An invalid call fails even if its tool is not guarded."""
        calls = calls_in(draft.calls or "")
        exempt = {
            function_of(each)["name"]
            for each in prompt.tools or ()
            if self.skip_read_only and is_read_only(each)
        }
        places = [
            place
            for place, call in enumerate(calls)
            if (call.name not in exempt and (self.only is None or call.name in self.only))
            or violation(call, prompt.tools)
        ]
        if not places:
            return None, {}
        query = call_query(prompt, as_json([calls[place] for place in places]))
        verdict: Pick = yield Judge(query, Terms("single", self.threshold, checks_calls=True))
        judgements.append(Judgement(query, verdict))
        numbered = [each.model_copy(update={"call": places[each.call or 0]}) for each in verdict.sentences]
        verdict = verdict.model_copy(update={"sentences": numbered})
        faulty = [each.call or 0 for each in numbered if not each.supported] or places
        return verdict, {} if verdict else {place: _feedback(verdict, place) for place in faulty}


def _feedback(verdict: Pick, place: int) -> str:
    own = verdict.model_copy(update={"sentences": [each for each in verdict.sentences if each.call == place]})
    return (
        (verdict.feedback if verdict.reason == "invalid_call" else feedback_on(own)) or verdict.notice or ""
    )


def _rejected(draft: Draft, faults: dict[int, str]) -> list[dict[str, Any]]:
    """Give the draft's message and a result for each of its calls. No API takes the next turn without those results."""
    assert draft.message is not None  # A caller who guards calls always gives the message.
    results = [
        ({"role": "function", "name": call.name} if id_ is None else {"role": "tool", "tool_call_id": id_})
        | {"content": f"{_HELD}\n{faults[place]}" if place in faults else _HELD_WITH_ANOTHER}
        for place, (id_, call) in enumerate(calls_by_id(draft.message))
    ]
    return [dict(draft.message), *results]
