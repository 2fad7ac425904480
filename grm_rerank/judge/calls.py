"""What a check of an agent's step is asked, and the verdict on calls that their tools rule out."""

from dataclasses import replace
from typing import Any

from grm_rerank.errors import InputError
from grm_rerank.judge.route import Terms
from grm_rerank.read.tools import violation
from grm_rerank.read.units import units_of
from grm_rerank.records.calls import all_calls, as_json, calls_of
from grm_rerank.records.markup import calls_in
from grm_rerank.records.picks import Sentence
from grm_rerank.records.queries import Prompt, Query, Sample, candidate_text
from grm_rerank.text.traces import final_answer


def call_query(prompt: Prompt, given: Any) -> Query:
    """With the calls, in whatever form, as the JSON of its one candidate."""
    try:
        calls, said = calls_of(given), candidate_text(given)
        if not calls and isinstance(said, str | Sample):
            calls = calls_in(final_answer(said if isinstance(said, str) else said.text), prompt.tools)
        elif not calls and given:
            calls = all_calls(given if isinstance(given, list | tuple) else [given])
        if calls:
            return prompt.answered_by([as_json(calls)])
    except (RecursionError, TypeError):
        raise InputError("the call cannot be written as JSON") from None
    raise InputError("there is no tool call to check; for a reply in words, use check")


def answer_query(prompt: Prompt, answer: Any) -> Query:
    """What an agent says must be backed by its conversation, even if no tool has run. It is read without the tools."""
    context = [] if prompt.context is None and prompt.uses_tools else prompt.context
    return Query(question=prompt.question, candidates=[answer], context=context)


def as_a_step(query: Query, terms: Terms) -> tuple[Query, Terms]:
    """One reply of an agent's, in a file, is checked as `check_call` or `check` would check it."""
    if len(query.samples) > 1 or not query.uses_tools:
        return query, terms
    [reply] = query.samples
    is_a_call = bool(calls_in(final_answer(reply.text), query.tools))
    step = call_query(query, reply) if is_a_call else answer_query(query, reply)
    return step.model_copy(update={"id": query.id}), replace(terms, kind="single", checks_calls=is_a_call)


def violations(query: Query) -> list[tuple[Sentence, str]]:
    """For each call of a `call_query` that its tools rule out, the part at fault and the rule that it breaks."""
    text, found = query.samples[0].text, []
    faults = [
        (number, own) for number, call in enumerate(calls_in(text)) if (own := violation(call, query.tools))
    ]
    units = {(each.call, each.label): each for each in units_of(text, "sentences")} if faults else {}
    for number, (rule, argument) in faults:
        label = f"{argument}=" * (argument is not None)
        unit = units.get((number, label))
        start, end, path = (unit.start, unit.end, unit.path) if unit else (0, 0, None)
        place: dict[str, Any] = {
            "text": text[start:end],
            "start": start,
            "end": end,
            "path": path,
            "call": number,
        }
        found.append((Sentence(probability=0, supported=False, passage=None, label=label, **place), rule))
    return found
