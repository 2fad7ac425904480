"""Turn a case into the requests that a back end reads, and turn their results into a reading."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from grm_rerank.backends.protocol import Request, Result, Span, Tokens, tree_size
from grm_rerank.errors import InputError
from grm_rerank.read.case import Background, Case
from grm_rerank.read.encoder import Encoded, Encoder, Opening, lettered
from grm_rerank.read.reading import EMPTY_CONTEXT, Reading, Recipe, View, Views
from grm_rerank.read.units import Unit, units_of
from grm_rerank.records.base import Array
from grm_rerank.records.defaults import MAX_LISTED, MAX_PASSAGES_TOLD_APART, MAX_READINGS, MAX_SENTENCES
from grm_rerank.text.sentences import sentence_spans
from grm_rerank.text.words import Sources

_MOST_SPANS = 256  # In a context with more sentences than this, neighbouring ones share a span.

# A question of more tokens than this joins the shared prefix, as a context does. A shorter one stays out of it,
# so that the next question can reuse the same context.
_SHORT_QUESTION = 128
_LONE_CAPITAL = re.compile(r"\b[A-Z]\b")


@dataclass(frozen=True)
class PassageSpans:
    tokens: Tokens  # up to the question
    spans: tuple[Span, ...]
    firsts: tuple[int, ...]  # the index of each passage's first span

    @classmethod
    def of(cls, opening: Opening, passages: list[str]) -> "PassageSpans":
        """`opening` holds the passages whole, and in order."""
        sentences = [sentence_spans(passage) or [(0, len(passage))] for passage in passages]
        step = 1 + sum(map(len, sentences)) // _MOST_SPANS
        offsets = [len(opening.before)]
        for passage in reversed(passages):
            offsets.insert(0, opening.before.rindex(passage, 0, offsets[0]))
        spans = [
            [
                opening.covering(offset + own[at][0], offset + own[at : at + step][-1][1])
                for at in range(0, len(own), step)
            ]
            for own, offset in zip(sentences, offsets, strict=False)
        ]
        firsts = tuple(accumulate(map(len, spans[:-1]), initial=0))
        return cls(
            opening.tokens[: opening.question.start], tuple(each for own in spans for each in own), firsts
        )

    def nearness(self, sentences: Array, states: Array) -> Array:
        """Give the cosine between each of the answer's mean states and each passage. `states` are those of the spans.

        What the context's sentences have in common cannot tell them apart, and is taken away.
        """
        centre = states.mean(axis=0)
        ours, theirs = ((each - centre).reshape(len(each), centre.size) for each in (sentences, states))
        lengths = np.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
        return np.maximum.reduceat(ours @ theirs.T / lengths.clip(min=1e-9), self.firsts, axis=1)


class Growing(NamedTuple):
    """The units so far of an answer that is being written. The first `done` have been read."""

    units: list[Unit]
    done: int


@dataclass(frozen=True)
class _Wanted:
    request: Request
    places: dict[View, list[int]]  # indices into the request's spans, none of which is asked for twice

    @classmethod
    def of(
        cls, text: Encoded, views: Mapping[View, Sequence[Span]], shared: int, *, predicted: bool = False
    ) -> "_Wanted":
        pooled = {span: place for place, span in enumerate(dict.fromkeys(chain(*views.values())))}
        shared = min([shared, *(span.start for span in pooled)])
        request = Request(text.tokens, tuple(pooled), (text.continuation,) * predicted, shared)
        return cls(request, {view: [pooled[span] for span in spans] for view, spans in views.items()})


@dataclass(frozen=True)
class Plan:
    """The tokenised requests for a case. A faulty case fails when its plan is made, and never when that is read."""

    recipe: Recipe
    units: list[list[Unit]]
    parts: list[list[_Wanted]]  # for each part of the context, the texts that hold all the units in order
    letters: list[Request]
    truncated: bool
    pieces: list[list[tuple[int, int]]]
    passages: PassageSpans | None
    places: list[int]  # of each unit in its text

    @classmethod
    def of(cls, case: Case, recipe: Recipe, encoder: Encoder, growing: Growing | None = None) -> "Plan":
        units, done = (
            ([growing.units], growing.done)
            if growing
            else ([units_of(text, recipe.layout) for text in case.texts], 0)
        )
        whole = _encoded(case, units, recipe, encoder)
        parts = [list(_after(part, done)) for part in whole]
        wanted = [[_own(text, recipe, grows=bool(growing)) for text in part] for part in parts]
        listed = _listed(case, encoder) if "listed" in recipe.signals else []
        for text, alone in zip(listed, parts[0], strict=False):
            # What it shares with the options read alone is their question, and not its list.
            shared = _shared(alone) if text.opening.question.start == alone.opening.question.start else 0
            wanted[0].append(_Wanted.of(text, {"listed": text.spans(recipe.readouts)}, shared))
        letters = []
        if "lettered" in recipe.signals:
            letters = encoder.encode(*lettered(case.question, case.texts), case.background)
        return cls(
            recipe,
            [own[done:] for own in units],
            wanted,
            [_Wanted.of(text, {}, _shared(text), predicted=True).request for text in letters],
            truncated=any(text.opening.truncated for text in chain(*parts, listed, letters)),
            pieces=[ending.piece_places(recipe.piece_tokens) for text in parts[0] for ending in text.endings],
            passages=_passages(case, recipe, whole),
            places=[place for own in units for place in range(done, len(own))],
        )

    @property
    def requests(self) -> list[Request]:
        return [*(each.request for each in chain(*self.parts)), *self.letters]

    @property
    def size(self) -> int:
        """About how many tokens it adds to a pass."""
        shared = sum(map(len, {request.tokens[: request.shared] for request in self.requests}))
        return shared + tree_size(sorted(request.tokens[request.shared :] for request in self.requests))

    def reading(self, results: Sequence[Result], width: int) -> Reading:
        """Build a reading from results that hold whole hidden states of this width."""
        return self._reading(results, (len(self.recipe.layers), width))

    def projected_reading(self, results: Sequence[Result], vectors: Mapping[str, Array]) -> Reading:
        """Build a reading from each span's products with all readouts of all vectors. Only its own readout's counts."""
        bounds = list(accumulate(map(len, vectors.values()), initial=0))
        firsts = dict(zip(vectors, bounds, strict=False))
        return self._reading(results, (bounds[-1],)).named(
            vectors, lambda name, products: np.trace(products, firsts[name], axis1=1, axis2=2)
        )

    def _reading(self, results: Sequence[Result], of_a_span: tuple[int, ...]) -> Reading:
        features, answers = {}, results[: len(self.units)]
        if "place" in self.recipe.signals:
            features["place"] = np.log1p(self.places)
        if "logprob" in self.recipe.signals:
            features["logprob"] = np.array([result.logprobs[0].sum() for result in answers])
            features["logprob_per_token"] = np.array([result.logprobs[0].mean() for result in answers])
        if "lettered" in self.recipe.signals:
            letters = results[len(results) - len(self.letters) :]
            features["lettered"] = np.array([result.logprobs[0].sum() for result in letters])
        remaining = iter(results)
        parts = [self._views(list(zip(part, remaining, strict=False)), of_a_span) for part in self.parts]
        return Reading(self.units, features, self.truncated, parts, self.pieces)

    def _views(self, found: Sequence[tuple[_Wanted, Result]], of_a_span: tuple[int, ...]) -> Views:
        views: Views = {}
        for view in self.recipe.views:
            having = [(each.places[view], result) for each, result in found if view in each.places]
            if having or view != "listed":
                spans = [np.zeros(0, np.float32), *(result.states[at].ravel() for at, result in having)]
                count, readouts = sum(len(at) for at, _ in having), self.recipe.readouts_in(view)
                views[view] = np.concatenate(spans).reshape(count // (readouts or 1), readouts, *of_a_span)
        return views


def _encoded(case: Case, units: list[list[Unit]], recipe: Recipe, encoder: Encoder) -> list[list[Encoded]]:
    answers = [[unit.read for unit in own] for own in units]
    if recipe.layout in ("whole", "calls"):
        return [encoder.encode(case.question, list(chain(*answers)), case.background)]
    if (count := sum(map(len, answers))) > MAX_SENTENCES:
        raise InputError(f"the answers have {count:,} sentences; the limit is {MAX_SENTENCES:,}")
    are_calls = all(unit.call is not None for unit in chain(*units))
    backgrounds = (
        [case.background] if recipe.layout == "steps" else _parts_of_the_evidence(case, encoder, are_calls)
    )
    return [list(chain(*encoder.encode_sentences(case.question, answers, each))) for each in backgrounds]


def _parts_of_the_evidence(case: Case, encoder: Encoder, are_calls: bool) -> list[Background]:
    background = case.background
    if not (background.evidence or background.system):
        background = replace(background, passages=EMPTY_CONTEXT)
    if encoder.has_room_for(case.question, background):
        return [background]
    # An agent's step follows from its latest turns: an old result must not back it.
    is_a_report = background.later and not background.passages
    if are_calls or (is_a_report and encoder.has_room_for(case.question, replace(background, history=""))):
        return [encoder.latest_turns(case.question, background)]
    parts = encoder.parts(case.question, [each.read for each in background.evidence] or [EMPTY_CONTEXT])
    if len(parts) * len(case.texts) > MAX_READINGS:
        raise InputError(
            f"{len(case.texts):,} candidates would each be read with {len(parts):,} parts of the context; "
            f"the limit is {MAX_READINGS:,} readings"
        )
    # The part most like the answers goes first, since a fit learns from the first part alone.
    if len(parts) > 1:
        parts.insert(0, parts.pop(Sources(parts).likeliest(" ".join(case.texts)) or 0))
    return [Background(passages=part) for part in parts]


def _after(texts: Sequence[Encoded], done: int) -> Iterator[Encoded]:
    for text in texts:
        if done < len(text.endings):
            yield text.after(done) if done > 0 else text
        done -= len(text.endings)


def _passages(case: Case, recipe: Recipe, parts: list[list[Encoded]]) -> PassageSpans | None:
    """Give the passages' spans, if there are several passages to tell apart and the model sees them all at once."""
    evidence = case.background.evidence
    if recipe.layout != "sentences" or len(parts) > 1 or not parts[0] or parts[0][0].opening.truncated:
        return None
    if (
        case.background.later
        or not 1 < len(evidence) <= MAX_PASSAGES_TOLD_APART
        or not case.background.passages
    ):
        return None
    return PassageSpans.of(parts[0][0].opening, [each.read for each in evidence])


