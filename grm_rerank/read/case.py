"""A query made ready for scoring: the texts that the model reads, and the distinct answers that they give."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import multimode

from grm_rerank.read.background import Background, Source
from grm_rerank.read.tools import is_ruled_out
from grm_rerank.records.defaults import Key
from grm_rerank.records.messages import message_text
from grm_rerank.records.picks import ReplyKind
from grm_rerank.records.queries import Kind, Query
from grm_rerank.text.addresses import held_by
from grm_rerank.text.blocks import Span, statements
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
        return Sources(self.background.sources, self.question, self.background.system)

    @cached_property
    def statements(self) -> Callable[[Source], tuple[str, list[Span], Sources]]:
        """Of a source: its text as it was given, where its statements are, and an index of them."""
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
        """Those that an answer may link to."""
        return held_by([self.question, self.background.system, *self.background.sources])

    @property
    def has_passages(self) -> bool:
        """Or results of tools, since the question."""
        return bool(self.background.passages or self.query.tool_results)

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
