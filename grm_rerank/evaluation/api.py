"""`evaluate`: choose the questions, and put each to the reranker and to the baselines."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import mode

from grm_rerank.calibration.finding import Progress, no_progress
from grm_rerank.calibration.labelled import as_examples, infer_kind, label, sample_of
from grm_rerank.calibration.matching import Judge, default_judge
from grm_rerank.calibration.sampling import with_samples
from grm_rerank.calibration.settings import Settings
from grm_rerank.direction.direction import question_hash, recipe_of
from grm_rerank.errors import InputError
from grm_rerank.evaluation.baselines import BASELINES, CONTROL, choose
from grm_rerank.evaluation.report import Report
from grm_rerank.evaluation.summary import Trial, summarise
from grm_rerank.generators.base import Generator
from grm_rerank.generators.embedded import OwnModel, resolved
from grm_rerank.pipeline.pipeline import Pipeline
from grm_rerank.pipeline.route import Terms
from grm_rerank.prompt.case import Background, Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Recipe
from grm_rerank.records import Example, Kind, Query
from grm_rerank.reranker import Reranker
from grm_rerank.text.keys import Key


def evaluate(
    reranker: Reranker,
    examples: Iterable[Example],
    *,
    baselines: Iterable[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    kind: Kind | None = None,
    key: Key = None,
    generator: Generator | OwnModel | None = None,
    n: int = 8,
    judge: Judge | None = None,
    samples: str | os.PathLike[str] | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Measure `reranker` on labelled examples, beside `baselines` (by default, all that apply).

    Questions that the direction was calibrated on are left out, and `limit` draws that many of the rest.
    Examples with only gold answers are sampled and labelled as in `calibrate`.
    """
    pipeline, given = reranker.pipeline, as_examples(examples)
    reader = pipeline.reader
    unsampled = not all(example.candidates for example in given)
    kind = Settings(kind=kind).kind or (
        ("samples" if n > 1 else "single") if unsampled else infer_kind(given)
    )
    # Samples go to `answer` and single answers to `check`. Options go to `pick`, whatever the direction's kind.
    terms = Terms(None if kind == "options" else kind, key=key)
    route = pipeline.route(_typical_query(pipeline, given, terms), terms)
    direction = route.direction
    seen = set(direction.question_hashes)
    unseen = [example for example in given if question_hash(example) not in seen]
    if not unseen:
        raise InputError(f"the direction was calibrated on all {len(given)} questions; evaluate it on others")
    chosen = sample_of(unseen, limit, seed)

    names = choose(baselines, kind, max(len(example.candidates) for example in chosen))
    if unsampled:
        sampler, judge = resolved(generator, reader.backend, seed), judge or default_judge(route.key)
        chosen = with_samples(chosen, sampler, n=n, judge=judge, samples=samples, progress=progress)
    labelled = label(chosen, kind, route.key, reader.prepare)
    cases = [each.case for each in labelled]

    def read(stage: str, cases: Sequence[Case], recipe: Recipe) -> list[Reading]:
        readings = reader.read(cases, recipe, lambda done: progress(stage, done, len(cases)))
        return [
            reading.projected(direction.vector) if len(reading.states) else reading for reading in readings
        ]

    recipe = recipe_of(direction)
    signals = {signal for signal in recipe.signals if signal != "lettered" or kind == "options"}
    signals |= {signal for name in names if name in BASELINES and (signal := BASELINES[name].signal)}
    readings = read("reading", cases, replace(recipe, signals=tuple(signals)))
    controls: Sequence[Reading | None] = [None] * len(cases)
    if CONTROL in names:
        blanked = [replace(case, question="", background=Background()) for case in cases]
        controls = read("reading without the questions", blanked, replace(recipe, signals=()))

    trials = []
    for each, reading, control in zip(labelled, readings, controls, strict=True):
        values = {}
        if each.case.texts:
            values = {name: BASELINES[name].values(each.case, reading) for name in names if name in BASELINES}
            values |= {CONTROL: control.states} if control else {}
        trials.append(Trial(each, pipeline.decide(each.case, route, reading), reading.states, values))
    left_out = len(given) - len(unseen)
    return summarise(
        trials,
        names,
        model=reader.model.name,
        kind=kind,
        made_for=direction.kind,
        left_out=left_out,
        seed=seed,
    )


def _typical_query(pipeline: Pipeline, examples: Sequence[Example], terms: Terms) -> Query:
    """One of those that go to the commonest task, since a report is of one direction."""
    queries = [
        each.query()
        if each.candidates
        else Query(question=each.question, context=each.context, candidates=[""])
        for each in examples
    ]
    tasks = [pipeline.task_for(query, terms) for query in queries]
    return queries[tasks.index(mode(tasks))]
