"""A labelled question."""

from typing import Any, Self

from pydantic import (
    Field,
    StrictInt,
    field_validator,
    model_validator,
)

from grm_rerank.records.base import Record, Text
from grm_rerank.records.queries import Offered, Passages, Prompt, Query, Sample, checked_candidates


class Example(Record):
    """A labelled question.

    It has `candidates` and the indices of the `correct` ones, which may be none, or else only gold `answers`,
    to be sampled and labelled. `cut_off` lists the candidates that a length limit ended. Examples of one
    `group` stay on one side of every split. `wrong_spans` has, for each candidate, the `[start, end)` spans of
    its characters that are wrong. `baseline` has your own score of each, for `evaluate` to compare with.
    """

    question: Text | list[dict[str, Any]]
    candidates: list[Text] = Field(default_factory=list)
    correct: list[int] = Field(default_factory=list)
    context: Passages = None
    tools: Offered = None
    answers: list[Text] | None = None
    cut_off: list[int] = Field(default_factory=list)
    group: Text | StrictInt | None = None
    id: Text | StrictInt | None = None
    wrong_spans: list[list[tuple[int, int]]] | None = None
    baseline: list[float | None] | None = None

    _is_a_list = field_validator("candidates", mode="before")(checked_candidates)

    @field_validator("correct", "cut_off", mode="before")
    @classmethod
    def _holds_indices(cls, indices: Any) -> Any:
        marks = [str(index) for index in indices] if hasattr(indices, "__iter__") else []
        if len(set(marks)) < len(marks) or {"True", "False"} & set(marks):
            raise ValueError(
                "must list the candidates' indices, each once, and not a mark for every candidate"
            )
        return indices

    @model_validator(mode="after")
    def _is_labelled(self) -> Self:
        _ = self.prompt  # Making one checks the question.
        if not self.candidates and self.answers is None:
            raise ValueError("an example needs candidates, or gold answers to sample against")
        if self.candidates and "correct" not in self.model_fields_set:
            raise ValueError("the candidates need `correct`, the indices of the right ones ([] if none is)")
        if self.baseline is not None and len(self.baseline) != len(self.candidates):
            raise ValueError(f"baseline needs a score for each of the {len(self.candidates)} candidates")
        for index in (*self.correct, *self.cut_off):
            if not 0 <= index < len(self.candidates):
                raise ValueError(f"index {index} is not among the {len(self.candidates)} candidates (from 0)")
        return self

    @model_validator(mode="after")
    def _spans_fit(self) -> Self:
        if self.wrong_spans is None:
            return self
        if len(self.wrong_spans) != len(self.candidates):
            raise ValueError(
                f"wrong_spans needs a list of spans for each of the {len(self.candidates)} candidates"
            )
        for index, (text, spans) in enumerate(zip(self.candidates, self.wrong_spans, strict=True)):
            if spans and index in self.correct:
                raise ValueError(f"candidate {index} is marked correct, but has wrong_spans")
            for start, end in spans:
                if not 0 <= start < end <= len(text):
                    raise ValueError(
                        f"wrong span [{start}, {end}) is not in the {len(text)} characters of candidate {index}"
                    )
        return self

    @property
    def prompt(self) -> Prompt:
        return Prompt(question=self.question, context=self.context, tools=self.tools)

    def query(self) -> Query:
        """The same question without its labels."""
        samples: list[str | Sample] = [
            Sample(text, "length") if index in self.cut_off else text
            for index, text in enumerate(self.candidates)
        ]
        return Query(
            question=self.question, candidates=samples, context=self.context, tools=self.tools, id=self.id
        )
