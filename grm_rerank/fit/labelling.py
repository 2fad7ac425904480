"""Make labels automatically: match samples against gold answers, or plant errors in trusted answers."""

import json
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cache, partial
from typing import TypeAlias

from grm_rerank.direction.direction import Direction
from grm_rerank.errors import InputError
from grm_rerank.files.storage import starter_path
from grm_rerank.fit.finding import Progress, Settings, find_direction, no_progress
from grm_rerank.fit.shipped import shipped_direction
from grm_rerank.fit.tasks import cached
from grm_rerank.read.case import Background
from grm_rerank.read.reader import Reader
from grm_rerank.records.calls import calls_in, written
from grm_rerank.records.defaults import Key
from grm_rerank.records.queries import Example, Query
from grm_rerank.text.citations import citation_spans
from grm_rerank.text.keys import grouped, key_function, normalised
from grm_rerank.text.maths import conclusion_of, is_a_number, is_worked_solution, marks_its_result
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answer
from grm_rerank.text.words import Sources, words

# judge(question, candidate, gold answers) -> whether the candidate is right
Judge: TypeAlias = Callable[[str, str, list[str]], bool]

_TASK = "matching"
_GOLDS_SHOWN = 4
_OPTION_LETTERS = set("ABCDEFGHIJ")
# The log-odds that a sample is right before the model has read it, by whether it holds a gold answer's words.
_PRIOR = {True: 2.0, False: -1.5}
_READS_WELL = 0.85  # an AUROC on the starter set, out of fold. Below it, the words alone decide.

_NUMBER = re.compile(r"(?<![\d.,])(?<!^)\d+(?:[.,]\d+)*|^\d+(?>(?:[.,]\d+)*)(?![.)] )", re.MULTILINE)
_NAME = re.compile(r"\b[A-ZÀ-Þ][a-zß-ÿ]+(?: [A-ZÀ-Þ][a-zß-ÿ]+)*")
_MID_SENTENCE = re.compile(r"(?<=[\w,] )")
_NEGATED = re.compile(r"\b(is|are|was|were|has|have|must|will|may|should|can) ?not\b")
_AFFIRMED = re.compile(r"\b(?:is|are|was|were|must|will|may|should|can)(?= (?!not?\b|never\b)\w)")


def default_judge(reader: Reader, key: Key, progress: Progress = no_progress) -> Judge:
    """Make a judge that matches samples to gold answers. A key other than "auto" or "math" decides as in voting."""
    direction = cache(partial(_direction, reader, progress))

    def judge(question: str, candidate: str, golds: list[str]) -> bool:
        golds = [gold for gold in golds if gold.strip()]
        if key not in (None, "auto", "math"):
            return any(_has_the_key(key, question, candidate, gold) for gold in golds)
        verdicts = [by_form(question, candidate, gold) for gold in golds]
        if any(verdicts) or None not in verdicts:
            return any(verdicts)
        golds.sort(key=lambda gold: not _holds(question, candidate, gold))
        holds = _holds(question, candidate, golds[0])
        if (direction().held_out.auroc or 0.0) < _READS_WELL:
            return holds
        if not reader.can_read(query := _asking(question, golds, [candidate])):
            return holds
        return _PRIOR[holds] + _log_odds(reader, direction(), query) > 0

    return judge


def by_form(question: str, candidate: str, gold: str) -> bool | None:
    """Say from its form alone whether the candidate matches the gold answer, or give None if a model must read it."""
    if wanted := calls_in(gold):
        return written(calls_in(candidate)) == written(wanted)
    if not candidate.strip() or normalised(candidate) == normalised(gold) or _is_the_letter(candidate, gold):
        return bool(candidate.strip())
    given, right = conclusion_of(candidate, question), conclusion_of(gold, question)
    if not (given and right and (_is_a_result(gold) or "\\" in gold)):
        return None
    # Words around a value may deny it, and a sentence without a number may give it in words.
    if not (marks_its_result(candidate) or (given.is_bare and any(map(str.isdigit, candidate)))):
        return None
    if len(grouped(question, [candidate, gold], "samples", "auto")) == 1:
        return True
    are_numbers = all(isinstance(each, Fraction) for each in (*given.values, *right.values))
    return False if are_numbers and set(given.values).isdisjoint(right.values) else None


