"""`evaluate`: choose the questions, and put each to the reranker and to the baselines."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from statistics import mode

from grm_rerank.calibration.finding import Progress, no_progress
from grm_rerank.calibration.labelled import as_examples, infer_kind, label, mostly_have_context, sample_of
from grm_rerank.calibration.matching import Judge
from grm_rerank.calibration.sampling import with_samples
from grm_rerank.calibration.settings import Settings
from grm_rerank.direction.direction import question_hash, recipe_of, vectors_of
from grm_rerank.errors import InputError
from grm_rerank.evaluation.baselines import (
    BASELINES,
    BEST_POSITION,
    CONTROL,
    at_position,
    best_position,
    choose,
)
from grm_rerank.evaluation.report import Report
from grm_rerank.evaluation.summary import Trial, summarise
from grm_rerank.folders import public_name
from grm_rerank.generators.base import Generator
from grm_rerank.generators.embedded import OwnModel, resolved
from grm_rerank.generators.rounds import stopped_early
from grm_rerank.pipeline.pipeline import Pipeline
from grm_rerank.pipeline.route import Route, Terms
from grm_rerank.pipeline.verdicts import scored
from grm_rerank.prompt.case import Background, Case
from grm_rerank.prompt.plan import Reading
from grm_rerank.prompt.recipe import Recipe
from grm_rerank.records import Array, Example, Kind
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
    stop_early: bool = False,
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
    route = _commonest_route(pipeline, given, terms)
    unseen = _unseen(given, route)
    chosen = sample_of(unseen, limit, seed)

    names = choose(
        baselines,
        kind,
        max(len(example.candidates) for example in chosen),
        with_contexts=mostly_have_context(chosen),
    )
    if unsampled:
        sampler = resolved(generator, reader.backend, seed)
        chosen = with_samples(
            chosen, sampler, n=n, judge=judge, key=route.key, samples=samples, progress=progress
        )
        # Only now is it known whether they are worked solutions.
        route = _commonest_route(pipeline, chosen, terms)
        chosen = _unseen(chosen, route)
    if stop_early:
        most = mode(len(example.candidates) for example in chosen)
        route = replace(route, terms=replace(route.terms, stopped_short_of=most))
        chosen = [stopped_early(example, pipeline.stopping_key(terms)) for example in chosen]
    direction = route.direction
    labelled = label(chosen, kind, route.key, partial(reader.prepare, refusals=route.knows_refusals))
    # A gate neither passes a refusal nor finds fault with it.
    answering = [
        each
        for each in labelled
        if kind != "single" or not any(answer.declines for answer in each.case.answers)
    ]
    labelled, refusals = answering, len(labelled) - len(answering)
    if not labelled:
        raise InputError("every answer declines to answer, so there is nothing to judge")
    cases = [each.case for each in labelled]

    def read(stage: str, cases: Sequence[Case], recipe: Recipe) -> list[Reading]:
        readings = reader.read(cases, recipe, lambda done: progress(stage, done, len(cases)))
        return [
            each.projected(vectors_of(direction)) if recipe.readouts and len(each.states) else each
            for each in readings
        ]

    recipe = recipe_of(direction)
    signals = {signal for signal in recipe.signals if signal != "lettered" or kind == "options"}
    wanted = {signal for name in names if name in BASELINES and (signal := BASELINES[name].signal)}
    if direction.support:  # It reads another text than the baselines do.
        readings = read("reading", cases, recipe)
        measured = (
            read("reading for the baselines", cases, Recipe(signals=tuple(wanted))) if wanted else readings
        )
    else:
        readings = measured = read("reading", cases, replace(recipe, signals=tuple(signals | wanted)))
    controls: Sequence[Array | None] = [None] * len(cases)
    if CONTROL in names:
        blanked = [replace(case, question="", background=Background()) for case in cases]
        unasked = read("reading without the questions", blanked, recipe.for_the_score)
        controls = [
            scored(case, each, direction)[0].states for case, each in zip(blanked, unasked, strict=True)
        ]

    position = best_position(labelled) if BEST_POSITION in names else None
    trials = []
    for each, reading, measures, control in zip(labelled, readings, measured, controls, strict=True):
        values = {}
        if each.case.texts:
            values = {
                name: BASELINES[name].values(each.case, measures) for name in names if name in BASELINES
            }
            values |= {} if position is None else {BEST_POSITION: at_position(each.case, position)}
            values |= {} if control is None else {CONTROL: control}
        scores = scored(each.case, reading, direction)[0].states
        trials.append(Trial(each, pipeline.decide(each.case, route, reading), scores, values))
    left_out = len(given) - len(unseen)
    return summarise(
        trials,
        names,
        model=public_name(reader.model.name),
        task=route.task,
        kind=kind,
        left_out=left_out,
        refusals=refusals,
        seed=seed,
    )


def _unseen(examples: Sequence[Example], route: Route) -> list[Example]:
    seen = set(route.direction.question_hashes)
    if unseen := [example for example in examples if question_hash(example) not in seen]:
        return unseen
    raise InputError(f"the direction was calibrated on all {len(examples)} questions; evaluate it on others")


def _commonest_route(pipeline: Pipeline, examples: Sequence[Example], terms: Terms) -> Route:
    """A report is of one direction."""
    queries = [each.query() if each.candidates else each.prompt.answered_by() for each in examples]
    tasks = [pipeline.task_for(query, terms) for query in queries]
    return pipeline.route(queries[tasks.index(mode(tasks))], terms)
