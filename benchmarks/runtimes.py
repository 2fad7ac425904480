"""Tokens a second through the model's first layers in int8: ours, ONNX Runtime's and OpenVINO's, taking turns.

It needs `pip install onnx onnxruntime openvino nncf`.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from machine import hardware
from splits import print_table
from transformers import AutoModel

from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.backends.protocol import Request, Span, finish
from grm_rerank.records.defaults import DEFAULT_MODEL

LAYERS, TOKENS, ROUNDS = 2, 512, 7


class Layers(torch.nn.Module):
    def __init__(self, model, embedded):
        super().__init__()
        self.layers, self.positions = model.layers, model.rotary_emb(embedded, torch.arange(TOKENS)[None])
        self.mask = torch.full((1, 1, TOKENS, TOKENS), torch.finfo(torch.float32).min).triu(1)

    def forward(self, hidden):
        for layer in self.layers:
            hidden = layer(hidden, attention_mask=self.mask, position_embeddings=self.positions)
        return hidden


def rivals(layers, embedded, folder):
    # They would post telemetry as they are imported.
    sys.modules["openvino_telemetry"] = None
    os.environ.update(NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
    import nncf
    import onnxruntime
    import openvino
    from onnxruntime.quantization import QuantType, quantize_dynamic

    onnxruntime.disable_telemetry_events()
    torch.onnx.export(
        layers, (embedded,), plain := folder / "plain.onnx", input_names=["hidden"], dynamo=False
    )
    given, threads = embedded.numpy(), torch.get_num_threads()
    quantize_dynamic(
        plain, folder / "int8.onnx", weight_type=QuantType.QInt8, per_channel=True, reduce_range=True
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # It would slow the next in turn.
    session = onnxruntime.InferenceSession(folder / "int8.onnx", settings)
    yield "ONNX Runtime, dynamic", lambda: session.run(None, {"hidden": given})[0]
    core = openvino.Core()
    ways = {
        "OpenVINO, static": lambda model: nncf.quantize(
            model, nncf.Dataset([given]), subset_size=1, model_type=nncf.ModelType.TRANSFORMER
        ),
        "OpenVINO, compressed weights": nncf.compress_weights,
    }
    for title, quantised in ways.items():
        compiled = core.compile_model(
            quantised(core.read_model(plain)), "CPU", {"INFERENCE_NUM_THREADS": threads}
        )
        yield title, lambda compiled=compiled: compiled(given)[0]


@torch.no_grad()
def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default=DEFAULT_MODEL)
    name = arguments.parse_args().model
    backend = LocalBackend(name, device="cpu", dtype="int8", context_cache_gb=0)
    tokens = backend.tokenizer.encode(Path(__file__).with_name("README.md").read_text())[:TOKENS]
    model = AutoModel.from_pretrained(name, dtype=torch.float32, num_hidden_layers=LAYERS)
    embedded = model.embed_tokens(torch.tensor([tokens])) * getattr(model.config, "embedding_multiplier", 1)
    exact = (layers := Layers(model, embedded))(embedded)[0].numpy()
    request = Request(tuple(tokens), tuple(Span(at, at + 1) for at in range(TOKENS)))
    with tempfile.TemporaryDirectory() as folder:
        ways = {"grm-rerank": lambda: finish(backend.read([request], [LAYERS]))[0].states}
        ways |= dict(rivals(layers, embedded, Path(folder)))

    def seconds(way):
        began = time.perf_counter()
        way()
        return time.perf_counter() - began

    def error(states):
        ours, theirs = (
            each / np.linalg.norm(each, axis=1, keepdims=True)
            for each in (states.reshape(exact.shape), exact)
        )
        return np.linalg.norm(ours - theirs, axis=1).mean()

    errors = [error(way()) for way in ways.values()]
    times = np.median([list(map(seconds, ways.values())) for _ in range(ROUNDS)], axis=0)
    print(hardware(torch.device("cpu")), "\n")
    rows = [
        [title, f"{TOKENS / own:.0f}", f"{times[0] / own:.2f}", f"{gap:.1%}"]
        for title, own, gap in zip(ways, times, errors, strict=True)
    ]
    print_table(
        [f"{LAYERS} layers, {TOKENS} tokens", "Tokens a second", "Times ours", "Error of a state"], rows
    )


if __name__ == "__main__":
    main()
