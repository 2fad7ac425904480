"""A query made ready for scoring: the texts that the model reads, and the distinct answers that they give."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from statistics import multimode

from grm_rerank.read.tools import are_allowed, described
from grm_rerank.records.calls import calls_in, calls_of, written
from grm_rerank.records.defaults import Key
from grm_rerank.records.picks import ReplyKind
from grm_rerank.records.queries import Kind, Prompt, Query, message_text
from grm_rerank.text.addresses import held_by
from grm_rerank.text.escapes import unescaped
from grm_rerank.text.keys import grouped
from grm_rerank.text.maths import is_worked_solution
from grm_rerank.text.overlap import Sources
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answers

_DECLINING: tuple[ReplyKind, ...] = ("unwilling", "refusal", "none")
_LEADING_LETTER = re.compile(r"\(?([A-Za-z])[).:]\s+")


@dataclass(frozen=True)
class Answer:
    """One distinct answer."""

    indices: list[int]  # the candidates that give it
    contenders: list[int]  # those of them that may win
    is_unfinished: bool  # all of them were cut off or gave no answer, and another did give one
    kind: ReplyKind = "claim"

    @property
    def declines(self) -> bool:
        """Whether it claims nothing."""
        return self.kind != "claim"


@dataclass(frozen=True)
class Background:
    """All that is read before the question."""

    system: str = ""  # the tools, and the messages that open a chat with instructions
    history: str = ""  # its other earlier turns
    passages: str = ""  # the context, then what tools returned since the question
    # What may back an answer, which the assistant's own turns may not. Each has its index if it is a passage.
    evidence: tuple[tuple[int | None, str], ...] = ()

    @classmethod
    def of(cls, prompt: Prompt) -> "Background":
        turns = [(turn["role"], text) for turn in prompt.earlier_turns if (text := message_text(turn))]
        turns = [(role, unescaped(text) if role == "tool" else text) for role, text in turns]
        lines = [f"{role}: {text}" for role, text in turns]
        opening = len(list(takewhile(lambda turn: turn[0] in ("system", "developer"), turns)))
        given = [prompt.context] if isinstance(prompt.context, str) else prompt.context or []
        sources = [
            *((index, unescaped(passage)) for index, passage in enumerate(given) if passage.strip()),
            *((None, unescaped(result)) for result in prompt.tool_results),
        ]
        passages = "\n\n".join(text for _, text in sources)
        # A turn keeps its role, by which the model can tell a user's guess from a source.
        said = [line for line, (role, _) in zip(lines, turns, strict=True) if role != "assistant"]
        evidence = (*((None, line) for line in said), *sources)
        system, history = lines[:opening], lines[opening:]
        if prompt.tools:  # Whether a call is due depends on those that were made already.
            made = calls_of(prompt.messages[prompt.last_user_turn :])
            system, history = (
                [described(prompt.tools), *system],
                history + [f"called: {written(made)}"] * bool(made),
            )
        return cls("\n".join(system), "\n".join(history), passages, evidence)

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.system, self.history, self.passages]))

    def without(self, count: int, token_starts: Callable[[str], list[int]]) -> "Background":
        """Less `count` tokens: the oldest turns go first, then the last passages, and the instructions last."""
        starts = token_starts(self.history)
        history = self.history[starts[count] :] if count < len(starts) else ""
        count -= len(starts)
        kept = []
        for text in (self.passages, self.system):
            starts = token_starts(text)
            kept.append(text if count <= 0 else text[: starts[-count]] if count < len(starts) else "")
            count -= len(starts)
        return Background(system=kept[1], history=history, passages=kept[0])


@dataclass(frozen=True)
class Case:
    query: Query
    question: str
    background: Background
    texts: list[str]  # distinct, and none blank
    rows: list[int | None]  # for each candidate, its place in `texts`
    too_long: list[int]  # the candidates that the model cannot read, and that count as blank
    kind: Kind
    key: Key
    text_kinds: Sequence[ReplyKind] = ()  # Until the model has said, every text is a claim,
    unanswering: Collection[int] = ()  # and answers the question. These are the places of those that do not.
    offset: int | None = None  # of the one text in its candidate, if that is not yet whole

    def rows_of(self, indices: Iterable[int]) -> list[int]:
        """The places in `texts` of these candidates, less the blank ones."""
        return [row for index in indices if (row := self.rows[index]) is not None]

    def offset_in(self, index: int) -> int:
        """Where a candidate's text begins in it: it may follow spaces or a reasoning trace."""
        if self.offset is not None:
            return self.offset
        return self.query.samples[index].text.rindex(self.texts[self.rows_of([index])[0]])

    @cached_property
    def sources(self) -> Sources:
        return Sources([text for _, text in self.background.evidence], self.question)

    @cached_property
    def addresses(self) -> set[str]:
        """Those that an answer may link to."""
        return held_by([self.question, *(text for _, text in self.background.evidence)])

    @property
    def passage_count(self) -> int:
        """Only in a list of passages does a number name one."""
        return len(self.query.context) if isinstance(self.query.context, list) else 0

    @cached_property
    def answers(self) -> list[Answer]:
        """Those that decline are grouped apart, since a key may find an answer's value in one."""
        kinds = [
            row if row is None else self.text_kinds[row] if self.text_kinds else "claim" for row in self.rows
        ]
        claims = [
            self.texts[row] if row is not None and kind == "claim" else ""
            for row, kind in zip(self.rows, kinds, strict=True)
        ]
        groups, samples = grouped(self.question, claims, self.kind, self.key), self.query.samples
        # A chat model gives its answer first and then goes on, so what a length limit took was only the rest.
        has_answered = [
            row not in self.unanswering
            and (not sample.cut_off or (self.key == "auto" and _has_a_whole_sentence(claim)))
            for sample, claim, row in zip(samples, claims, self.rows, strict=True)
        ]

        def finished(group: list[int]) -> list[int]:
            whole = [index for index in group if not samples[index].cut_off]
            return [index for index in whole if has_answered[index]] or whole or group

        answered = [any(has_answered[index] for index in group) for group in groups]
        answers = [
            Answer(group, finished(group), any(answered) and not done)
            for group, done in zip(groups, answered, strict=True)
        ]
        for declining in _DECLINING:
            if indices := [index for index, kind in enumerate(kinds) if kind == declining]:
                commonest = multimode(self.rows[index] for index in finished(indices))
                contenders = [index for index in finished(indices) if self.rows[index] in commonest]
                answers.append(Answer(indices, contenders, is_unfinished=False, kind=declining))
        return answers


