"""Errors in the form that OpenAI's clients read."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Response


def error_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # ASCII JSON, since a message may name a field that holds half an emoji.
    body = json.dumps(
        {"error": {"message": message, "type": HTTPStatus(status).name.lower(), "code": status}}
    )
    return Response(body, status, headers, media_type="application/json")
