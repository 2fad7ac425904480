"""What /metrics shows. No label comes from a request's text."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grm_rerank.records.picks import Pick

_ROUTES = ("/v1/pick", "/v1/check", "/v1/chat/completions", "/v1/responses", "/v1/models")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "grm_rerank_request_seconds",
            "Time to answer a request.",
            ["route", "status"],
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
            registry=registry,
        )
        self.batch_size = Histogram(
            "grm_rerank_batch_size",
            "Requests that shared a pass.",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
        self.queue_depth = Gauge("grm_rerank_queue_depth", "Requests waiting for a pass.", registry=registry)
        self.unjudged = Counter(
            "grm_rerank_unjudged",
            "Replies that were only to be flagged, and got no verdict.",
            ["cause"],
            registry=registry,
        )
        for cause in ("dropped", "failed"):
            self.unjudged.labels(cause)
        self.unlogged = Counter(
            "grm_rerank_unlogged", "Verdicts that the log could not take.", registry=registry
        )
        self._outcomes = Counter(
            "grm_rerank_outcomes",
            "Picks, by task and by why they abstained.",
            ["task", "reason"],
            registry=registry,
        )
        self._confidence = Histogram(
            "grm_rerank_confidence",
            "The confidence in the top answer.",
            ["task"],
            buckets=[tenth / 10 for tenth in range(1, 11)],
            registry=registry,
        )

    def count(self, pick: Pick) -> None:
        task = pick.task or "own"
        self._outcomes.labels(task, pick.reason or "answered").inc()
        if pick.ranking and pick.reason not in ("refusal", "no_claim"):
            self._confidence.labels(task).observe(pick.confidence)


def route_of(scope: Scope) -> str | None:
    """The route of the API that a request is for, which unlike its path holds nothing of the client's."""
    path = scope.get("path", "")
    return "/v1/models" if path.startswith("/v1/models/") else path if path in _ROUTES else None


class Timed:
    """Times every response of the API, refusals included."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._latency = metrics.latency

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, route = time.perf_counter(), route_of(scope)

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start" and route:
                self._latency.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, sending)
