"""Errors in the form that OpenAI's clients read."""

import json
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import Response
from starlette.exceptions import HTTPException


class UpstreamError(HTTPException):
    """`fields` are those of the upstream's error by which programs tell one cause from another."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str], fields: Mapping[str, str]
    ) -> None:
        super().__init__(status, message, headers)
        self.fields = fields


def error_response(
    status: int,
    message: str,
    headers: Mapping[str, str] | None = None,
    fields: Mapping[str, str] | None = None,
) -> Response:
    error = {"message": message, "type": HTTPStatus(status).name.lower(), "code": status, **(fields or {})}
    # ASCII JSON, since a message may name a field that holds half an emoji.
    return Response(json.dumps({"error": error}), status, headers, media_type="application/json")