def prepare(
    query: Query,
    kind: Kind,
    key: Key = None,
    too_long: Callable[[str, Sequence[str]], Collection[str]] = lambda question, texts: (),
) -> Case:
    samples, question = query.samples, query.question_text.strip()
    cleaned = final_answers([sample.text for sample in samples], [sample.cut_off for sample in samples])
    cleaned = ["" if sample.filtered else text for sample, text in zip(samples, cleaned, strict=True)]
    if query.tools is not None:
        barred = {text for text in set(cleaned) if not are_allowed(calls_in(text), query.tools)}
        cleaned = ["" if text in barred else text for text in cleaned]
    if kind == "options":
        cleaned = _without_letters(cleaned)
    distinct = list(dict.fromkeys(filter(None, cleaned)))
    unread = too_long(question, distinct)
    row_of = {text: row for row, text in enumerate(text for text in distinct if text not in unread)}
    return Case(
        query=query,
        question=question,
        background=Background.of(query),
        texts=list(row_of),
        rows=[row_of.get(text) for text in cleaned],
        too_long=[index for index, text in enumerate(cleaned) if text in unread],
        kind=kind,
        key=key,
    )


def _has_a_whole_sentence(text: str) -> bool:
    return len(sentence_spans(text)) > 1 and not is_worked_solution(text)


def _without_letters(options: list[str]) -> list[str]:
    """Drop "A) ", "B) " and so on, but only from a whole run of them: "E. coli" alone is an answer."""
    matches = [match for option in options if (match := _LEADING_LETTER.match(option))]
    places = [ord(match[1].lower()) - ord("a") for match in matches]
    if len(options) < 2 or places != list(range(len(options))):
        return options
    return [match.string[match.end() :] for match in matches]
