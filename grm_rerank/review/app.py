"""The review page's routes and their replies. They serve one person on this machine."""

import json
import shlex
from collections.abc import Awaitable, Callable, Sequence
from hmac import compare_digest
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Annotated, Any, get_args

import numpy as np

from grm_rerank.errors import GrmError, InputError, needs_extra
from grm_rerank.files.storage import append_line, public_name
from grm_rerank.records.calls import calls_in, written
from grm_rerank.records.messages import calls_by_id, message_text
from grm_rerank.review.estimates import THRESHOLDS, Adaptation
from grm_rerank.review.marks import NEVER_PASSES, NO_CLAIM, Item, Label, Mark
from grm_rerank.review.session import Filter, Order, Review
from grm_rerank.server.telemetry import NO_FASTAPI_TELEMETRY

with needs_extra("server"):
    from fastapi import Body, FastAPI, Query, Request, Response
    from fastapi.responses import JSONResponse, PlainTextResponse
    from fastapi.staticfiles import StaticFiles


PAGE_ROWS = 100
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "Referrer-Policy": "no-referrer",  # The address holds the token.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

_ENOUGH_DRAWS, _ENOUGH_OF_EACH = 30, 10
_MAX_ERRORS = (0.05, 0.1, 0.2)
_PREVIEW = 160  # characters


