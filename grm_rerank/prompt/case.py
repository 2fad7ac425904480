"""A query made ready for scoring: the texts that the model reads, and the distinct answers that they give."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from grm_rerank.errors import InputError
from grm_rerank.records import Kind, Query, message_text
from grm_rerank.text.keys import Key, key_function

_LEADING_LETTER = re.compile(r"\(?([A-Za-z])[).:]\s+")


@dataclass(frozen=True)
class Answer:
    """One distinct answer."""

    indices: list[int]  # the candidates that give it
    contenders: list[int]  # those of them that may win
    cut_off: bool  # all of them were cut off by length, and another answer was not


@dataclass(frozen=True)
class Case:
    query: Query
    question: str
    history: str  # the chat's earlier turns
    passages: str  # the context, then what tools returned since the question
    texts: list[str]  # distinct, and none blank
    rows: list[int | None]  # for each candidate, its place in `texts`
    answers: list[Answer]

    def rows_of(self, indices: Iterable[int]) -> list[int]:
        """The places in `texts` of these candidates, less the blank ones."""
        return [row for index in indices if (row := self.rows[index]) is not None]


def final_answer(text: str) -> str:
    """What follows a reasoning trace. A trace that never closes gave no answer."""
    answer = text.rpartition("</think>")[2].strip()
    return "" if answer.startswith("<think>") else answer


def prepare(query: Query, kind: Kind, key: Key = None) -> Case:
    samples = query.samples
    cleaned = [final_answer(sample.text) for sample in samples]
    if kind == "options":
        cleaned = _without_letters(cleaned)
    row_of = {text: row for row, text in enumerate(dict.fromkeys(filter(None, cleaned)))}

    groups = _group(cleaned, kind, key)
    any_finished = any(not samples[index].cut_off for group in groups for index in group)
    answers = []
    for group in groups:
        finished = [index for index in group if not samples[index].cut_off]
        answers.append(Answer(group, finished or group, cut_off=any_finished and not finished))

    earlier = query.messages[: query.last_user_turn]
    tool_results = [message_text(turn) for turn in query.messages[len(earlier) :] if turn["role"] == "tool"]
    return Case(
        query=query,
        question=query.question_text.strip(),
        history="\n".join(f"{turn['role']}: {text}" for turn in earlier if (text := message_text(turn))),
        passages="\n\n".join([*query.passages, *filter(None, tool_results)]),
        texts=list(row_of),
        rows=[row_of.get(text) for text in cleaned],
        answers=answers,
    )


def _without_letters(options: list[str]) -> list[str]:
    """Drop "A) ", "B) " and so on, but only from a whole run of them: "E. coli" alone is an answer."""
    matches = [match for option in options if (match := _LEADING_LETTER.match(option))]
    places = [ord(match[1].lower()) - ord("a") for match in matches]
    if len(options) < 2 or places != list(range(len(options))):
        return options
    return [match.string[match.end() :] for match in matches]


def _group(texts: list[str], kind: Kind, key: Key) -> list[list[int]]:
    """The indices of the usable texts, grouped by the answer that they give."""
    answer_of = key_function(key, kind)
    groups: dict[Hashable, list[int]] = {}
    for index, text in enumerate(texts):
        try:
            if text and (answer := answer_of(text)) is not None:
                groups.setdefault(answer, []).append(index)
        except Exception as error:
            raise InputError(f"the key failed on candidate {index}: {error!r}") from error
    return list(groups.values())
