"""The server on loopback: 32 steady clients, then ten times the load that it can serve."""

import asyncio
import itertools
import json
import re
import subprocess
import sys
import time
from collections import Counter
from statistics import median

import torch
from machine import hardware, megabytes
from splits import MODELS, parser, print_table

from grm_rerank import Reranker


async def request(port, path, body=None):
    """The status and the body of the reply. A bare socket leaves the cores to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    method, content = ("POST", json.dumps(body).encode()) if body else ("GET", b"")
    head = f"{method} {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Type: application/json"
    writer.write(f"{head}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)
    headers = await reader.readuntil(b"\r\n\r\n")
    status, length = int(headers.split()[1]), int(re.search(rb"content-length: (\d+)", headers)[1])
    reply = json.loads(await reader.readexactly(length))
    writer.close()
    return status, reply


async def steady(port, bodies, seconds):
    replies, upcoming, began = [], itertools.cycle(bodies), time.perf_counter()

    async def client():
        while time.perf_counter() - began < seconds:
            replies.append(await request(port, "/v1/pick", next(upcoming)))

    await asyncio.gather(*(client() for _ in range(32)))
    return replies, len(replies) / (time.perf_counter() - began)


async def beside_a_long_one(port, bodies, long):
    """A short request's seconds alone, then while a long one is being scored; and the long one's."""

    async def seconds(body):
        began = time.perf_counter()
        assert (await request(port, "/v1/pick", body))[0] == 200
        return time.perf_counter() - began

    alone, beside = [await seconds(body) for body in bodies[:10]], []
    running, upcoming = asyncio.create_task(seconds(long)), itertools.cycle(bodies)
    while not running.done():
        beside.append(await seconds(next(upcoming)))
    return alone, beside, running.result()


async def overload(port, bodies, rate, seconds, process):
    calls, waits, memory, began = [], [], [], time.perf_counter()

    async def watch():
        for _ in range(seconds):
            asked = time.perf_counter()
            assert (await request(port, "/health"))[0] == 200
            waits.append(time.perf_counter() - asked)
            memory.append(megabytes(process, peak=False))
            await asyncio.sleep(1)

    watching = asyncio.create_task(watch())
    for number, body in zip(range(int(rate * seconds)), itertools.cycle(bodies), strict=False):
        await asyncio.sleep(began + number / rate - time.perf_counter())
        calls.append(asyncio.create_task(request(port, "/v1/pick", body)))
    await watching
    return Counter(status for status, _ in await asyncio.gather(*calls)), max(waits), memory


def main() -> None:
    arguments = parser(__doc__, MODELS["135M"])
    arguments.add_argument("--seconds", type=int, default=60)
    options = arguments.parse_args()
    examples = options.data.arc("Dev")[:100]
    bodies = [
        {"id": at, "question": each.question, "candidates": each.candidates}
        for at, each in enumerate(examples)
    ]
    passages = " ".join(dict.fromkeys(each.context for each in options.data.squad("train")))
    long = {
        "question": "Which?",
        "context": passages[:20_000],
        "candidates": [f"{n} is the right one" for n in range(900)],
    }
    reranker = Reranker.from_pretrained(options.model, device=options.device, dtype=options.dtype)
    winners = [reranker.pick(each.question, each.candidates).index for each in examples]

    def library_rate():
        began = time.perf_counter()
        return len(list(reranker.pick_many(bodies))) / (time.perf_counter() - began)

    loading = [f"--{name}={getattr(options, name)}" for name in ("model", "device", "dtype")]
    with subprocess.Popen(
        [sys.executable, "-m", "grm_rerank", "serve", "--port=0", *loading], stderr=subprocess.PIPE
    ) as server:
        try:
            port = next(
                int(match[1]) for line in server.stderr if (match := re.search(rb"127\.0\.0\.1:(\d+)", line))
            )
            alone, beside, longest = asyncio.run(beside_a_long_one(port, bodies, long))
            before = library_rate()
            replies, rate = asyncio.run(steady(port, bodies, options.seconds))
            library = (before + library_rate()) / 2
            statuses, wait, memory = asyncio.run(
                overload(port, bodies, 10 * rate, options.seconds // 2, server.pid)
            )
        finally:
            server.terminate()

    same = sum(status == 200 and pick["index"] == winners[pick["id"]] for status, pick in replies)
    print(f"{options.model}, {hardware(torch.device('cpu'))}\n")
    print_table(
        ["Load", "Result"],
        [
            [
                f"32 clients for {options.seconds} s: statuses",
                str(dict(Counter(status for status, _ in replies))),
            ],
            ["the same winner as `pick`", f"{same} of {len(replies)}"],
            ["requests a second", f"{rate:.1f}, {rate / library:.0%} of `pick_many`'s {library:.1f}"],
            [f"ten times that for {options.seconds // 2} s: statuses", str(dict(statuses))],
            [
                f"a short request, alone; beside one of {len(json.dumps(long)) // 1000} KB ({longest:.0f} s)",
                f"{median(alone):.2f} s; {median(beside):.2f} s, and {max(beside):.2f} s at most",
            ],
            ["slowest `/health`", f"{wait:.2f} s"],
            [
                "MB at the start, the middle and the end",
                ", ".join(f"{memory[at]:.0f}" for at in (0, len(memory) // 2, -1)),
            ],
        ],
    )


if __name__ == "__main__":
    main()
