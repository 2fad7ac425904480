"""A query made ready for scoring: the background and the texts that the model reads, and their distinct answers."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from statistics import multimode
from typing import NamedTuple

from grm_rerank.read.reading import CONTEXT_TEMPLATE
from grm_rerank.read.tools import described, is_ruled_out
from grm_rerank.records.calls import written
from grm_rerank.records.defaults import WHAT_TO_DO, Key
from grm_rerank.records.messages import RESULT_ROLES, Message, calls_by_id, message_text
from grm_rerank.records.picks import ReplyKind
from grm_rerank.records.queries import Kind, Prompt, Query
from grm_rerank.text.citations import held_by
from grm_rerank.text.code import unescaped
from grm_rerank.text.keys import grouped
from grm_rerank.text.maths import is_worked_solution
from grm_rerank.text.sentences import Span, sentence_spans, statements
from grm_rerank.text.traces import final_answer, final_answers
from grm_rerank.text.words import Sources

# Earlier turns are written as the last one is, so that a conversation's text only grows.
_ASKED, _ANSWERED, _RESULT = "Question: ", "Answer: ", "Result: "

_DECLINING: tuple[ReplyKind, ...] = ("unwilling", "refusal", "none")
_LEADING_LETTER = re.compile(r"\(?([A-Za-z])[).:]\s+")


class Source(NamedTuple):
    """Something that may back an answer."""

    text: str
    passage: int | None = None  # its index, if it is a passage
    lead: str = ""  # who said it, or the call that gave it
    message: int | None = None  # its index, if it is a message

    @property
    def read(self) -> str:
        return self.lead + self.text


@dataclass(frozen=True)
class Background:
    system: str = ""  # the tools, and the messages that open a chat with instructions
    history: str = ""  # the chat's other turns before the question
    passages: str = ""
    later: str = ""  # the calls since the question, each with its result
    evidence: tuple[Source, ...] = ()  # The assistant's own turns are not evidence.
    is_trimmed: bool = False

    @classmethod
    def of(cls, prompt: Prompt) -> "Background":
        messages, asked_at = prompt.messages, prompt.last_user_turn or 0
        opening = list(takewhile(lambda turn: turn["role"] in ("system", "developer"), messages))
        # A last turn of the assistant's may be the very answer, which must not vouch for itself.
        stop = max(at for at, turn in enumerate(messages) if turn["role"] != "assistant") + 1
        numbered = list(enumerate(messages))
        system, history, later = map(
            _turns,
            (numbered[: len(opening)], numbered[len(opening) : asked_at], numbered[asked_at + 1 : stop]),
        )
        given = [prompt.context] if isinstance(prompt.context, str) else prompt.context or []
        passages = [Source(unescaped(text), index) for index, text in enumerate(given) if text.strip()]
        return cls(
            _lines([described(prompt.tools or ()), *(each.read for each in system)]),
            _lines(each.read for each in history),
            "\n\n".join(each.text for each in passages),
            _lines(each.read for each in later),
            tuple(each for each in (*system, *history, *passages, *later) if each.text),
        )

    @property
    def sources(self) -> list[str]:
        return [each.text for each in self.evidence]

    @property
    def text(self) -> str:
        return _lines([self.system, self.history, self.passages, self.later])

    @property
    def before(self) -> str:
        """The text up to the question."""
        if not self.history:
            return _as_context(_lines([self.system, self.passages]))
        return f"{_as_context(self.system)}{self.history}\n{_as_context(self.passages)}"

    def without(self, count: int, token_starts: Callable[[str], list[int]]) -> "Background":
        """Drop `count` tokens: the oldest turns first, then the last passages, then old results, then instructions."""
        kept = {}
        for name, keeps_its_end in {
            "history": True,
            "passages": False,
            "later": True,
            "system": False,
        }.items():
            starts = token_starts(text := getattr(self, name))
            if count >= len(starts):
                kept[name] = ""
            elif count > 0:
                kept[name] = text[starts[count] :] if keeps_its_end else text[: starts[-count]]
            count -= len(starts)
        return replace(self, evidence=(), is_trimmed=True, **kept)


def _turns(messages: Sequence[tuple[int, Message]]) -> list[Source]:
    """Turn messages into sources, each call with its result. The assistant's words back nothing, so go in `lead`."""
    turns: list[Source] = []
    waiting: list[tuple[object, int]] = []  # the id and the place of each call that has no result yet
    for index, message in messages:
        role, text = message["role"], message_text(message)
        if role == "assistant":
            turns += [Source("", lead=_ANSWERED + said) for said in filter(None, [final_answer(text)])]
            for id_, call in calls_by_id(message):
                waiting.append((id_, len(turns)))
                turns.append(Source("", lead=_ANSWERED + written([call])))
        elif role not in RESULT_ROLES:
            turns += [Source(text, lead=_ASKED if role == "user" else f"{role}: ", message=index)] * bool(
                text
            )
            waiting.clear()
        elif own := _answered(waiting, message.get("tool_call_id")):
            waiting.remove(own)
            place = own[1]
            # The call was held back, and reading it would make its error look familiar.
            if WHAT_TO_DO in text:
                turns[place] = Source("")
                continue
            turns[place] = Source(unescaped(text), lead=f"{turns[place].lead}\n{_RESULT}", message=index)
        else:
            turns.append(Source(unescaped(text), lead=_RESULT, message=index))
    return turns


