"""Pick for every row of a file, into JSON Lines, in a way that survives being stopped at any moment.

The output is its own record of progress: one whole line for each row done. Beside it, `<out>.run` says which
input, model, direction and options it was begun with.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from grm_rerank.data import QueryRow, scan_queries
from grm_rerank.errors import GrmError, InputError
from grm_rerank.pipeline.decide import Terms
from grm_rerank.pipeline.pipeline import Engine
from grm_rerank.pipeline.streams import pick_stream
from grm_rerank.records import Pick
from grm_rerank.storage import write_atomically

# Rows are scored in fixed blocks. A resumed run then rounds exactly as an unbroken one, and gives the same bytes.
_BLOCK = 32
_LINE_START = b'{"row": '


class Tally(NamedTuple):
    rows: int
    errors: int


@contextmanager
def holding(out: Path) -> Iterator[None]:
    """Keep other runs off `out`. The system frees the lock when a run dies."""
    try:
        with FileLock(_beside(out, "lock"), blocking=False):
            yield
    except Timeout:
        raise InputError(f"another run is writing {out}") from None
    except OSError as error:
        raise GrmError(
            f"cannot write {out}: {error.strerror}. The same command goes on from there"
        ) from error


def run_batch(
    engine: Engine,
    terms: Terms,
    source: Path,
    out: Path,
    *,
    columns: Mapping[str, str],
    sheet: str | None,
    progress: Callable[[int], None],
) -> Tally:
    """The caller is `holding(out)`."""
    with source.open("rb") as file:
        settings = {
            "input": hashlib.file_digest(file, "sha256").hexdigest(),
            "model": engine.reader.source.digest,
            "dtype": engine.reader.source.number_type,
            "device": engine.reader.source.device.type,
            "direction": hashlib.sha256(
                engine.direction.model_dump_json().encode() + engine.direction.vector.tobytes()
            ).hexdigest(),
            "options": [terms.threshold, terms.key, dict(columns), sheet],
        }
    _claim(out, settings)
    done, errors = _keep_whole_lines(out, scan_queries(source, columns=columns, sheet=sheet))
    progress(done)

    repeated = done % _BLOCK
    rows = islice(scan_queries(source, columns=columns, sheet=sheet), done - repeated, None)
    with out.open("ab") as file:
        while len(block := list(islice(rows, _BLOCK))) > repeated:
            outcomes = pick_stream(engine, [row.query for row in block], terms)
            for row, outcome in islice(zip(block, outcomes, strict=True), repeated, None):
                file.write(_line(row, outcome))
                file.flush()
                done += 1
                errors += isinstance(outcome, GrmError)
            repeated = 0
            progress(done)
    return Tally(done, errors)


def _beside(out: Path, ending: str) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.{ending}")


def _line(row: QueryRow, outcome: Pick | GrmError) -> bytes:
    fields = outcome.model_dump() if isinstance(outcome, Pick) else {"error": str(outcome)}
    return json.dumps({"row": row.number, "id": row.id} | fields).encode() + b"\n"


def _not_ours(out: Path) -> InputError:
    return InputError(f"{out} holds lines that this command did not write; name another file, or remove it")


def _claim(out: Path, settings: dict[str, Any]) -> None:
    record = _beside(out, "run")
    if not out.exists() or not out.stat().st_size:
        write_atomically(record, json.dumps(settings).encode())
        out.touch()
        return
    try:
        begun_with = dict(json.loads(record.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        raise _not_ours(out) from None
    if changed := [name for name, value in settings.items() if begun_with.get(name) != value]:
        raise InputError(
            f"the {' and '.join(changed)} changed since {out} was begun (in {begun_with.get('dtype')}, on "
            f"{begun_with.get('device')}); put that back, name another file, or remove it"
        )


def _keep_whole_lines(out: Path, rows: Iterator[QueryRow]) -> Tally:
    """Check each line against its row, and cut off a last one that was torn."""
    done = errors = size = 0
    with out.open("r+b") as file:
        for line in file:
            if not line.endswith(b"\n") and _LINE_START.startswith(line[: len(_LINE_START)]):
                file.truncate(size)
                break
            fields, row = {}, next(rows, None)
            with suppress(ValueError, TypeError):
                fields = dict(json.loads(line))
            if row is None or (fields.get("row"), fields.get("id")) != (row.number, row.id):
                raise _not_ours(out)
            done, errors, size = done + 1, errors + ("error" in fields), size + len(line)
    return Tally(done, errors)
