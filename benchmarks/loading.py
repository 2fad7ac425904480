"""Show that loading takes time and memory in proportion to the rows, in every format.

    python benchmarks/loading.py [--rows 10000 100000] [--formats csv parquet]

Each load runs in a process of its own. Memory is the growth of that process's peak resident size, so it
counts what pyarrow holds and leaves out the imports. Reading it needs Linux.
"""

import argparse
import csv
import json
import random
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from grm_rerank.files.examples import load_examples
from grm_rerank.files.queries import load_queries

FORMATS = ["jsonl", "json", "csv", "tsv", "parquet", "xlsx"]
HEADER = ["id", "question", "A", "B", "C", "D", "answer"]
LOADERS = {"load_examples": load_examples, "load_queries": load_queries}


def make_rows(count: int) -> Iterator[list[str]]:
    """Rows of about ARC's size, of random text so that no format compresses them away."""
    rng = random.Random(0)
    for number in range(count):
        options = [rng.randbytes(15).hex() for _ in range(4)]
        yield [f"q{number}", f"What is {rng.randbytes(60).hex()}?", *options, rng.choice("ABCD")]


def write(path: Path, count: int) -> Path:
    records = (dict(zip(HEADER, row, strict=True)) for row in make_rows(count))
    match path.suffix:
        case ".jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        case ".json":
            path.write_text(json.dumps(list(records)))
        case ".csv" | ".tsv":
            with path.open("w", newline="") as file:
                writer = csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t")
                writer.writerows([HEADER, *make_rows(count)])
        case ".parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(records)), path)
        case ".xlsx":
            import openpyxl

            book = openpyxl.Workbook(write_only=True)
            sheet = book.create_sheet()
            for row in [HEADER, *make_rows(count)]:
                sheet.append(row)
            book.save(path)
    return path


def peak_megabytes() -> float:
    # Unlike getrusage, this does not inherit the parent's peak.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measure(loader: str, warm_up: Path, path: Path, count: int) -> tuple[float, float]:
    list(LOADERS[loader](warm_up))
    before, start = peak_megabytes(), time.perf_counter()
    loaded = sum(1 for _ in LOADERS[loader](path))
    seconds = time.perf_counter() - start
    assert loaded == count, f"{path.name}: read {loaded} of {count} rows"
    return seconds, peak_megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[10_000, 100_000], metavar=("FEW", "MANY"))
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    few, many = arguments.rows
    print(f"| Format | Function | s, {few:,} rows | s, {many:,} rows | Ratio | MB, {few:,} | MB, {many:,} |")
    print("|---" * 7 + "|")
    fresh_processes = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh_processes:
        for suffix in arguments.formats:
            paths = {count: write(Path(folder, f"{count}.{suffix}"), count) for count in (1, few, many)}
            for loader in LOADERS:
                (few_s, few_mb), (many_s, many_mb) = (
                    fresh_processes.submit(measure, loader, paths[1], paths[count], count).result()
                    for count in (few, many)
                )
                figures = f"{few_s:.2f} | {many_s:.2f} | {many_s / few_s:.1f} | {few_mb:.0f} | {many_mb:.0f}"
                print(f"| {suffix} | `{loader}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
