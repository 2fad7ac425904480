"""What an operator sees: metrics, spans, and a request's ids at the upstream."""

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import HANDBOOK, SOUND, completion, serving, stand_in, streamed, wait_until

TRACE = "0af7651916cd43dd8448eb211c80319c"
IDS = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01", "x-request-id": "req-7", "baggage": "user=secret"}
ASK = {"model": "m", "messages": [{"role": "user", "content": "A secret item?"}]}


@pytest.fixture
def spans(monkeypatch):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # The public way works once in a process.
    return exporter.get_finished_spans


def test_a_requests_ids_reach_the_upstream_and_no_later_requests(tiny_reranker):
    heard = []
    with (
        stand_in(lambda _: (200, completion("2 yes")), headers=heard) as (upstream, _),
        serving(tiny_reranker, upstream=upstream, n=1) as url,
        httpx.Client() as client,
    ):
        for headers in (IDS, {}):
            client.post(f"{url}/v1/chat/completions", json=ASK, headers=headers)
    assert [[each[name] for name in IDS] for each in heard] == [
        [IDS["traceparent"], "req-7", None],
        [None] * 3,
    ]


@pytest.mark.parametrize(
    ("reply", "names"),
    [
        ((200, completion("secret yes")), ["sample", "score"]),
        ((400, {"error": "a secret fault"}), ["sample"]),
    ],
)
def test_spans_join_the_callers_trace_and_hold_no_text(tiny_reranker, spans, reply, names):
    with stand_in(lambda _: reply) as (upstream, _), serving(tiny_reranker, upstream=upstream, n=1) as url:
        httpx.post(f"{url}/v1/chat/completions?q=secret", json=ASK, headers=IDS)
        wait_until(lambda: len(spans()) > len(names))
    assert [each.name for each in spans()] == [
        *(f"grm_rerank.{name}" for name in names),
        "/v1/chat/completions",
    ]
    assert {each.context.trace_id for each in spans()} == {int(TRACE, 16)}
    assert "secret" not in "".join(each.to_json() for each in spans())


def test_metrics_show_confidence_and_outcomes_by_task(tiny_reranker):
    with serving(tiny_reranker) as url:
        for candidates, threshold in [(["1 no", "2 yes"], 0), (["1 no", "2 no"], 1), ([" "], 0)]:
            httpx.post(
                f"{url}/v1/pick", json={"question": "Item?", "candidates": candidates, "threshold": threshold}
            )
        shown = httpx.get(f"{url}/metrics").text
    for reason in ("answered", "low_confidence", "no_candidate"):
        assert f'grm_rerank_outcomes_total{{reason="{reason}",task="own"}} 1.0' in shown
    assert 'grm_rerank_confidence_count{task="own"} 2.0' in shown


def test_a_streams_span_lasts_to_its_end_and_has_the_usual_attributes(reranker, spans):
    def events():
        for event in streamed(f"{SOUND} {SOUND} {SOUND}"):
            if b'"finish_reason": "stop"' in event:
                wait_until(lambda: backend.reads)
                ended.extend(each.name for each in spans())
            yield event

    backend, ended = reranker.pipeline.reader.backend, []
    backend.reads.clear()
    with (
        stand_in(lambda _: (200, events())) as (upstream, _),
        serving(reranker, upstream=upstream, n=1, unsupported="drop", thinking=False) as url,
    ):
        asked = ASK | {"stream": True, "temperature": 0.3, "grm_rerank": {"context": HANDBOOK}}
        assert SOUND in httpx.post(f"{url}/v1/chat/completions", json=asked).text
    [sample] = (each for each in spans() if each.name == "grm_rerank.sample")
    wanted = {
        "operation.name": "chat",
        "request.model": "m",
        "request.temperature": 0.3,
        "usage.input_tokens": 10,
    }
    assert {name: sample.attributes[f"gen_ai.{name}"] for name in wanted} == wanted
    assert (sample.attributes["gen_ai.response.finish_reasons"], ended) == (("stop",), [])
