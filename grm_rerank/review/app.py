"""The page and its routes, for one person on this machine."""

from collections.abc import Awaitable, Callable
from hmac import compare_digest
from importlib.resources import files
from typing import Annotated, Any

from grm_rerank.errors import GrmError, InputError, needs_extra

with needs_extra("server"):
    from fastapi import Body, FastAPI, Query, Request, Response
    from fastapi.responses import JSONResponse, PlainTextResponse
    from fastapi.staticfiles import StaticFiles

from grm_rerank.review import views
from grm_rerank.review.marks import Label
from grm_rerank.review.session import Filter, Order, Review
from grm_rerank.server.tracing import NO_FASTAPI_TELEMETRY

PAGE_ROWS = 100
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def review_app(review: Review, token: str, flags: dict[str, str]) -> FastAPI:
    """Everything lies under `/token/`. `flags` go into the commands that the page shows."""
    app = FastAPI(openapi_url=None, **NO_FASTAPI_TELEMETRY)
    api = f"/{token}/api"

    @app.middleware("http")
    async def guard(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        if not _is_allowed(request, token):
            return PlainTextResponse("Open the address that `grm-rerank review` printed.", 403, _HEADERS)
        response = await respond(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(GrmError)
    def refusal(_: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 422 if isinstance(error, InputError) else 500)

    @app.get(f"{api}/status")
    def status() -> dict[str, Any]:
        return views.status(review)

    @app.get(f"{api}/rows")
    def rows(
        kind: Filter = "all",
        search: str = "",
        order: Order = "doubtful",
        page: Annotated[int, Query(ge=0)] = 0,
    ) -> dict[str, Any]:
        places = review.listed(kind, search, order)
        page = min(page, max(0, len(places) - 1) // PAGE_ROWS)
        shown = views.previews(review, places[page * PAGE_ROWS :][:PAGE_ROWS].tolist())
        return {"total": len(places), "page": page, "first": page * PAGE_ROWS, "rows": shown}

    @app.get(f"{api}/rows/{{key}}")
    def row(key: str) -> dict[str, Any]:
        return views.detail(review, key)

    @app.put(f"{api}/rows/{{key}}/mark")
    def mark(
        key: str,
        wrong_spans: Annotated[list[tuple[int, int]], Body()],
        label: Annotated[Label | None, Body()] = None,
    ) -> dict[str, Any]:
        review.mark(key, label, wrong_spans)
        return views.detail(review, key)

    @app.post(f"{api}/next")
    def following(
        kind: Filter = "all", search: str = "", order: Order = "doubtful", after: str | None = None
    ) -> dict[str, Any] | None:
        mixes = kind in ("all", "unmarked") and not search.strip()
        item = review.following(review.listed(kind, search, order), after, mixes=mixes)
        return views.detail(review, item.key) if item else None

    @app.post(f"{api}/draw")
    def draw() -> dict[str, Any] | None:
        return views.detail(review, item.key) if (item := review.draw()) else None

    @app.get(f"{api}/curves")
    def curves() -> dict[str, Any]:
        return views.curves(review)

    @app.put(f"{api}/threshold")
    def choose(threshold: Annotated[float, Body(embed=True, ge=0, le=1)]) -> None:
        review.choose(threshold)

    @app.post(f"{api}/save")
    def save(is_adapted: Annotated[bool, Body(embed=True)]) -> dict[str, str]:
        return views.saved(review, flags, is_adapted=is_adapted)

    @app.post(f"{api}/export")
    def export() -> dict[str, Any]:
        return views.exported(review, flags)

    app.post(f"{api}/adapt")(review.adapt)
    app.post(f"{api}/reload")(review.reload)
    app.mount(f"/{token}", StaticFiles(directory=str(files("grm_rerank.review") / "page"), html=True))
    return app


def _is_allowed(request: Request, token: str) -> bool:
    """Any port will do, since the page may be reached through an SSH tunnel."""
    host = request.headers.get("host", "")
    is_local = host.lower().rsplit(":", not host.endswith("]"))[0].strip("[]") in _LOOPBACK
    is_our_page = request.headers.get("origin", f"http://{host}") == f"http://{host}"
    given = request.scope["path"].removeprefix("/").partition("/")[0]
    return is_local and is_our_page and compare_digest(given.encode(errors="replace"), token.encode())