def _is_the_letter(candidate: str, gold: str) -> bool:
    return gold.upper() in _OPTION_LETTERS and normalised(candidate).upper() == gold.upper()


def _is_a_result(text: str) -> bool:
    return is_a_number(text) or marks_its_result(text) or is_worked_solution(text)


def _has_the_key(key: Key, question: str, candidate: str, gold: str) -> bool:
    answer_of = key_function(key, "samples", question, [candidate])
    if (answer := answer_of(candidate)) is None:
        return False
    # A key that looks for "Answer: ..." may well fail on a bare gold answer.
    with suppress(LookupError, ValueError, AttributeError, TypeError):
        if answer == answer_of(gold):
            return True
    return key != "json" and _phrase(str(answer)) == _phrase(gold)


def _holds(question: str, text: str, gold: str) -> bool:
    """Whether it concludes with the gold value, or has the gold answer's words in their order."""
    given, right = conclusion_of(text, question), conclusion_of(gold, question)
    if given and right and (_is_a_result(gold) or _is_a_result(text) or "\\" in gold):
        if set(right.values) <= set(given.values):
            return True
        if any(map(str.isdigit, gold)) and (len(given.values) == 1 or _is_a_result(text)):
            return False
    if gold in _OPTION_LETTERS:  # The letter A is not the word "a".
        return re.search(rf"\b{gold}\b", text, re.ASCII) is not None
    return f" {' '.join(_phrase(gold))} " in f" {' '.join(words(text) if words(gold) else text.split())} "


def _phrase(text: str) -> list[str]:
    """Normalise as SQuAD and TriviaQA do, but drop only a leading article: "Vitamin A" needs its last word."""
    found = words(text) or text.split()
    return found[1:] if len(found) > 1 and found[0] in ("a", "an", "the") else found


def _asking(question: str, golds: Sequence[str], candidates: Sequence[str]) -> Query:
    context = f"The right answer is: {' / '.join(golds[:_GOLDS_SHOWN])}"
    return Query(question=question, context=context, candidates=candidates)


def _log_odds(reader: Reader, direction: Direction, query: Query) -> float:
    [reading] = reader.read([reader.prepare(query, "single")], direction.recipe)
    return float(
        direction.heads["lone_confidence"].logits(reading.projected(direction.vectors).features).sum()
    )


def _direction(reader: Reader, progress: Progress) -> Direction:
    """Give the matching direction, fitted once on the starter set. It reuses the layers that judge samples."""

    def fitted() -> Direction:
        examples = []
        for number, row in enumerate(map(json.loads, starter_path(_TASK).read_bytes().splitlines())):
            query = _asking(row["question"], row["answers"], row["candidates"])
            fields = query.model_dump(include={"question", "context", "candidates"})
            examples += [Example(**fields, correct=row["correct"], group=number)] * reader.can_read(query)
        shipped = shipped_direction(reader, "open")
        settings = Settings(kind="single", signals=[], layers=shipped.layers if shipped else None)
        return find_direction(
            reader, examples, settings, progress=lambda _, *counts: progress("learning to label", *counts)
        )

    return cached(reader, _TASK, "", fitted)


