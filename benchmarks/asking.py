"""The gate's rival: the same model, asked whether the context backs each sentence."""

import numpy as np

from grm_rerank.backends.protocol import Request, Span, finish
from grm_rerank.prompt.case import Background
from grm_rerank.prompt.units import units_of

_BEFORE = "Document:\n{context}\n\nAn assistant was asked: {question}\n\nPart of its reply: "
_AFTER = "\n\nIs everything in that part supported by the document? Reply with only Yes or No."


def prompts(tokenizer, example):
    """The tokens for each sentence of an example's one answer, in the model's chat template."""
    context = "\n\n".join(text for _, text in Background.of(example.prompt).evidence)
    before = _BEFORE.format(context=context, question=example.prompt.question_text)
    chats = [
        [{"role": "user", "content": before + unit.read + _AFTER}]
        for unit in units_of(example.candidates[0].strip(), "sentences")
    ]
    options = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
    return [tuple(tokenizer.apply_chat_template(chat, **options)) for chat in chats]


def yes_and_no(tokenizer):
    return [tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No")]


def log_odds_of_yes(backend, example):
    """For each sentence. Our back end reads the context once for them all, which changes only the time."""
    asked = prompts(backend.tokenizer, example)
    context = "\n\n".join(text for _, text in Background.of(example.prompt).evidence)
    shared = len(backend.tokenizer.encode(context))
    requests = [
        Request((*tokens, word), predicted=(Span(len(tokens), len(tokens) + 1),), shared=shared)
        for tokens in asked
        for word in yes_and_no(backend.tokenizer)
    ]
    yes, no = np.array([each.logprobs[0][0] for each in finish(backend.read(requests, []))]).reshape(-1, 2).T
    return yes - no