def _listed(case: Case, encoder: Encoder) -> list[Encoded]:
    """Encode each option with its letter, after the list of them all. Give nothing if no such list can be read.

    The list is sorted by a hash, so that the caller's order cannot matter, unless an option refers to letters.
    """
    places = list(range(len(case.texts)))
    if not any(len(_LONE_CAPITAL.findall(text)) > 1 for text in case.texts):
        places.sort(key=lambda place: (zlib.crc32(case.texts[place].encode()), case.texts[place]))
    if 1 < len(places) <= MAX_LISTED:
        with suppress(InputError):
            lines = [" ".join(case.texts[place].split()) for place in places]
            question, letters = lettered(case.question, lines)
            texts = encoder.encode(question, list(map("{}. {}".format, letters, lines)), case.background)
            return [texts[place] for place in np.argsort(places)]
    return []


def _own(text: Encoded, recipe: Recipe, *, grows: bool) -> _Wanted:
    views: dict[View, Sequence[Span]] = {"units": text.spans(recipe.readouts)}
    if "pieces" in recipe.signals:
        views["pieces"] = text.pieces(recipe.piece_tokens)
    wanted = _Wanted.of(text, views, _shared(text), predicted="logprob" in recipe.signals)
    kept = replace(wanted.request, shared=len(text.opening.tokens), keep=len(text.tokens))
    return replace(wanted, request=kept) if grows else wanted


def _shared(text: Encoded) -> int:
    question = text.opening.question
    stop = max(question.stop, len(text.opening.tokens) - 1)  # Calls and their results may follow it.
    return stop if stop - question.start > _SHORT_QUESTION else question.start
