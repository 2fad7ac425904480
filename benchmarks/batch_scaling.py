"""`grm-rerank batch` on a file and on one with ten times the rows. The times include loading the model."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from splits import MODELS, parser, print_table

WRITERS = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def measure(path, options):
    loading = [f"--{name}={getattr(options, name)}" for name in ("model", "device", "dtype")]
    began = time.perf_counter()
    run = subprocess.Popen(
        [sys.executable, "-m", "grm_rerank", "batch", path, f"{path}.out", *loading],
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def main() -> None:
    arguments = parser(__doc__, MODELS["135M"])
    arguments.add_argument("--rows", type=int, default=100)
    options = arguments.parse_args()
    examples = [
        each
        for each in options.data.read("arc_challenge/ARC-Challenge-Train.jsonl")
        if len(each.candidates) == 4
    ]
    frame = pd.DataFrame(
        [[each.question, *each.candidates] for each in examples], columns=["question", *"ABCD"]
    )
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for ending, write in WRITERS.items():
            figures = []
            for rows in (options.rows, 10 * options.rows):
                write(
                    frame.sample(rows, replace=rows > len(frame), random_state=0),
                    path := Path(folder, f"{rows}.{ending}"),
                )
                figures.append(measure(path, options))
            table.append(
                [
                    ending,
                    *(
                        f"{few:.0f} to {many:.0f} ({many / few:.2f} times)"
                        for few, many in zip(*figures, strict=True)
                    ),
                ]
            )
    print_table([f"{options.rows} rows, then {10 * options.rows}", "Seconds", "Peak MB"], table)


if __name__ == "__main__":
    main()
