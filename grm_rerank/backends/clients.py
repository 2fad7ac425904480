"""Clients of OpenAI-compatible servers, which give each server only its own key, and never quote it."""

import os
import re
from collections.abc import Iterable
from typing import Any

from pydantic import HttpUrl

from grm_rerank.errors import InputError

_OPENAI = "https://api.openai.com/v1"
_SHORTEST_REAL_KEY = 8
NO_KEY = "none"  # The client insists on a key, which local servers ignore.


def checked_url(url: str) -> str:
    try:
        return str(HttpUrl(url))
    except ValueError:
        shown = url.rpartition("@")[2]  # What comes before may be a password.
        raise InputError(f"{shown!r:.80} is not a URL, such as http://127.0.0.1:8000/v1") from None


def is_openais(url: str) -> bool:
    """Whether the environment's OPENAI_ variables are meant for this server."""
    # The path counts, since one gateway may stand before several providers.
    return _address(url) in [_address(server) for server in (_OPENAI, os.environ.get("OPENAI_BASE_URL", ""))]


def stranger(client_class: Any, url: str, key: str | None, **options: Any) -> Any:
    """A client that takes nothing from the environment, where the library looks for OpenAI's credentials."""
    client = client_class(base_url=url, api_key=(key or "").strip() or NO_KEY, **options)
    client.organization = client.project = client.admin_api_key = None
    client._custom_headers = {}  # These come from OPENAI_CUSTOM_HEADERS, and no argument turns that off.
    return client


def without_keys(text: str, client: Any) -> str:
    """Hide the client's keys in a text. Servers quote a key whole, or by its two ends, as in sk-proj-****wxyz."""
    for key in _keys_of(client):
        if len(key) < _SHORTEST_REAL_KEY:  # A stand-in such as "x" is part of many words.
            text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text)
            continue
        quoted = re.compile(rf"{re.escape(key[:8])}|[*.…]{re.escape(key[-4:])}")
        words = re.split(r"(\s+)", text.replace(key, "[key]"))
        text = "".join("[key]" if quoted.search(word) else word for word in words)
    return text


def _keys_of(client: Any) -> Iterable[str]:
    headers = getattr(client, "_custom_headers", {}).values()
    tokens = [
        value.split()[-1]
        for value in headers
        if isinstance(value, str) and len(value.strip()) >= _SHORTEST_REAL_KEY
    ]
    keys = [getattr(client, "api_key", None), getattr(client.base_url, "password", None), *tokens]
    return [key.strip() for key in keys if isinstance(key, str) and key.strip() not in ("", NO_KEY)]


def _address(url: str) -> object:
    try:
        address = HttpUrl(url)
    except ValueError:
        return None
    return address.scheme, address.host, address.port, (address.path or "").rstrip("/")
