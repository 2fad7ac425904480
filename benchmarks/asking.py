"""Our rival: the same model, asked whether the context backs each sentence, or for an option's letter."""

from collections import defaultdict

import numpy as np
from scipy.special import softmax

from grm_rerank.backends.protocol import Request, Span, finish, shared_lengths
from grm_rerank.prompt.case import Background
from grm_rerank.prompt.encoder import lettered
from grm_rerank.prompt.units import units_of

_TEMPLATE = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
_BEFORE = "Document:\n{context}\n\nAn assistant was asked: {question}\n\nPart of its reply: "
_AFTER = "\n\nIs everything in that part supported by the document? Reply with only Yes or No."


def document(example):
    return "\n\n".join(text for _, text in Background.of(example.prompt).evidence)


def prompts(tokenizer, example):
    """The tokens for each sentence of an example's one answer, in the model's chat template."""
    before = _BEFORE.format(context=document(example), question=example.prompt.question_text)
    chats = [
        [{"role": "user", "content": before + unit.read + _AFTER}]
        for unit in units_of(example.candidates[0].strip(), "sentences")
    ]
    return [tuple(tokenizer.apply_chat_template(chat, **_TEMPLATE)) for chat in chats]


def yes_and_no(tokenizer):
    return [tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No")]


def log_odds_of_yes(backend, examples):
    """For each sentence of each. Our back end reads a document once for them all, which changes only the time."""
    asked = [prompts(backend.tokenizer, example) for example in examples]
    documents, by_document = list(map(document, examples)), defaultdict(list)
    for text, own in zip(documents, asked, strict=True):
        by_document[text] += own
    shared = {
        text: shared_lengths([min(own), max(own)])[1] if len(own) > 2 else 0
        for text, own in by_document.items()
    }
    words = yes_and_no(backend.tokenizer)
    requests = [
        Request((*tokens, word), predicted=(Span(len(tokens), len(tokens) + 1),), shared=shared[text])
        for text, own in zip(documents, asked, strict=True)
        for tokens in own
        for word in words
    ]
    yes, no = np.array([each.logprobs[0][0] for each in finish(backend.read(requests, []))]).reshape(-1, 2).T
    return np.split(yes - no, np.cumsum(list(map(len, asked)))[:-1])


def lettered_chat(tokenizer, example):
    question, letters = lettered(example.prompt.question_text, example.candidates)
    chat = [{"role": "user", "content": f"{question}\n\nReply with only the letter of the right answer."}]
    return tuple(tokenizer.apply_chat_template(chat, **_TEMPLATE)), letters


def letter_probabilities(backend, examples):
    """For each. Read together, they share the template's opening, which changes only the time."""
    requests = []
    for example in examples:
        tokens, letters = lettered_chat(backend.tokenizer, example)
        last = (Span(len(tokens), len(tokens) + 1),)
        requests += [
            Request((*tokens, *backend.tokenizer.encode(each, add_special_tokens=False)), predicted=last)
            for each in letters
        ]
    logprobs = iter(each.logprobs[0][0] for each in finish(backend.read(requests, [])))
    return [softmax([next(logprobs) for _ in example.candidates]) for example in examples]
