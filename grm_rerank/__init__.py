"""Pick the right answer among a language model's candidates, or abstain."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from grm_rerank.errors import (
    DirectionError,
    GeneratorError,
    GrmError,
    GrmWarning,
    InputError,
    ModelError,
)

if TYPE_CHECKING:
    from grm_rerank.chat.streams import Correction
    from grm_rerank.direction.direction import Direction
    from grm_rerank.evaluation import evaluate
    from grm_rerank.files.examples import load_examples
    from grm_rerank.files.queries import load_queries
    from grm_rerank.fit.api import calibrate
    from grm_rerank.fit.finding import CertificationError
    from grm_rerank.judge.listener import Chunk
    from grm_rerank.records.picks import Pick, Sentence
    from grm_rerank.records.queries import Example, Query, Sample
    from grm_rerank.reranker import Reranker

__all__ = [
    "CertificationError",
    "Chunk",
    "Correction",
    "Direction",
    "DirectionError",
    "Example",
    "GeneratorError",
    "GrmError",
    "GrmWarning",
    "InputError",
    "ModelError",
    "Pick",
    "Query",
    "Reranker",
    "Sample",
    "Sentence",
    "calibrate",
    "evaluate",
    "load_examples",
    "load_queries",
]

# Imported on first use, which keeps `import grm_rerank` and `--help` quick.
_HOMES = {
    "CertificationError": "fit.finding",
    "Chunk": "judge.listener",
    "Correction": "chat.streams",
    "Direction": "direction.direction",
    "Example": "records.queries",
    "Pick": "records.picks",
    "Query": "records.queries",
    "Reranker": "reranker",
    "Sample": "records.queries",
    "Sentence": "records.picks",
    "calibrate": "fit.api",
    "evaluate": "evaluation",
    "load_examples": "files.examples",
    "load_queries": "files.queries",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
