"""`grm-rerank batch` on a file and on one with ten times the rows.

The time of a run on one row is taken off both, since starting up would hide any growth.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from machine import hardware
from splits import MODELS, parser, print_table

WRITERS = {
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}


def measure(path, options):
    """Seconds, and peak megabytes."""
    loading = [f"--{name}={getattr(options, name)}" for name in ("model", "device", "dtype")]
    command = [sys.executable, "-m", "grm_rerank", "batch", path, f"{path}.out", *loading]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def growth(few, many):
    return f"{few:.0f} to {many:.0f} ({many / few:.2f} times)"


def main() -> None:
    arguments = parser(__doc__, MODELS["135M"])
    arguments.add_argument("--rows", type=int, default=96, help="ARC questions, which the long file repeats")
    arguments.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    options = arguments.parse_args()
    questions = pd.DataFrame(
        [
            [each.question, *each.candidates]
            for each in options.data.arc("Train")
            if len(each.candidates) == 4
        ],
        columns=["question", *"ABCD"],
    )
    short = questions.sample(options.rows, replace=options.rows > len(questions), random_state=0)
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for ending in options.formats:
            runs = []
            for frame in (short[:1], short, pd.concat([short] * 10, ignore_index=True)):
                path = Path(folder, f"{len(frame)}.{ending}")
                WRITERS[ending](frame, path)
                runs.append(measure(path, options))
            (start, _), (few_s, few_mb), (many_s, many_mb) = runs
            table.append(
                [ending, f"{start:.0f}", growth(few_s - start, many_s - start), growth(few_mb, many_mb)]
            )
    print(f"{options.model}, {hardware(torch.device('cpu'))}\n")
    print_table([f"{options.rows} rows, then {10 * options.rows}", "Start, s", "Then, s", "Peak MB"], table)


if __name__ == "__main__":
    main()
