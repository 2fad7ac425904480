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
    from grm_rerank.calibration import calibrate
    from grm_rerank.calibration.finding import CertificationError
    from grm_rerank.data import load_examples, load_queries
    from grm_rerank.direction.direction import Direction
    from grm_rerank.evaluation import evaluate
    from grm_rerank.pipeline.listener import Chunk
    from grm_rerank.pipeline.relay import Correction
    from grm_rerank.records import Example, Pick, Query, Sample, Sentence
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
    "CertificationError": "calibration.finding",
    "Chunk": "pipeline.listener",
    "Correction": "pipeline.relay",
    "Direction": "direction.direction",
    "Example": "records",
    "Pick": "records",
    "Query": "records",
    "Reranker": "reranker",
    "Sample": "records",
    "Sentence": "records",
    "calibrate": "calibration",
    "evaluate": "evaluation",
    "load_examples": "data",
    "load_queries": "data",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
