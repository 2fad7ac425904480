"""A back end against plain transformers, on bare tokens, so that the models can have tiny vocabularies."""

import numpy as np
import torch
from support import tiny_model

from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.backends.protocol import Request, Span, finish

VOCABULARY = 128
ENDINGS = [(7, 8, 9), (7, 10), (11, 12, 13, 14)]


def small(architecture="llama", **settings):
    return tiny_model(architecture, **{"vocab_size": VOCABULARY, "num_hidden_layers": 4} | settings)


def backend_of(model, **options):
    return LocalBackend(model, tokenizer=object(), **{"device": "cpu", "dtype": "float32"} | options)


def requests(*, head=False, context=6):
    stem = tuple(20 + place * 7 % 60 for place in range(context))
    spans = [(Span(context, context + len(ending)),) for ending in ENDINGS]
    return [
        Request(stem + ending, span, span if head else (), shared=context - 1)
        for ending, span in zip(ENDINGS, spans, strict=True)
    ]


def assert_reads_as(backend, model, layers, *, head=False, context=6, tolerance=2e-4):
    asked = requests(head=head, context=context)
    for request, result in zip(asked, finish(backend.read(asked, layers)), strict=True):
        with torch.no_grad():
            output = model(torch.tensor([request.tokens]), output_hidden_states=True, use_cache=False)
        # Of Gemma 3n's streams, the first.
        hidden = torch.stack([output.hidden_states[layer].flatten(0, -3)[0] for layer in layers])
        states = torch.nn.functional.normalize(hidden[:, context:].float().mean(1), dim=-1)
        np.testing.assert_allclose(result.states[0], states, atol=tolerance)
        if head:
            logprobs = output.logits[0, context - 1 : -1].float().log_softmax(-1)
            expected = logprobs[range(len(logprobs)), request.tokens[context:]]
            np.testing.assert_allclose(result.logprobs[0], expected, atol=10 * tolerance)


def assert_matches(source, model, **options):
    """Part of the way down, and then through the head."""
    backend = backend_of(source)
    assert_reads_as(backend, model, (1, 3), **options)
    assert_reads_as(backend, model, (2,), head=True, **options)
    return backend
