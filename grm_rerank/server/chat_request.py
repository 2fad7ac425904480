"""A request for a chat completion."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, StrictBool

from grm_rerank.errors import InputError
from grm_rerank.records.base import Text
from grm_rerank.records.defaults import Unsupported
from grm_rerank.records.limits import MAX_RETRIES
from grm_rerank.records.queries import Passages
from grm_rerank.server.scorer import Task, Threshold


class RequestTerms(BaseModel):
    """How to judge this request. None of it goes to the upstream."""

    model_config = ConfigDict(extra="forbid")

    threshold: Threshold = None
    context: Passages = None
    task: Task = None
    unsupported: Unsupported | None = None
    retries: int | None = Field(default=None, ge=0, le=MAX_RETRIES, strict=True)
    refusal: Text | None = None
    thinking: StrictBool | None = None
    min_relevance: Threshold = None
    strict_citations: StrictBool = False


class ChatRequest(BaseModel):
    """Fields that are not named here go to the upstream as they are."""

    model_config = ConfigDict(extra="allow")

    messages: list[dict[str, Any]]
    n: PositiveInt | None = None
    seed: int | None = None
    temperature: float | None = None
    response_format: dict[str, Any] | None = None
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    grm_rerank: RequestTerms | None = Field(default=None, exclude=True)

    @property
    def offered(self) -> Any:
        others = self.model_extra or {}
        return others.get("tools") or others.get("functions")

    @property
    def is_structured(self) -> bool:
        return bool(self.response_format and self.response_format.get("type") != "text")

    @property
    def forwarded(self) -> dict[str, Any]:
        """Less what says how many samples to draw, and how."""
        ours = ("n", "best_of", "stream", "stream_options")
        return {name: each for name, each in self.as_given.items() if name not in ours}

    @property
    def as_given(self) -> dict[str, Any]:
        fields = self.model_dump(exclude_unset=True)
        try:
            json.dumps(fields, allow_nan=False, ensure_ascii=False).encode()
        except (ValueError, RecursionError):
            raise InputError("the request holds NaN or half an emoji, or is nested too deeply") from None
        return fields
