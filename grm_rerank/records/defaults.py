"""Defaults, limits and the server's settings. This module imports nothing heavy, since `--help` shows them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from grm_rerank.errors import InputError

KeyFunction: TypeAlias = Callable[[str], Hashable | None]
KeyName: TypeAlias = Literal["auto", "math", "final_line", "json"]
Key: TypeAlias = KeyFunction | KeyName | None
# What a gate does with an answer that fails: replace it whole; pass on its supported sentences; pass on those before
# the first unsupported one; have the model go on from there; or pass it on, and only record the verdict.
Unsupported: TypeAlias = Literal["refuse", "drop", "stop", "retry", "flag"]
OutputFormat: TypeAlias = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet"]

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
AUTO = "auto"  # the task that stands for whichever fits each call
UNQUANTISED = "unquantised"  # in place of a number type: any but int8
CONTEXT_CACHE_GB = 1.0
LOG_MEGABYTES = 100.0
GATE_THRESHOLD = 0.5  # where neither the caller nor the direction has one
FALLBACK = "I don't know."
# The last line of the feedback on a call. It is also how a held-back call is recognised later in a conversation.
WHAT_TO_DO = (
    "Do only what was asked, with values that the user or a tool gave. If one is missing, ask the user."
)
RETRIES = 2  # for a whole answer
TEMPERATURE = 0.7
SHORT_ANSWERS = (
    "Reply with the answer alone, in as few words as possible."  # the quickest to sample and to score
)
MAX_TOKENS = 32  # for the short answers of the commands and of the scorer's own model

MAX_CANDIDATES = 1_000
MAX_LISTED = 26  # options in a lettered list; more are read alone
MAX_TEXT_CHARACTERS = 1_000_000
MAX_QUERY_CHARACTERS = 4_000_000
MAX_PASSAGES_TOLD_APART = 256  # the most to tell apart by their states; beyond it, their words are used
MAX_RETRIES = 10
# Limits on one query to a gate. A context longer than the window is cut into parts, and each candidate is
# read once for each part.
MAX_SENTENCES = 10_000
MAX_READINGS = 1_000
MAX_CONTEXT_TOKENS = 300_000
MAX_STREAMED_LINES = 2 * MAX_SENTENCES
# The fit solves a units-by-units system, of 0.8 GB at this size. A gate also holds some 200 KB for each sentence.
MAX_CALIBRATION_CANDIDATES = 10_000
# Hundreds of questions may share a hundred labels. Each option holds some 100 KB.
MAX_CALIBRATION_OPTIONS = 40_000
# The most tokens in a text, on any back end. A prefix tree's mask is quadratic, and takes a gigabyte at this length.
MAX_WINDOW = 16_384


@dataclass(frozen=True)
class ServerSettings:
    """The server's settings. docs/reference/server.md explains each."""

    threshold: float | None = None
    forbid_lower_threshold: bool = False
    key: Key = None
    upstream: str | None = None
    n: int = 8
    stop_early: bool = False
    max_n: int = 32
    upstream_timeout: float = 60.0
    refusal: str = FALLBACK
    unsupported: Unsupported = "refuse"
    retries: int = RETRIES
    thinking: bool | None = None
    include_rejected: bool = False
    second_opinion: bool = False
    check_calls: bool = False
    on_fail: Literal["retry", "flag"] = "retry"
    guarded_tools: tuple[str, ...] = ()
    skip_read_only: bool = False
    log: Path | None = None
    log_megabytes: float = LOG_MEGABYTES
    grace: int = 30
    max_requests: int = 128
    max_held_bytes: int = 16_000_000
    max_body_bytes: int = 2_000_000
    body_timeout: float = 10.0
    allowed_hosts: tuple[str, ...] = ()
    api_key: str | None = field(default=None, repr=False)
    upstream_api_key: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.api_key is not None and not self.api_key.strip():
            raise InputError("GRM_RERANK_API_KEY is empty; give it a key, or unset it to serve without one")
        if self.unsupported == "flag" and self.holds_calls:
            raise InputError("--unsupported flag holds nothing back, so --check-calls needs --on-fail flag")

    @property
    def holds_calls(self) -> bool:
        return self.check_calls and self.on_fail != "flag"
