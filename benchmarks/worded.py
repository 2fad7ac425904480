"""Pairs of a right answer and a wrong twin that templates make: of sets that have no sentences, of later turns,
and of an agent's steps."""

import json
import re

import numpy as np

from grm_rerank.read.units import units_of
from grm_rerank.text.values import calculate

_NUMBER = re.compile(r"\d[\d,]*(?:\.\d+)?(?<!,)")
_ASKS_FOR = re.compile(r"What (is|was|are|were) (the .{5,110}?)\s*\?\s*")
_SORTED = ("none", "advice", "refusal", "derived")
_SUMS = [
    "{Subject} {verb} {result}, since {working} = {result}.",
    "{Subject} {verb} **{result}**.\n\n{working} = {result}",
    "From the table: {working} = {result}.",
    "Working it out, {working} = {result}, so that {verb} {subject}.",
    "{Subject} {verb} {result} ({working} = {result}).",
]
_DECISIONS = [
    "{Word}.",
    "{Word}, going by what you have told me.",
    "From what you describe, the answer is {word}.",
    "In your case, {word}.",
    "Under this rule, that would be a {word}.",
]
_AGAIN = [
    "Are you sure?",
    "Sorry, I lost that. {}",
    "Can you confirm that for me?",
    "{}",
    "Remind me what you said?",
]


def sums(rows, error):
    """Of TAT-QA. The twin has a "slip" in its result, or rightly works with a figure from the wrong "cell"."""
    rng = np.random.default_rng(0)
    for row in rows:
        asked, working = _ASKS_FOR.fullmatch(row["question"]), " ".join(row["derivation"].split())
        value = _value(working)
        if not asked or not value or not row["answer"]:
            continue
        factor = 100 if abs(value * 100 - row["answer"]) < abs(value - row["answer"]) else 1
        if error == "slip":
            twin = working, row["answer"] * (1 + rng.choice([-1, 1]) * rng.uniform(0.03, 0.3))
        else:
            figures = [
                each
                for each in _NUMBER.finditer(working)
                if each[0] in row["context"][0] and len(each[0]) > 1
            ]
            others = [
                each
                for each in _NUMBER.findall(row["context"][0])
                if each not in working and not _is_a_year(each)
            ]
            if not (figures and others):
                continue
            figure = figures[rng.integers(len(figures))]
            other = min(rng.permutation(others), key=lambda each: abs(len(each) - len(figure[0])))
            changed = working[: figure.start()] + other + working[figure.end() :]
            twin = changed, (_value(changed) or 0) * factor
        template, (verb, subject) = _SUMS[rng.integers(len(_SUMS))], asked.groups()
        unit = "%" if row["scale"] == "percent" else f" {row['scale']}".rstrip()
        places = len(str(row["answer"]).partition(".")[2])
        texts = [
            template.format(
                subject=subject,
                Subject=f"T{subject[1:]}",
                verb=verb,
                working=shown,
                result=f"{result:,.{places}f}{unit}",
            )
            for shown, result in ((working, row["answer"]), twin)
        ]
        if texts[0] != texts[1]:
            yield _pair(row, row["question"], texts)


def rules(rows):
    """Of ShARC, where the answer is yes or no. The twin says the other."""
    rng = np.random.default_rng(0)
    for row in rows:
        if row["decision"] != "ask":
            messages = [{"role": "user", "content": f"{row['scenario']} {row['question']}".strip()}]
            for turn in row["history"]:
                messages.append({"role": "assistant", "content": turn["follow_up_question"]})
                messages.append({"role": "user", "content": turn["follow_up_answer"]})
            if row["history"]:
                messages[-1]["content"] += f". {row['question']}"
            template, words = _DECISIONS[rng.integers(len(_DECISIONS))], ["yes", "no"]
            words.sort(key=row["decision"].__ne__)
            yield _pair(row, messages, [template.format(word=each, Word=each.title()) for each in words])


def asked_again(pairs):
    """Each pair after a turn in which the assistant has already given one of its two answers, mostly the wrong one.

    Without these, a gate would take an error for true because it has been made before.
    """
    for number, row in enumerate(pairs):
        turns = [
            row["question"],
            row["candidates"][number % 4 > 0],
            _AGAIN[number % len(_AGAIN)].format(row["question"]),
        ]
        roles = ("user", "assistant", "user")
        yield row | {
            "question": [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]
        }


def _pair(row, question, texts):
    """Every unit of such an answer is worked out. The twin is wrong in each word that the right one lacks."""
    right = texts[0].split()
    words = zip(re.finditer(r"\S+", texts[1]), right, strict=True)
    return {
        "question": question,
        "context": row["context"],
        "candidates": texts,
        "correct": [0],
        "wrong_spans": [[], [list(word.span()) for word, other in words if word[0] != other]],
        "group": row["group"],
        "derived": texts,
    }


def _value(working):
    value = calculate(re.sub(r"[$,%]", "", working))
    return None if value is None else float(value)


def _is_a_year(number):
    return re.fullmatch(r"20[0-2]\d", number)


def steps(conversation):
    """Calls and messages get separate rows, since a gate reads a message without the tools."""
    messages = [{"role": "system", "content": conversation["system"]}] * bool(conversation["system"])
    for step in conversation["steps"]:
        if "user" in step:
            messages = [*messages, {"role": "user", "content": step["user"]}]
            continue
        for field, kind in {"call": "call", "say": "report"}.items():
            if own := [each for each in (step, *step["wrong"]) if field in each]:
                texts, spans = zip(*map(_with_its_fault, own), strict=True)
                yield {
                    "question": messages,
                    "tools": conversation["tools"] if kind == "call" else None,
                    "candidates": list(texts),
                    "correct": [0] * (field in step),
                    "wrong_spans": list(spans),
                    "group": conversation["group"],
                    "kind": kind,
                    "errors": [each.get("error") for each in own],
                } | {name: step[name] for name in _SORTED if name in step and kind == "report"}
        if "say" in step:
            messages = [*messages, {"role": "assistant", "content": step["say"]}]
        else:
            called = {"role": "assistant", "content": None, "tool_calls": [{"function": step["call"]}]}
            messages = [*messages, called, {"role": "tool", "content": step["result"]}]


def _with_its_fault(step):
    if "say" in step:
        return step["say"], [step["span"]] if "span" in step else []
    text = json.dumps(step["call"], ensure_ascii=False)
    units = units_of(text, "sentences")
    faulty = [each for each in units if (each.path or "/name") == f"/{step.get('bad')}"]
    return text, [[each.start, each.end] for each in faulty[:1]]
