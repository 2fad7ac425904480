"""Our rival: the same model, asked whether the context backs each sentence, or for an option's letter."""

from collections import defaultdict

import numpy as np
from scipy.special import softmax

from grm_rerank.backends.protocol import Request, Span, finish, shared_lengths
from grm_rerank.read.case import Background
from grm_rerank.read.encoder import lettered
from grm_rerank.read.units import units_of

_TEMPLATE = {"add_generation_prompt": True, "enable_thinking": False, "return_dict": False}
# The wording matters. On 68 sentences of edited_facts.jsonl, Granite's AUROC was 0.93 with this one, 0.87 if asked
# "Is the claim supported by the document?", and 0.69 to 0.85 with three others.
# On 32 rows of FEVER's dev file, all five got 0.83 to 0.90.
_ASKED = "Document:\n{document}\n\nBased on the document, can we conclude that {claim}? Yes or No?"
# For what says nothing without its question. The better of two, on SQuAD's training answers.
_ANSWERS = 'the answer to "{question}" is "{answer}"'


def document(example):
    return "\n\n".join(text for _, text in Background.of(example.prompt).evidence)


def claim(example, sentence, brief):
    if brief or len(sentence.split()) == 1:
        return _ANSWERS.format(question=example.prompt.question_text, answer=sentence)
    return f'"{sentence}"'


def prompts(tokenizer, example, *, brief=False):
    """The tokens for each sentence of an example's one answer, in the model's chat template."""
    text = document(example)
    chats = [
        [{"role": "user", "content": _ASKED.format(document=text, claim=claim(example, unit.read, brief))}]
        for unit in units_of(example.candidates[0].strip(), "sentences")
    ]
    return [tuple(tokenizer.apply_chat_template(chat, **_TEMPLATE)) for chat in chats]


def yes_and_no(tokenizer):
    return [tokenizer.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No")]


def log_odds_of_yes(backend, examples, *, brief=False):
    """For each sentence of each. Our back end reads a document once for them all, which changes only the time."""
    asked = [prompts(backend.tokenizer, example, brief=brief) for example in examples]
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
