"""How the time of each parser of users' text grows, on ordinary text and on the worst of some awkward ones."""

import json
import timeit

import torch
from machine import hardware
from splits import print_table

from grm_rerank.text.citations import citation_spans
from grm_rerank.text.code import unescaped
from grm_rerank.text.maths import conclusion_of, is_worked_solution
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answer
from grm_rerank.text.words import words

SIZES = (2_000, 20_000, 200_000)  # characters; the first is a long answer's
ORDINARY = "Dr. Hale paid $1,200 for 3 of them [1]. So each cost 1200 / 3 = 400 (see p. 4).\n"
# Each is repeated, since what begins a pattern and never ends it is what makes a parser go back.
AWKWARD = [
    *' \n.("`~*[{-$²。a9',
    *[". ", "A. ", "1.", "1,", "1.\n", "a+", "9^", "= ", "1 a ", "A:\n", "a" * 60 + "\n", "\u0301\u0316"],
    *["[1]", "a.[1] ", "[1](http://", "(Source: ", "(doc 1" + ", doc 1:1" * 25, "```\n", "```a\n"],
    *[
        "\\(",
        "\\boxed{",
        "\\frac",
        "{\\u00eb",
        "{\\\\",
        "</think>",
        ". </think> a",
        "<|channel|>",
        "assistantfinal",
    ],
]
PARSERS = {
    "sentences": sentence_spans,
    "citation marks": citation_spans,
    "traces": final_answer,
    "words and numbers": words,
    "final values": conclusion_of,
    "the same, in a box": lambda text: conclusion_of(f"\\boxed{{{text}9}}"),
    "steps of calculation": is_worked_solution,
    "JSON's escapes": lambda text: unescaped(json.dumps([text])),
}


def milliseconds(parse, unit, size):
    text = (unit * (size // len(unit) + 1))[:size]
    return 1000 * min(timeit.repeat(lambda: parse(text), number=1, repeat=3))


def main() -> None:
    rows = []
    for name, parse in PARSERS.items():
        ordinary = [milliseconds(parse, ORDINARY, size) for size in SIZES]
        worst = [max(milliseconds(parse, unit, size) for unit in AWKWARD) for size in SIZES]
        rows.append([name, *(", ".join(f"{each:.1f}" for each in times) for times in (ordinary, worst))])
    print(f"{hardware(torch.device('cpu'))}; characters: {SIZES}\n")
    print_table(["Milliseconds", "Ordinary text", "The worst awkward text"], rows)


if __name__ == "__main__":
    main()