def _answered(waiting: Sequence[tuple[object, int]], result_id: object) -> tuple[object, int] | None:
    """Find the waiting call that a result answers: the one with its id or, where either has no id, the first."""
    return next((each for each in waiting if result_id in (None, each[0]) or each[0] is None), None)


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _as_context(text: str) -> str:
    return CONTEXT_TEMPLATE.format(context=text) if text else ""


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
class Case:
    query: Query
    question: str
    background: Background
    texts: list[str]  # distinct, and none blank
    rows: list[int | None]  # for each candidate, its place in `texts`
    too_long: list[int]  # the candidates that the model cannot read, and that count as blank
    kind: Kind
    key: Key
    text_kinds: Sequence[ReplyKind] = ()  # Until the model has sorted them, every text counts as a claim.
    unanswering: Collection[int] = ()  # the places of the texts found not to answer the question
    offset: int | None = None  # where the one text begins in its candidate, while that is still being written

    def rows_of(self, indices: Iterable[int]) -> list[int]:
        """Give the places in `texts` of these candidates, leaving out the blank ones."""
        return [row for index in indices if (row := self.rows[index]) is not None]

    def offset_in(self, index: int) -> int:
        """Where a candidate's text begins in it: it may follow spaces or a reasoning trace."""
        if self.offset is not None:
            return self.offset
        return self.query.samples[index].text.rindex(self.texts[self.rows_of([index])[0]])

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.background.sources, self.question, self.background.system)

    @cached_property
    def statements(self) -> Callable[[Source], tuple[str, list[Span], Sources]]:
        """A function that gives a source's original text, the spans of its statements, and an index of them."""
        query = self.query

        @cache
        def of(source: Source) -> tuple[str, list[Span], Sources]:
            text = source.text
            if source.message is not None:
                text = message_text(query.messages[source.message])
            elif source.passage is not None and query.context:
                text = query.context if isinstance(query.context, str) else query.context[source.passage]
            spans = statements(text)
            return text, spans, Sources([unescaped(text[start:end]) for start, end in spans])

        return of

    @cached_property
    def addresses(self) -> set[str]:
        """The addresses that an answer may link to."""
        return held_by([self.question, self.background.system, *self.background.sources])

    @property
    def has_passages(self) -> bool:
        """Whether there are passages, or results that tools have returned since the question."""
        return bool(self.background.passages or self.query.tool_results)

    @property
    def passage_count(self) -> int:
        """How many passages a citation can name by number. It is 0 unless the context is a list."""
        return len(self.query.context) if isinstance(self.query.context, list) else 0

    @cached_property
    def answers(self) -> list[Answer]:
        """The distinct answers. Texts that decline are grouped apart, since a key might find an answer in one."""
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
    if query.tools or kind == "samples":
        barred = {text for text in set(cleaned) if is_ruled_out(text, query.tools)}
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
