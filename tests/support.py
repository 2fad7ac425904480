"""What several test files share: tiny models, small example sets and servers on loopback."""

import json
import re
import runpy
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import uvicorn
from transformers import AutoConfig, AutoModelForCausalLM

from grm_rerank import Example, load_examples
from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.files.storage import starter_path
from grm_rerank.read.reader import Reader
from grm_rerank.records.defaults import ServerSettings
from grm_rerank.server import bind, create_app

ROOT = Path(__file__).parent.parent
PLAIN = "distilbert/distilgpt2"  # for plumbing that needs real weights
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # for tests marked `chat_model`
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

QUESTION = "Which gas do plants take in for photosynthesis?"
OPTIONS = ["helium", "carbon dioxide", "argon", "neon"]
WHERE = "Where is my order 41?"
WHEN = "When was the Eiffel Tower finished?"
PASSAGE = "The Eiffel Tower was finished in 1889. It stands in Paris, beside the Seine."
LEAVE = "How much leave do staff get?"
HANDBOOK = [
    "Leave must be requested two weeks ahead, through a line manager.",
    "Staff get 25 days of paid leave a year.",
]
SOUND = "Staff get 25 days of paid leave each year."
BAD = "You get 90 days of leave and a free company yacht."
INVENTED = "Everyone also receives a travel voucher worth 900 euros."

_ORDER = {"order_id": {"type": "integer"}, "detail": {"enum": ["brief", "full"]}}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": _ORDER, "required": ["order_id"]},
        },
    }
    for name, description in [("get_order", "Look up an order."), ("cancel_order", "Cancel an order.")]
]

_SHAPE = {
    "vocab_size": 50304,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


def tiny_model(architecture="llama", *, seed=0, attention=None, **settings):
    torch.manual_seed(seed)
    config = AutoConfig.for_model(architecture, **_SHAPE | settings)
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def local_reader(model, **options):
    return Reader(LocalBackend(model, **options))


def starter(task, count):
    return load_examples(starter_path(task))[:count]


@contextmanager
def starter_in(folder):
    """Calibration reads this folder's files in place of the starter set."""
    with pytest.MonkeyPatch.context() as patched:
        for module in ("tasks", "sorters", "shipped", "labelling"):
            patched.setattr(f"grm_rerank.fit.{module}.starter_path", lambda name: folder / f"{name}.jsonl")
        yield


def marked(count, *, noise=0):
    """Options that even a random model can learn: the right one ends in "yes". Every `noise`th label is wrong."""
    examples = []
    for number in range(count):
        right = number % 3
        candidates = [f"{number * 7 + place} {'yes' if place == right else 'no'}" for place in range(3)]
        mislabelled = noise and number % noise == 0
        examples.append(
            Example(question=f"Item {number}?", candidates=candidates, correct=[(right + mislabelled) % 3])
        )
    return examples


def python_blocks(page):
    """A page's code, made to use the 135M model."""
    text = re.sub(r"HuggingFaceTB/SmolLM[\w.-]+|ibm-granite/[\w.-]+", SMALL, page.read_text(encoding="utf-8"))
    return re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run_example(name, *arguments):
    with patch("sys.argv", [name, *arguments]):
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")


def completion(*messages, finish_reason="stop"):
    choices = [
        {"index": index, "finish_reason": finish_reason, "message": {"role": "assistant"} | message}
        for index, message in enumerate(
            each if isinstance(each, dict) else {"content": each} for each in messages
        )
    ]
    usage = {"prompt_tokens": 10, "completion_tokens": len(choices), "total_tokens": 10 + len(choices)}
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": choices,
        "usage": usage,
    }


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def as_message(*calls):
    """An assistant's in OpenAI's form, less its role."""
    functions = [each | {"arguments": json.dumps(each["arguments"])} for each in calls]
    made = [{"id": f"c{at}", "type": "function", "function": each} for at, each in enumerate(functions)]
    return {"content": None, "tool_calls": made}


def in_pieces(text, rng=None):
    at = 0
    while at < len(text):
        yield text[at : (at := at + (rng.randint(0, 12) if rng else 3))]


def streamed(text, *first, finish_reason="stop"):
    """The events of a streamed completion, whose deltas are `first` and then the text's pieces."""
    head = completion() | {"object": "chat.completion.chunk", "usage": None}
    deltas = [*first, *({"content": piece} for piece in in_pieces(text))]
    choices = [{"index": 0, "delta": delta, "logprobs": {"content": [{"token": text}]}} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    for chunk in [*({"choices": [choice]} for choice in choices), {"usage": completion("")["usage"]}]:
        yield f"data: {json.dumps(head | chunk)}\n\n".encode()
    yield b"data: [DONE]\n\n"


@contextmanager
def stand_in(respond, headers=None):
    """A server on loopback that answers with `respond(body) -> (status, JSON, bytes or events)`, and any headers after.

    Yields its URL and its requests. Each one's headers are added to the list `headers`.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
            requests.append(body | {"authorization": self.headers.get("authorization")})
            if headers is not None:
                headers.append(self.headers)
            status, reply, *replied = respond(body)
            if isinstance(reply, Iterator):
                return self.stream(reply)
            content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            self.send_response(status)
            for name, value in replied:
                self.send_header(name, value)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(content)))
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            return self.wfile.write(content)

        def stream(self, events):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            with suppress(ConnectionError), closing(each for each in events) as remaining:
                for event in remaining:
                    self.wfile.write(event)

        def do_GET(self):
            self.do_POST()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()


def serving(reranker, **settings):
    return running(create_app(reranker, ServerSettings(**settings)))


@contextmanager
def running(app):
    """Under real uvicorn, in a thread. Yields its URL."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    listener = bind("127.0.0.1", 0)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        thread.join(10)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
