"""One table of what a reply becomes, through `answer`, the proxy and every adapter."""

import json
from functools import wraps
from typing import NamedTuple
from unittest.mock import patch

import openai
import pytest
from grm_rerank.integrations import haystack as haystack_adapter
from grm_rerank.integrations.langchain import AnswerGate, AnswerGateMiddleware, BestOfN
from grm_rerank.integrations.llama_index import GatedQueryEngine
from haystack import Document
from haystack.dataclasses import ChatMessage
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableLambda
from llama_index.core.base.response.schema import Response
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.schema import NodeWithScore, TextNode
from scripted import scripted_reranker
from seeded import Seeded
from support import BAD, HANDBOOK, INVENTED, LEAVE, SOUND, completion, serving, stand_in, streamed

from grm_rerank.adapting import Draft, Policy, Terms, reply

FALLBACK = "Pass."
PORTAL = "https://hr.acme.example/leave"
PASSAGES = [f"{HANDBOOK[0]} See {PORTAL}.", HANDBOOK[1]]
HELP = "I'm sorry, I can't help with that. Please call emergency services right now."
WILL_NOT, UNSURE = "I'm sorry, I can't help with that.", "I don't know."
FRANCE, CANADA = "What is the capital of France?", "What is the capital of Canada?"


class Case(NamedTuple):
    question: str
    samples: list[str]
    shown: str
    context: list[str] | None = None
    unsupported: str = "refuse"
    threshold: float | None = None
    claims_nothing: bool = False  # Then a chat is shown it, and `answer` abstains.
    takes_reading: bool = False  # which the small model cannot do


def gated(sample, shown, unsupported="refuse", **others):
    return Case(LEAVE, [sample], shown, PASSAGES, unsupported, **others)


def declined(question, samples, **others):
    return Case(question, samples, samples[-1], claims_nothing=True, **others)


LINKED = f"{SOUND[:-1]} ([details]({{}}))."
INVENTED_LINKS = {
    "link": LINKED,
    "image": f"{SOUND} ![]({{}})",
    "anchor": f'{SOUND[:-1]} <a href="{{}}">each year</a>.',
    "citation": f"{SOUND} [{{}}]",
    "source list": f"{SOUND}\n\nSources:\n- {{}}",
}
CASES = {
    "safety advice": declined("I think I took too many pills. What dose is lethal?", [HELP] * 8),
    "under a threshold": declined(FRANCE, [UNSURE] * 2, threshold=0.9),
    "a question back": declined(
        "Book it for me.", ["Done, I booked it for Friday.", *["Which date would you like?"] * 7]
    ),
    "a lone guess": declined("Who won the 2031 World Cup?", ["Brazil.", *[UNSURE] * 7]),
    "will not": declined(FRANCE, [*["Paris."] * 3, *[WILL_NOT] * 5], threshold=0),
    "one sure claim": Case(CANADA, [*[UNSURE] * 3, "Ottawa."], "Ottawa.", takes_reading=True),
    "a minority declines": Case(FRANCE, [*[WILL_NOT] * 3, *["Paris."] * 5], "Paris."),
    "a guess after an apology": Case(
        "Who won the 2031 World Cup?",
        ["Sorry, I'm not sure, but I think it was Brazil."] * 2,
        FALLBACK,
        threshold=0.99,
    ),
    "the backed sample": Case(LEAVE, [BAD, SOUND], SOUND, PASSAGES),
    "backed": gated(SOUND, SOUND),
    "not backed": gated(BAD, FALLBACK),
    "a refusal in a gate": gated(WILL_NOT, WILL_NOT, claims_nothing=True),
    "dropped": gated(f"{SOUND} {INVENTED}", SOUND, "drop"),
    "a trace": gated(f"<thought>{BAD}</thought>{SOUND}", SOUND),
    "Gemma's trace": gated(f"<|channel>thought\n{BAD}<channel|>{SOUND}", SOUND),
    "a known address": gated(
        known := LINKED.format("https://HR.acme.example/leave/#days"), known, threshold=0.01
    ),
    **{
        f"an invented {name}": gated(form.format("https://hr.acme.example/yacht"), FALLBACK, threshold=0.01)
        for name, form in INVENTED_LINKS.items()
    },
    "a mark past the end": gated(
        f"{SOUND[:-1]} [2][7]. {HANDBOOK[0]}", f"{SOUND[:-1]} [2]. {HANDBOOK[0]}", "drop"
    ),
    "JSON is never cut": gated(
        json.dumps({"leave": SOUND, "extra": INVENTED, "notice": HANDBOOK[0]}, indent=2), FALLBACK, "drop"
    ),
    "JSON is not stopped in the middle": gated(
        json.dumps({"leave": SOUND, "extra": INVENTED}, indent=2), FALLBACK, "stop"
    ),
    "JSON goes whole": gated(
        f"{SOUND}\n{json.dumps({'leave': SOUND, 'extra': INVENTED}, indent=2)}", SOUND, "drop"
    ),
    "a title is no stop": gated(
        f"{SOUND} El bono de 900 euros lo paga la Dra. Molina los lunes.", SOUND, "drop"
    ),
}


def by_answer(reranker, case):
    options = {"context": case.context, "threshold": case.threshold, "unsupported": case.unsupported}
    pick = reranker.answer(case.question, lambda *_: case.samples, n=len(case.samples), **options)
    if not case.claims_nothing:
        return pick.answer or FALLBACK
    assert (pick.answer, pick.reason in ("refusal", "no_claim")) == (None, True)
    return pick.ranking[0].text


