"""`evaluate`: choose the questions, and put each to the reranker and to the baselines."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import mode

from grm_rerank.backends.protocol import finish
from grm_rerank.direction.direction import question_hash
from grm_rerank.errors import InputError
from grm_rerank.evaluation.baselines import (
    BASELINES,
    BEST_POSITION,
    CONTROL,
    YOURS,
    at_position,
    best_position,
    choose,
    of_the_user,
)
from grm_rerank.evaluation.report import Report
from grm_rerank.evaluation.summary import Trial, summarise
from grm_rerank.files.storage import public_name
from grm_rerank.fit.finding import Progress, Settings, no_progress
from grm_rerank.fit.labelled import Labelled, as_examples, infer_kind, label, mostly_have_context, sample_of
from grm_rerank.fit.labelling import Judge
from grm_rerank.fit.sampling import with_samples
from grm_rerank.generators.base import Generator
from grm_rerank.generators.embedded import OwnModel, resolved
from grm_rerank.judge.pipeline import Pipeline
from grm_rerank.judge.ranking import stopped_early
from grm_rerank.judge.route import Route, Terms
from grm_rerank.judge.verdicts import Verdicts, scores_of, verdicts_of
from grm_rerank.read.case import Background, Case
from grm_rerank.read.reading import Reading, Recipe
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import Key
from grm_rerank.records.queries import Example, Kind
from grm_rerank.reranker import Reranker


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
    labels: Sequence[str] | None = None,
) -> Report:
    """Measure `reranker` on labelled examples, beside `baselines` (by default, all that apply).

    Questions that the direction was calibrated on are left out, and `limit` draws that many of the rest.
    As in `calibrate`, examples with only gold answers get labelled samples, or get `labels` as their options.
    """
    pipeline, given = reranker.pipeline, as_examples(examples, labels, kind)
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

    most = max(len(example.candidates) for example in chosen)
    names = choose(baselines, kind, most, with_contexts=mostly_have_context(chosen))
    names += [YOURS] * any(each.baseline for each in chosen)
    if unsampled:
        sampler = resolved(generator, reader.backend, seed)
        chosen = with_samples(
            chosen, sampler, reader, n=n, judge=judge, key=route.key, samples=samples, progress=progress
        )
        # Only now is it known whether they are worked solutions.
        route = _commonest_route(pipeline, chosen, terms)
        chosen = _unseen(chosen, route)
    if stop_early:
        usual = mode(len(example.candidates) for example in chosen)
        route = replace(route, terms=replace(route.terms, stopped_short_of=usual))
        chosen = [stopped_early(example, pipeline.stopping_key(terms)) for example in chosen]
    labelled = label(chosen, kind, route.key, reader.prepare)
    trials = _trials(pipeline, route, labelled, names, kind, progress)
    # A gate neither passes a refusal nor finds fault with it.
    answering = [
        each for each in trials if kind != "single" or each.pick.reason not in ("refusal", "no_claim")
    ]
    trials, refusals = answering, len(trials) - len(answering)
    if not trials:
        raise InputError("every answer declines to answer, so there is nothing to judge")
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


def _trials(
    pipeline: Pipeline,
    route: Route,
    labelled: list[Labelled],
    names: list[str],
    kind: Kind,
    progress: Progress,
) -> list[Trial]:
    direction, cases = route.direction, [each.case for each in labelled]

    def read(stage: str, cases: Sequence[Case], recipe: Recipe) -> Iterator[Reading]:
        return pipeline.reader.read(cases, recipe, lambda done: progress(stage, done, len(cases)))

    def judged(stage: str, cases: Sequence[Case], recipe: Recipe) -> list[Verdicts]:
        pairs = zip(cases, read(stage, cases, recipe), strict=True)
        return [verdicts_of(case, reading.projected(direction.vectors), direction) for case, reading in pairs]

    recipe = direction.recipe
    signals = {signal for signal in recipe.signals if signal != "lettered" or kind == "options"}
    wanted = {signal for name in names if name in BASELINES and (signal := BASELINES[name].signal)}
    is_apart = bool(wanted) and recipe.layout != "whole"  # The baselines read each answer whole.
    verdicts = judged(
        "reading", cases, replace(recipe, signals=tuple(signals if is_apart else signals | wanted))
    )
    readings = [each.reading for each in verdicts]
    if is_apart:
        readings = list(read("reading for the baselines", cases, Recipe(signals=tuple(wanted))))
    controls: Sequence[Array | None] = [None] * len(cases)
    if CONTROL in names:
        blanked = [replace(case, question="", background=Background()) for case in cases]
        unasked = judged("reading without the questions", blanked, recipe.for_the_score)
        controls = [scores_of(each, direction.heads) for each in unasked]

    position = best_position(labelled) if BEST_POSITION in names else None
    trials = []
    for each, own, reading, control in zip(labelled, verdicts, readings, controls, strict=True):
        values, case = {}, own.case
        if case.texts:
            values = {name: BASELINES[name].values(case, reading) for name in names if name in BASELINES}
            values |= {} if position is None else {BEST_POSITION: at_position(case, position)}
            values |= {YOURS: of_the_user(each)} if YOURS in names else {}
            values |= {} if control is None else {CONTROL: control}
        pick = finish(pipeline.deciding(own, route))
        trials.append(Trial(replace(each, case=case), pick, scores_of(own, direction.heads), values))
    return trials


def _unseen(examples: Sequence[Example], route: Route) -> list[Example]:
    seen = set(route.direction.question_hashes)
    if unseen := [example for example in examples if question_hash(example) not in seen]:
        return unseen
    raise InputError(f"the direction was calibrated on all {len(examples)} questions; evaluate it on others")


def _commonest_route(pipeline: Pipeline, examples: Sequence[Example], terms: Terms) -> Route:
    """Give the route of the task that most examples go to, since a report covers only one direction."""
    queries = [each.query() if each.candidates else each.prompt.answered_by() for each in examples]
    tasks = [pipeline.task_for(query, terms) for query in queries]
    return pipeline.route(queries[tasks.index(mode(tasks))], terms)
