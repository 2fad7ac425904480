"""The OpenAI-compatible server that samples for the chat routes. Only the operator says where it is."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, contextmanager
from typing import Any

import openai
from opentelemetry import trace

from grm_rerank.backends.clients import stranger, without_keys
from grm_rerank.errors import GeneratorError
from grm_rerank.generators.openai import Completions, is_rejection, refused_name
from grm_rerank.generators.replies import Completion, checked_reply, complaint, completion_of, part_of
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.server.errors import UpstreamError
from grm_rerank.server.telemetry import onward_headers, request_attributes, response_attributes, span

# The client gets these, as only it can shorten a prompt, name another model or slow down. A 401 is for the operator.
_FOR_THE_CLIENT = (400, 404, 413, 422, 429)
_LONGEST_MESSAGE = 1000


class Upstream:
    def __init__(self, url: str, settings: ServerSettings) -> None:
        self._timeout = settings.upstream_timeout
        self._client = stranger(
            openai.AsyncOpenAI, url, settings.upstream_api_key, max_retries=0, timeout=None
        )
        self._completions = Completions(self._post)
        self._models_without_max_tokens: set[str] = set()

    async def close(self) -> None:
        await self._client.close()

    def deadline(self) -> float:
        """Give the deadline for all of one request's calls, if they begin now."""
        return asyncio.get_running_loop().time() + self._timeout

    async def models(self) -> dict[str, Any]:
        with self._calling():
            async with asyncio.timeout(self._timeout):
                return checked_reply(
                    await self._client.get("/models", cast_to=object, options={"headers": onward_headers()})
                )

    async def reply(self, request: dict[str, Any]) -> dict[str, Any]:
        """Send the request unchanged, and give the upstream's reply."""
        with self._span(request) as current, self._calling():
            async with asyncio.timeout(self._timeout):
                reply = checked_reply(await self._post(request))
            current.set_attributes(response_attributes(reply))
            return reply

    async def events(self, request: dict[str, Any]) -> AsyncGenerator[dict[str, Any]]:
        """Send the request unchanged, and yield the upstream's events."""
        with self._span(request, is_current=False) as current:
            with (
                trace.use_span(current, record_exception=False, set_status_on_exception=False),
                self._calling(),
            ):
                stream = await self._post(request)
            async with aclosing(_events_of(stream)) as events:
                with self._calling(has_written=True):
                    async for event in events:
                        current.set_attributes(response_attributes(event))
                        yield event

    async def sample(self, request: dict[str, Any], n: int, deadline: float) -> Completion:
        """Give a completion with from 1 to `n` choices."""
        with self._span(request | {"n": n}) as current, self._calling():
            try:
                completion = await self._completions.sample(request, n, deadline)
            except (openai.InternalServerError, openai.APIConnectionError, GeneratorError) as error:
                if _status_of(error) in _FOR_THE_CLIENT:
                    raise
                # Try again: the first call goes alone to test `n`, so one transient fault can fail every sample.
                completion = await self._completions.sample(request, n, deadline)
            current.set_attributes(response_attributes(completion.model_dump()))
            return completion

    async def stream(self, request: dict[str, Any]) -> AsyncGenerator[Completion]:
        """Stream one sample, in parts whose messages are deltas. Retry once if it fails before writing anything."""
        with self._span(request, is_current=False) as current:
            with (
                trace.use_span(current, record_exception=False, set_status_on_exception=False),
                self._calling(),
            ):
                parts = self._parts(request, current)
                try:
                    opening = await _until_it_writes(parts)
                except (openai.APIError, GeneratorError) as error:
                    if _status_of(error) in range(400, 500) or isinstance(error, openai.APITimeoutError):
                        raise
                    opening = await _until_it_writes(parts := self._parts(request, current))
            async with aclosing(parts):
                for part in opening:
                    yield part
                with self._calling(has_written=True):
                    async for part in parts:
                        yield part

    async def _parts(self, request: dict[str, Any], current: trace.Span) -> AsyncGenerator[Completion]:
        has_ended, stream = (
            False,
            await self._post(request | {"stream": True, "stream_options": {"include_usage": True}}),
        )
        async with aclosing(_events_of(stream)) as events:
            async for event in events:
                part = part_of(event)
                current.set_attributes(response_attributes(event))
                has_ended |= any(choice.finish_reason for choice in part.choices)
                yield part
        if not has_ended:
            raise GeneratorError("its stream broke off")

    def _span(
        self, request: dict[str, Any], *, is_current: bool = True
    ) -> AbstractContextManager[trace.Span]:
        attributes = request_attributes(request) | {"server.address": self._client.base_url.host}
        return span("grm_rerank.sample", trace.SpanKind.CLIENT, attributes=attributes, is_current=is_current)

    async def _post(self, request: dict[str, Any]) -> Any:
        """Send `max_completion_tokens` only to models that refuse `max_tokens`, since Ollama silently ignores it."""
        model, limit = str(request.get("model")), request.get("max_tokens")
        if limit is None or model not in self._models_without_max_tokens:
            try:
                return await self._send(request)
            except openai.APIStatusError as error:
                # OpenAI's reasoning models refuse it.
                if not is_rejection(error) or refused_name(complaint(error.body), request) != "max_tokens":
                    raise
        others = {name: each for name, each in request.items() if name != "max_tokens"}
        reply = await self._send(
            others | {"max_completion_tokens": request.get("max_completion_tokens") or limit}
        )
        self._models_without_max_tokens.add(model)  # Only a success shows that the name was the trouble.
        return reply

    async def _send(self, request: dict[str, Any]) -> Any:
        # A stream's time-out applies to each silence. Any byte ends a silence, even a keep-alive.
        options: Any = {
            "headers": onward_headers(),
            "timeout": self._timeout if request.get("stream") else None,
        }
        return await self._client.post(
            "/chat/completions",
            body=request,
            cast_to=object,
            options=options,
            stream=bool(request.get("stream")),
            stream_cls=openai.AsyncStream[object],
        )

    @contextmanager
    def _calling(self, *, has_written: bool = False) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, openai.APITimeoutError):
            raise self._too_slow() from None
        except openai.APIStatusError as error:
            raise self._passed_on(error.status_code, error.body, error.response.headers) from None
        except openai.APIConnectionError:
            raise GeneratorError("the upstream cannot be reached") from None
        except (openai.APIError, GeneratorError) as error:
            if not has_written and (status := _status_of(error)) in _FOR_THE_CLIENT:
                raise self._passed_on(status, getattr(error, "body", None), {}) from None
            if isinstance(error, openai.APIError):  # Its message might quote the unchecked answer.
                raise GeneratorError("the upstream failed while it wrote") from None
            raise GeneratorError(f"the upstream failed: {self._without_key(str(error))}") from None
        except (ValueError, RecursionError):
            raise GeneratorError("the upstream's reply is not a chat completion") from None
        except Exception as error:  # noqa: BLE001 - within a stream, the client lets its transport's errors through
            if type(error).__name__ == "ReadTimeout":  # Its module depends on the client's release.
                raise self._too_slow() from None
            raise GeneratorError(
                f"the connection to the upstream failed with {type(error).__name__}"
            ) from None

    def _too_slow(self) -> GeneratorError:
        return GeneratorError(f"the upstream took more than {self._timeout:g} seconds")

    def _passed_on(self, status: int, error: object, given: Mapping[str, str]) -> UpstreamError:
        waits = {name: given.get(name, "") for name in ("retry-after", "retry-after-ms")}
        headers = {name: wait for name, wait in waits.items() if re.fullmatch(r"[\w ,.:]+", wait, re.ASCII)}
        try:
            said = self._without_key(complaint(error))
        except RecursionError:
            said = ""
        # A 404 that says nothing means a wrong base URL.
        if status not in _FOR_THE_CLIENT or (status == 404 and not (said and isinstance(error, dict))):
            return UpstreamError(502, f"the upstream answered with status {status}", headers, {})
        body = error if isinstance(error, dict) else {}
        fields = {
            name: self._without_key(body[name])
            for name in ("code", "param")
            if isinstance(body.get(name), str)
        }
        return UpstreamError(status, f"the upstream refused the request: {said or status}", headers, fields)

    def _without_key(self, text: str) -> str:
        return without_keys(text, self._client)[:_LONGEST_MESSAGE]


