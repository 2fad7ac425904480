"""Examples with right and wrong answers, made from answers that the user trusts."""

import random
from collections.abc import Iterator, Sequence

from grm_rerank.errors import InputError
from grm_rerank.read.background import Background
from grm_rerank.records.examples import Example
from grm_rerank.text.changes import changed_fact
from grm_rerank.text.overlap import Sources
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.traces import final_answer


def with_made_errors(examples: Sequence[Example], seed: int) -> list[Example]:
    """Each trusted answer, beside one with a fact changed, or the same with its supporting passage taken away."""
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
        # One wrong for each right, of either sort in turn, so that neither label is the likelier.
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