def review_app(review: Review, token: str, flags: dict[str, str]) -> FastAPI:
    """Build the app, with every route under `/token/`. `flags` go into the commands that the page shows."""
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
        return _status(review)

    @app.get(f"{api}/rows")
    def rows(
        kind: Filter = "all",
        search: str = "",
        order: Order = "doubtful",
        page: Annotated[int, Query(ge=0)] = 0,
    ) -> dict[str, Any]:
        places = review.listed(kind, search, order)
        page = min(page, max(0, len(places) - 1) // PAGE_ROWS)
        shown = _previews(review, places[page * PAGE_ROWS :][:PAGE_ROWS].tolist())
        return {"total": len(places), "page": page, "first": page * PAGE_ROWS, "rows": shown}

    @app.get(f"{api}/rows/{{key}}")
    def row(key: str) -> dict[str, Any]:
        return _detail(review, key)

    @app.put(f"{api}/rows/{{key}}/mark")
    def mark(
        key: str,
        wrong_spans: Annotated[list[tuple[int, int]], Body()],
        label: Annotated[Label | None, Body()] = None,
    ) -> dict[str, Any]:
        review.mark(key, label, wrong_spans)
        return _detail(review, key)

    @app.post(f"{api}/next")
    def following(
        kind: Filter = "all", search: str = "", order: Order = "doubtful", after: str | None = None
    ) -> dict[str, Any] | None:
        mixes = kind in ("all", "unmarked") and not search.strip()
        item = review.following(review.listed(kind, search, order), after, mixes=mixes)
        return _detail(review, item.key) if item else None

    @app.post(f"{api}/draw")
    def draw() -> dict[str, Any] | None:
        return _detail(review, item.key) if (item := review.draw()) else None

    @app.get(f"{api}/curves")
    def curves() -> dict[str, Any]:
        return _curves(review)

    @app.put(f"{api}/threshold")
    def choose(threshold: Annotated[float, Body(embed=True, ge=0, le=1)]) -> None:
        review.choose(threshold)

    @app.post(f"{api}/save")
    def save(is_adapted: Annotated[bool, Body(embed=True)]) -> dict[str, str]:
        return _saved(review, flags, is_adapted=is_adapted)

    @app.post(f"{api}/export")
    def export() -> dict[str, Any]:
        return _exported(review, flags)

    app.post(f"{api}/adapt")(review.adapt)
    app.post(f"{api}/reload")(review.reload)
    app.mount(f"/{token}", StaticFiles(directory=str(files("grm_rerank.review") / "page"), html=True))
    return app


def _is_allowed(request: Request, token: str) -> bool:
    """Require a local host, our own origin and the token. Any port will do, since an SSH tunnel may change it."""
    host = request.headers.get("host", "")
    is_local = host.lower().rsplit(":", not host.endswith("]"))[0].strip("[]") in _LOOPBACK
    is_our_page = request.headers.get("origin", f"http://{host}") == f"http://{host}"
    given = request.scope["path"].removeprefix("/").partition("/")[0]
    return is_local and is_our_page and compare_digest(given.encode(errors="replace"), token.encode())


def _status(review: Review) -> dict[str, Any]:
    table, reranker, adaptation = review.table, review.reranker, review.adaptation
    return {
        "name": review.marks.path.stem,
        "version": review.version,
        "progress": review.progress,
        "failure": review.failure,
        "has_changed": review.has_changed,
        "total": len(table.items),
        "counts": {kind: int(review.passing(kind).sum()) for kind in get_args(Filter)},
        "threshold": review.threshold,
        "gate": reranker
        and f"{review.task or 'Your direction'} on {public_name(reranker.pipeline.reader.model.name)}",
        "is_adapting": review.is_adapting,
        "adaptation": _compared(adaptation) if isinstance(adaptation, Adaptation) else adaptation,
    }


def _previews(review: Review, places: Sequence[int]) -> list[dict[str, Any]]:
    table, is_flagged = review.table, review.is_flagged
    return [
        {
            "key": (item := table.items[place]).key,
            "number": item.number,
            "question": item.query.question_text[:_PREVIEW] if item.query else f"Row {item.number}",
            "answer": (item.error or item.answer)[:_PREVIEW],
            "verdict": _verdict(item, is_flagged[place]),
            "confidence": item.confidence if item.verdict and 0 <= item.confidence <= 1 else None,
            "label": table.label[place] or None,
        }
        for place in places
    ]


def _detail(review: Review, key: str) -> dict[str, Any]:
    item = review.item(key)
    [shown], pick = _previews(review, [place := review.table.places[key]]), json.loads(item.verdict or "{}")
    shown |= {
        "answer": item.answer,
        "error": item.error,
        "drawn": bool(review.table.is_drawn[place]) or item is review.draw(),
    }
    shown |= {"wrong_spans": review.marks.by_key[key].wrong_spans if shown["label"] else []}
    shown |= {name: pick.get(name) for name in ("sentences", "notice", "feedback")}
    if query := item.query:
        shown |= {
            "id": query.id,
            "question": query.question_text,
            "passages": [query.context] if isinstance(query.context, str) else query.context,
            "messages": [
                {
                    "role": each["role"],
                    "text": message_text(each),
                    "calls": [written([call]) for _, call in calls_by_id(each)],
                }
                for each in _before_the_answer(query.messages)
            ],
            "is_a_call": bool(query.uses_tools and calls_in(item.answer)),
            "rivals": [each["text"] for each in pick.get("ranking", [])[1:]],
            "judged_by": None if review.table.is_the_gates[place] else item.task or "your direction",
        }
    return shown


def _curves(review: Review) -> dict[str, Any]:
    """Give the gate's block rate and errors at every threshold, over the rows that it judges."""
    table, (marks, marked) = review.table, review.marked()
    confidences = np.sort(table.confidence[table.is_the_gates & table.is_scored])
    right, drawn = int(marked.right.sum()), int(marked.drawn.sum())
    wanted = {"right": _ENOUGH_OF_EACH - right, "wrong": _ENOUGH_OF_EACH - (len(marks) - right)}
    wanted["drawn"] = min(_ENOUGH_DRAWS - drawn, len(marked.unmarked))
    errors = [
        each and {name: own.tolist() for name, own in each._asdict().items()} for each in marked.errors()
    ]
    return {
        "rows": len(confidences),
        "other_rows": int((table.is_scored & ~table.is_the_gates).sum()),
        "blocked": (np.searchsorted(confidences, THRESHOLDS) / max(1, len(confidences))).tolist(),
        "right_blocked": errors[0],
        "wrong_passed": errors[1],
        "marks": {"right": right, "wrong": len(marks) - right, "drawn": drawn},
        "learnt": int((table.is_the_gates & np.isin(table.label, ["right", "wrong"])).sum()) - len(marks),
        "wanted": {name: more for name, more in wanted.items() if more > 0},
        "certificates": [
            {"max_error": each, "more": marked.draws_to_certify(review.threshold, each)}
            for each in _MAX_ERRORS
            if len(confidences)
        ],
    }


def _saved(review: Review, flags: dict[str, str], *, is_adapted: bool) -> dict[str, str]:
    """Save the gate, and show how to load it. `flags` are the command's options that loading may need too."""
    gate, threshold = review.gate, review.threshold
    if is_adapted:
        if not isinstance(adaptation := review.adaptation, Adaptation):
            raise InputError("Adapt the gate first.")
        gate, threshold = adaptation.direction, adaptation.after.threshold
    gate.with_threshold(threshold).save(path := _new_file(review, "gate", ".safetensors"))
    options = {"direction": str(path)}
    options |= {name: flags[name] for name in ("model", "dtype", "scorer_url") if name in flags}
    loader = "from_server" if "scorer_url" in options else "from_pretrained"
    arguments = ", ".join(
        f"{name.removeprefix('scorer_')}={json.dumps(value, ensure_ascii=False)}"
        for name, value in options.items()
    )
    return {
        "path": str(path),
        "python": f"from grm_rerank import Reranker\n\nreranker = Reranker.{loader}({arguments})",
        "serve": _command("serve", **options),
    }


def _exported(review: Review, flags: dict[str, str]) -> dict[str, Any]:
    """Write all the marks to one file, to learn from, and the random sample to another, to measure and certify on."""
    table, is_drawn = review.table, review.table.is_drawn
    marks = [
        each.model_copy(update={"drawn": key in table.places and bool(is_drawn[table.places[key]])})
        for key, each in list(review.marks.by_key.items())
        if each.label in ("right", "wrong")
    ]
    if not marks:
        raise InputError("There are no marks to export yet.")
    drawn = [each for each in marks if each.drawn]
    fitting = {"start_from" if name in ("direction", "task") else name: each for name, each in flags.items()}
    path = _written(review, "marked", marks)
    files = [{"count": len(marks), "path": path, "commands": [_command("calibrate", path, **fitting)]}]
    if drawn:
        path = _written(review, "drawn", drawn)
        commands = [
            _command("evaluate", path, **flags),
            _command("calibrate", path, max_error="0.1", **fitting),
        ]
        files.append({"count": len(drawn), "path": path, "commands": commands})
    return {"files": files}


def _before_the_answer(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop the assistant's turns at the end, which are the answer itself."""
    return messages[: max(at for at, each in enumerate(messages) if each["role"] != "assistant") + 1]


def _verdict(item: Item, is_flagged: bool) -> str:
    if not item.verdict:
        return "unread" if item.error else "waiting"
    return {NO_CLAIM: "no_claim", NEVER_PASSES: "invalid"}.get(
        item.confidence, "flagged" if is_flagged else "passed"
    )


def _compared(adaptation: Adaptation) -> dict[str, Any]:
    gain = adaptation.gain
    return {
        "before": adaptation.before.model_dump(),
        "after": adaptation.after.model_dump(),
        "gain": {"value": float(gain), "low": gain.low, "high": gain.high},
        "is_better": adaptation.is_better,
    }


def _written(review: Review, kind: str, marks: Sequence[Mark]) -> str:
    path = _new_file(review, kind, ".jsonl")
    try:
        append_line(path, "\n".join(json.dumps(each.as_a_row()) for each in marks).encode())
    except OSError as error:
        raise GrmError(f"Cannot write {path}: {error.strerror}") from error
    return str(path)


def _new_file(review: Review, kind: str, suffix: str) -> Path:
    """Give a path beside the marks that no file has yet."""
    stem = Path(review.marks.path.stem).stem
    names = (f"{stem}-{kind}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
    return next(path for name in names if not (path := review.marks.path.with_name(name)).exists())


def _command(name: str, *arguments: str, **flags: str) -> str:
    options = (word for flag, value in flags.items() for word in (f"--{flag.replace('_', '-')}", value))
    return shlex.join(["grm-rerank", name, *arguments, *options])