def with_made_errors(examples: Sequence[Example], seed: int) -> list[Example]:
    """Pair each trusted answer with a wrong example, in which a fact is changed or a supporting passage is gone."""
    trusted = [
        (example, answer, Background.of(example.prompt).sources)
        for example in examples
        for text in ([example.candidates[at] for at in example.correct] or (example.answers or [])[:1])
        if (answer := final_answer(text))
    ]
    if not trusted or not all(passages for _, _, passages in trusted):
        raise InputError("to make errors, each example needs a context and an answer that the context backs")
    rng = random.Random(seed)
    made = []
    for number, (example, answer, passages) in enumerate(trusted):
        elsewhere = [
            each
            for _, _, others in rng.sample(trusted, min(8, len(trusted)))
            for each in others
            if each not in passages
        ]
        question = example.prompt.question_text
        wrong = list(_wrong_versions(answer, passages, elsewhere, rng))
        group = example.group if example.group is not None else " ".join(passages)[:10_000]
        # Make one wrong example for each right one, so that neither label is likelier. The two sorts take turns.
        for context, text, spans in [
            (passages, answer, []),
            *(wrong[number % len(wrong) :][:1] if wrong else []),
        ]:
            made.append(
                Example(
                    question=question,
                    context=context,
                    candidates=[text],
                    correct=[] if spans else [0],
                    wrong_spans=[spans],
                    group=group,
                )
            )
    return made


def _wrong_versions(
    answer: str, passages: list[str], elsewhere: list[str], rng: random.Random
) -> Iterator[tuple[list[str], str, list[tuple[int, int]]]]:
    if changed := changed_fact(answer, " ".join(passages), " ".join(elsewhere), rng):
        yield passages, changed[0], [changed[1]]
    spans, evidence = sentence_spans(answer), Sources(passages)
    sources = [evidence.likeliest(answer[start:end]) for start, end in spans]
    if elsewhere and (backing := [source for source in sources if source is not None]):
        gone = rng.choice(backing)
        context = [rng.choice(elsewhere) if place == gone else each for place, each in enumerate(passages)]
        yield context, answer, [span for span, source in zip(spans, sources, strict=True) if source == gone]


def changed_fact(
    answer: str, context: str, elsewhere: str, rng: random.Random
) -> tuple[str, tuple[int, int]] | None:
    """Change one fact, and give the new answer and the changed span. Numbers and names often come from the context."""
    cited = citation_spans(answer)
    kinds = [
        [(start, end, new) for start, end, new in changes if not any(a <= start < b for a, b in cited)]
        for changes in (
            _numbers(answer, context, rng),
            _names(answer, context, elsewhere, rng),
            _negations(answer),
        )
    ]
    if not any(kinds):
        return None
    start, end, new = rng.choice(rng.choice([kind for kind in kinds if kind]))
    return answer[:start] + new + answer[end:], (start, start + len(new))


def _numbers(answer: str, context: str, rng: random.Random) -> Iterator[tuple[int, int, str]]:
    unused = sorted(set(_NUMBER.findall(context)) - set(_NUMBER.findall(answer)))
    for number in _NUMBER.finditer(answer):
        alike = [each for each in unused if len(each) == len(number[0])]
        other_digit = rng.choice([digit for digit in "23456789" if digit != number[0][-1]])
        yield *number.span(), rng.choice([*alike, number[0][:-1] + other_digit])


def _names(answer: str, context: str, elsewhere: str, rng: random.Random) -> Iterator[tuple[int, int, str]]:
    own, others = _names_in(context), _names_in(elsewhere)
    said = set(words(answer))
    for name in _NAME.finditer(answer):
        if name[0] in own:
            pool = rng.choice([own, others])
            for each in (pool, own + others):
                if alike := [
                    new
                    for new in each
                    if new.count(" ") == name[0].count(" ") and said.isdisjoint(words(new))
                ]:
                    yield *name.span(), rng.choice(alike)
                    break


def _names_in(text: str) -> list[str]:
    """List the names in a text, but not words that have a capital only because they open a sentence."""
    small = set(re.findall(r"\b[a-zß-ÿ]+", text))
    names = (name for name in _NAME.finditer(text) if name[0].partition(" ")[0].lower() not in small)
    return sorted({name[0] for name in names if " " in name[0] or _MID_SENTENCE.match(text, name.start())})


def _negations(answer: str) -> Iterator[tuple[int, int, str]]:
    yield from ((*verb.span(), verb[1]) for verb in _NEGATED.finditer(answer))
    yield from (
        (*verb.span(), "cannot" if verb[0] == "can" else f"{verb[0]} not")
        for verb in _AFFIRMED.finditer(answer)
    )