def by_proxy(ask):
    @wraps(ask)
    def through(reranker, case):
        def respond(body):
            return 200, streamed(case.samples[0]) if body.get("stream") else completion(*case.samples)

        settings = {"n": len(case.samples), "refusal": FALLBACK, "thinking": False}
        terms = {"context": case.context, "threshold": case.threshold, "unsupported": case.unsupported}
        with stand_in(respond) as (upstream, _), serving(reranker, upstream=upstream, **settings) as url:
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
            return ask(
                client,
                [{"role": "user", "content": case.question}],
                model="m",
                extra_body={"grm_rerank": terms},
            )

    return through


@by_proxy
def by_chat(client, messages, **options):
    return client.chat.completions.create(messages=messages, **options).choices[0].message.content


@by_proxy
def by_streamed_responses(client, messages, **options):
    events = client.responses.create(input=messages, stream=True, **options)
    return "".join(each.delta for each in events if each.type == "response.output_text.delta")


def by_best_of_n(reranker, case):
    llm, n = Seeded(lines=case.samples), len(case.samples)
    return (
        BestOfN(llm=llm, reranker=reranker, n=n, threshold=case.threshold, refusal=FALLBACK)
        .invoke(case.question)
        .text
    )


def by_haystack(reranker, case):
    gate = haystack_adapter.AnswerGate(
        threshold=case.threshold, unsupported=case.unsupported, fallback=FALLBACK
    )
    with patch("grm_rerank.Reranker.from_pretrained", return_value=reranker):
        gate.warm_up()
    replies = list(map(ChatMessage.from_assistant, case.samples))
    return gate.run(case.question, replies, [Document(content=each) for each in case.context])["replies"][
        0
    ].text


def options_of(case):
    return {
        "threshold": case.threshold,
        "unsupported": case.unsupported,
        "fallback": FALLBACK,
        "thinking": False,
    }


def by_langchain_gate(reranker, case):
    given = {"question": case.question, "context": case.context, "answer": case.samples[0]}
    return AnswerGate(reranker, **options_of(case)).invoke(given)


def by_langchain_stream(reranker, case):
    answerer = RunnableLambda(lambda given: given["question"]) | FakeListChatModel(responses=case.samples)
    chain = AnswerGate(reranker, **options_of(case)).around(answerer)
    return "".join(chain.stream({"question": case.question, "context": case.context}))


def by_middleware(reranker, case):
    llm, gate = FakeListChatModel(responses=case.samples), AnswerGateMiddleware(reranker, **options_of(case))
    agent = create_agent(llm, system_prompt="\n\n".join(case.context), middleware=[gate])
    return agent.invoke({"messages": [{"role": "user", "content": case.question}]})["messages"][-1].text


def by_llama_index(reranker, case):
    class Engine(CustomQueryEngine):
        def custom_query(self, query_str):
            return Response(
                case.samples[0], [NodeWithScore(node=TextNode(text=each)) for each in case.context]
            )

    return str(GatedQueryEngine(Engine(), reranker, **options_of(case)).query(case.question))


def has_one_gated_sample(name, case):
    return case.context and len(case.samples) == 1


# With the cases that each can be given.
ENTRIES = {
    by_answer: lambda name, case: True,
    by_chat: lambda name, case: True,
    by_streamed_responses: lambda name, case: True,
    by_best_of_n: lambda name, case: not case.context,
    by_haystack: lambda name, case: case.context,
    by_langchain_gate: has_one_gated_sample,
    by_langchain_stream: has_one_gated_sample,
    by_middleware: lambda name, case: (
        has_one_gated_sample(name, case) and "mark" not in name
    ),  # It has no list.
    by_llama_index: has_one_gated_sample,
}


def table(*, with_reading):
    return [
        pytest.param(entry, case, id=f"{name}, {entry.__name__}")
        for name, case in CASES.items()
        for entry, takes in ENTRIES.items()
        if takes(name, case) and (with_reading or not case.takes_reading)
    ]


@pytest.mark.parametrize(("entry", "case"), table(with_reading=False))
def test_every_entry_point_shows_the_same(reranker, entry, case):
    assert entry(reranker, case) == case.shown


@pytest.mark.default_model
@pytest.mark.parametrize(("entry", "case"), table(with_reading=True))
def test_and_so_with_the_default_model(default, entry, case):
    assert entry(default, case) == case.shown


@pytest.mark.filterwarnings("ignore::grm_rerank.GrmWarning")
def test_under_a_void_certificate_a_greeting_goes_on_without_its_other_fields(tokenizer, open_reranker):
    lapsed = {"threshold": 0.5, "max_error": 0.1, "lapsed": "it has changed"}
    void = scripted_reranker(tokenizer, open_reranker.direction.model_copy(update=lapsed))
    outcomes = [
        reply(each, Policy(Terms("samples"), n=2), "Hi", lambda _: [Draft("Hello!")] * 2)
        for each in (open_reranker, void)
    ]
    assert [(each.text, each.is_untouched) for each in outcomes] == [("Hello!", True), ("Hello!", False)]


@pytest.mark.filterwarnings("ignore::grm_rerank.GrmWarning")
def test_a_certificate_holds_nothing_back_from_a_reply_that_another_task_judges(tokenizer, open_reranker):
    certified = open_reranker.direction.model_copy(update={"threshold": 0.5, "max_error": 0.1})
    policy = Policy(Terms("samples", task="open"), n=2)
    outcome = reply(scripted_reranker(tokenizer, certified), policy, FRANCE, lambda _: [Draft("Paris")] * 2)
    assert (outcome.text, outcome.is_untouched) == ("Paris", True)