async def _events_of(stream: Any) -> AsyncGenerator[dict[str, Any]]:
    """Yield a stream's events. A server that does not stream gives a single event, with its whole answer."""
    async with stream:
        if "json" not in stream.response.headers.get("content-type", ""):
            async for event in stream:
                yield checked_reply(event)
            return
        whole = completion_of(json.loads(await stream.response.aread())).model_dump()
        for choice in whole["choices"]:
            choice |= {"delta": choice.pop("message"), "finish_reason": choice["finish_reason"] or "stop"}
        yield whole | {"object": "chat.completion.chunk"}


async def _until_it_writes(parts: AsyncGenerator[Completion]) -> list[Completion]:
    """Read parts until one has content. A first chunk with only a role may still be followed by an error."""
    opening = []
    async for part in parts:
        opening.append(part)
        if any(any(each.message.model_dump(exclude={"role"}).values()) for each in part.choices):
            break
    return opening


def _status_of(error: Exception) -> int:
    """Give an error's HTTP status, or 502. A server that has already answered 200 puts it in the error's body."""
    body = getattr(error, "body", None)
    within = (body.get("code"), body.get("status")) if isinstance(body, dict) else ()
    return next(
        (each for each in (getattr(error, "status_code", None), *within) if isinstance(each, int)), 502
    )
