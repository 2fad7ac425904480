"""Defaults that `--help` shows, kept where it need import nothing to read them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from grm_rerank.text.keys import Key

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
AUTO = "auto"  # the task that stands for whichever fits each call
CONTEXT_CACHE_GB = 1.0
USUAL_THRESHOLD = 0.5  # for a sentence's verdict and the `check` command, where none is given
TEMPERATURE = 0.7
SHORT_ANSWERS = (
    "Reply with the answer alone, in as few words as possible."  # the quickest to sample and to score
)
MAX_TOKENS = 32  # for the short answers of the commands and of the scorer's own model


@dataclass(frozen=True)
class ServerSettings:
    """docs/server.md explains each."""

    threshold: float | None = None
    forbid_lower_threshold: bool = False
    key: "Key" = None
    upstream: str | None = None
    n: int = 8
    stop_early: bool = False
    max_n: int = 32
    upstream_timeout: float = 60.0
    refusal: str = "I don't know."
    unsupported: Literal["refuse", "drop"] = "refuse"
    include_rejected: bool = False
    max_requests: int = 128
    max_held_bytes: int = 16_000_000
    max_body_bytes: int = 2_000_000
    body_timeout: float = 10.0
    api_key: str | None = field(default=None, repr=False)
    upstream_api_key: str | None = field(default=None, repr=False)
