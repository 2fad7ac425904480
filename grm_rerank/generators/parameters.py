"""Which sampling parameters a model takes, learnt from its replies: a model's name does not say."""

import logging
import re
from collections.abc import Callable
from typing import Any

from grm_rerank.generators.completions import is_rejection
from grm_rerank.generators.replies import complaint, completion_of
from grm_rerank.text.traces import final_answers

logger = logging.getLogger(__name__)

_DISPENSABLE = ("max_tokens", "chat_template_kwargs", "seed", "top_p", "temperature")
# Not "too large" or "out of range": a wrong value is the caller's to mend.
_NOT_TAKEN = re.compile(
    r"unsupported|not support|unrecognized|unknown|unexpected|not (?:permitted|allowed)|cannot both|deprecated",
    re.IGNORECASE,
)
_OVER_THE_WINDOW = re.compile(r"maximum context length|max_model_len", re.IGNORECASE)


class Parameters:
    """`post` sends one request's body, and gives the reply's JSON."""

    def __init__(self, post: Callable[[dict[str, Any]], Any], thinking_tokens: int) -> None:
        self._post = post
        self._thinking_tokens = thinking_tokens
        self._refused: set[str] = set()
        self._thinks = False

    def post(self, request: dict[str, Any]) -> Any:
        has_room = self._thinks
        reply = self._accepted(request)
        has_room = has_room or "max_tokens" in self._refused
        if has_room or not (self._thinking_tokens and "max_tokens" in request and _is_starved(reply)):
            return reply
        logger.info("The model thinks first, so a sample may take %d more tokens", self._thinking_tokens)
        self._thinks = True
        return self._accepted(request)

    def _accepted(self, request: dict[str, Any]) -> Any:
        refused = self._refused.copy()
        while True:
            body = self._mended(request, refused)
            try:
                reply = self._post(body)
                break
            except Exception as error:
                said = complaint(getattr(error, "body", None)) if is_rejection(error) else ""
                if name := refused_name(said, body):
                    refused.add(name)
                elif self._thinks and "max_tokens" in body and _OVER_THE_WINDOW.search(said):
                    # The room to think does not fit, so the window is the tighter limit.
                    request = {name: value for name, value in request.items() if name != "max_tokens"}
                else:
                    raise
        for name in sorted(refused - self._refused):  # Only a success shows that they were the trouble.
            logger.info("The model does not take %s, so it is no longer sent", name)
        self._refused.update(refused)
        return reply

    def _mended(self, request: dict[str, Any], refused: set[str]) -> dict[str, Any]:
        body = {name: value for name, value in request.items() if name not in refused}
        if "max_tokens" in request and "max_tokens" in refused:  # The mark of OpenAI's reasoning models
            body["max_completion_tokens"] = request["max_tokens"] + self._thinking_tokens
        elif "max_tokens" in request and self._thinks:
            body["max_tokens"] += self._thinking_tokens
        return body


def refused_name(said: str, body: dict[str, Any]) -> str | None:
    named = [name for name in _DISPENSABLE if name in body and re.search(rf"\b{name}\b", said)]
    if not named or not _NOT_TAKEN.search(said):
        return None
    # Of two that may not go together, keep top_p only if it does something.
    return "temperature" if named == ["top_p", "temperature"] and body["top_p"] != 1 else named[0]


def _is_starved(reply: Any) -> bool:
    """Whether the limit ended a sample before its answer began."""
    samples = [choice.sample for choice in completion_of(reply).choices]
    return any(sample.cut_off and not final_answers([sample.text], [True])[0] for sample in samples)
