"""The log of verdicts that `review` reads, and a watcher that judges replies after they have been sent."""

import json
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from grm_rerank.backends.protocol import finish
from grm_rerank.chat.gating import in_a_chat
from grm_rerank.chat.plans import Draft, Judgement, carried_out
from grm_rerank.chat.policy import Exchange, Policy
from grm_rerank.errors import GrmError, InputError
from grm_rerank.files.logs import LOG_START, older_logs
from grm_rerank.files.storage import append_line, check_writable
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.records.defaults import LOG_MEGABYTES
from grm_rerank.records.messages import as_tool_call, calls_by_id, message_text
from grm_rerank.records.picks import Pick
from grm_rerank.records.queries import Context, Prompt, Question, Tools
from grm_rerank.records.tools import function_of, schema_of

logger = logging.getLogger(__name__)

MOST_WAITING = 64  # replies. Any more are dropped, so that a slow scorer cannot fill the memory.
_SHORTEST_KEY = 8  # A shorter API key, such as "none", is only a placeholder.


class Log:
    """A line of JSON for each verdict, in a private file. docs/reference/review.md has the format."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        megabytes: float = LOG_MEGABYTES,
        secrets: Collection[str | None] = (),
    ) -> None:
        self._path, self._limit = Path(path).expanduser().absolute(), megabytes * 1e6
        self._secrets = [each for each in secrets if each and len(each) >= _SHORTEST_KEY]
        self._lock, self._is_failing = threading.Lock(), False
        if self._path.suffix != ".jsonl":
            raise InputError(f"a log's name must end in .jsonl, and {self._path.name} does not")
        check_writable(self._path)
        for each in filter(Path.exists, [self._path, *older_logs(self._path)]):
            with each.open("rb") as file:
                if not LOG_START.startswith(file.read(len(LOG_START))):
                    raise InputError(f"{each} holds something else, not a log of verdicts; name another file")

    def write(self, judgement: Judgement, gate: str | None) -> bool:
        """Append a verdict, and return whether that worked. A full disk is logged once, and raises no error."""
        fields = self._without_secrets(_logged(judgement))
        fields["verdict"]["gate"] = gate
        line = json.dumps(fields, default=str).encode()
        with self._lock:
            try:
                if self._path.exists() and self._path.stat().st_size + len(line) >= self._limit:
                    self._rotate()
                append_line(self._path, line, durable=False)
                self._is_failing = False
            except OSError as error:
                if not self._is_failing:
                    logger.error("Verdicts are being lost: cannot write %s: %s", self._path, error.strerror)
                self._is_failing = True
            return not self._is_failing

    def _rotate(self) -> None:
        for older, newer in pairwise([*older_logs(self._path), self._path]):
            if newer.exists():
                newer.replace(older)

    def _without_secrets(self, value: Any) -> Any:
        """Mask API keys that a client pasted into its text. A star for each character keeps the offsets right."""
        if isinstance(value, Mapping):
            return {name: self._without_secrets(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._without_secrets, value))
        for secret in self._secrets if isinstance(value, str) else ():
            value = value.replace(secret, "*" * len(secret))
        return value


def _logged(judgement: Judgement) -> dict[str, Any]:
    """Make a log entry of only what the scorer read. Other fields of a tool or message may hold a key or an image."""
    query, pick = judgement
    fields: dict[str, Any] = {"grm_rerank_log": 1, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    fields["messages"] = [
        {"role": each["role"], "content": message_text(each)}
        | ({"tool_call_id": each["tool_call_id"]} if "tool_call_id" in each else {})
        | (
            {"tool_calls": [as_tool_call(call, id_) for id_, call in calls]}
            if (calls := calls_by_id(each))
            else {}
        )
        for each in query.messages
    ]
    if query.context is not None:
        fields["context"] = [query.context] if isinstance(query.context, str) else query.context
    if query.tools:
        fields["tools"] = [
            {"name": each["name"], "description": each.get("description"), "parameters": schema_of(each)}
            for each in map(function_of, query.tools)
        ]
    if len(query.samples) == 1 or (pick.ranking and pick.sentences):
        fields["response"] = pick.ranking[0].text if pick.ranking else query.samples[0].text
    else:
        fields |= query.model_dump(include={"candidates"})
    return fields | {"id": query.id, "verdict": pick.model_dump()}


class Watcher:
    """Hands each verdict to a `log` and to `on_verdict`.

    `counts` says how many replies `passed` or were `flagged`, and how many got no verdict, because they were
    `dropped` under load or their check `failed`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        log: str | os.PathLike[str] | None = None,
        on_verdict: Callable[[Pick], object] | None = None,
    ) -> None:
        self.counts: Counter[str] = Counter()
        self._pipeline, self._log, self._on_verdict = pipeline, log and Log(log), on_verdict
        self._thread = ThreadPoolExecutor(1, "grm-rerank watching")  # Python lets it finish before exiting.
        self._room, self._lock = threading.Semaphore(MOST_WAITING), threading.Lock()

    def watch(
        self,
        policy: Policy,
        question: Question,
        draft: Draft,
        *,
        context: Context = None,
        tools: Tools = None,
    ) -> None:
        """Return at once, and judge the reply in the background."""
        if self._room.acquire(blocking=False):
            asked = {"question": question, "context": context, "tools": tools}
            # They are copied, because the caller goes on adding to its lists.
            self._thread.submit(
                self._judge, policy, {name: copy(each) for name, each in asked.items()}, draft
            )
        elif (dropped := self._count("dropped")).bit_count() == 1:
            logger.warning("The gate cannot keep up: %d replies have been dropped unjudged", dropped)

    def wait(self) -> None:
        """Wait until every reply so far has its verdict."""
        self._thread.submit(lambda: None).result()

    def record(self, judgement: Judgement) -> None:
        self._count("passed" if in_a_chat(judgement.pick) else "flagged")
        if self._log:
            self._log.write(judgement, self._pipeline.identity(judgement.pick))
        if self._on_verdict:
            self._on_verdict(judgement.pick)

    def _judge(self, policy: Policy, asked: dict[str, Any], draft: Draft) -> None:
        try:
            exchange = Exchange(self._pipeline, Prompt(**asked), policy)
            finish(carried_out(exchange.watched(draft), self._pipeline, lambda _: []))
            for query, pick in exchange.judgements:
                if not (self._log or self._on_verdict or in_a_chat(pick)):
                    logger.warning(
                        "Flagged a reply (%s), at a confidence of %.2f", pick.reason, pick.confidence
                    )
                self.record(Judgement(query, in_a_chat(pick)))
        except Exception as error:  # noqa: BLE001 - its caller has long gone on
            self._count("failed")
            logger.error(
                "A reply was not judged: %s", error if isinstance(error, GrmError) else type(error).__name__
            )
        finally:
            self._room.release()

    def _count(self, name: str) -> int:
        with self._lock:
            self.counts[name] += 1
            return self.counts[name]
