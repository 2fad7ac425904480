"""Ray Data: pick for every row of a dataset, with one model in each actor."""

import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import pyarrow as pa

from grm_rerank import Direction, GrmError, Pick, Query, Reranker
from grm_rerank.adapting import KeyName, Unsupported, check_options, gated, model_of, needs_extra, row_query

with needs_extra("ray"):
    import ray.data

__all__ = ["pick_dataset"]

_RANKED = [
    ("text", pa.string()),
    ("index", pa.int64()),
    ("indices", pa.list_(pa.int64())),
    ("votes", pa.int64()),
    ("score", pa.float64()),
    ("probability", pa.float64()),
    ("kind", pa.string()),
]
_STRETCH = [("text", pa.string()), ("start", pa.int64()), ("end", pa.int64())]
_SENTENCE = [
    *_STRETCH,
    *((name, pa.string()) for name in ("kind", "path")),
    *((name, pa.int64()) for name in ("passage", "step", "call")),
    ("suspects", pa.list_(pa.struct(_STRETCH))),
    ("evidence", pa.struct([*_STRETCH, ("passage", pa.int64()), ("message", pa.int64())])),
    ("probability", pa.float64()),
    *((name, pa.bool_()) for name in ("supported", "citation_supported", "derived", "asked")),
    ("cited", pa.list_(pa.int64())),
]
# Spelt out, since a batch in which every row abstained would leave Arrow no type to infer.
_RESULT = pa.struct(
    [
        *((name, pa.string()) for name in ("answer", "label", "reason", "task", "notice", "feedback")),
        ("index", pa.int64()),
        *((name, pa.float64()) for name in ("confidence", "threshold", "relevance")),
        *((name, pa.bool_()) for name in ("abstained", "certified", "calibrated", "truncated")),
        *((name, pa.list_(pa.int64())) for name in ("too_long", "selected")),
        ("sentences", pa.list_(pa.struct(_SENTENCE))),
        ("ranking", pa.list_(pa.struct(_RANKED))),
    ]
)


def pick_dataset(
    dataset: ray.data.Dataset,
    model: str | None = None,
    *,
    task: str | None = None,
    direction: Direction | str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    key: Callable[[str], Hashable] | KeyName | None = None,
    columns: Mapping[str, str] | None = None,
    device: str = "auto",
    dtype: str = "auto",
    actors: int = 1,
    num_cpus: float = 1,
    num_gpus: float = 0,
    batch_size: int = 64,
    unsupported: Unsupported = "refuse",
) -> ray.data.Dataset:
    """Give the same rows in the same order, each with a `pick` column, or an `error` if the row is bad.

    `num_cpus` and `num_gpus` are for each actor. Leave some CPU unclaimed, or reading will wait for ever.
    """
    check_options(threshold=threshold, key=key, task=task, unsupported=unsupported)
    if direction is not None and not isinstance(direction, Direction):
        direction = Direction.load(direction)  # Load it here: other machines may not have the file.
    if model is None and direction is not None and direction.model_is_local:
        model = model_of(direction)
    loading = {"model": model, "task": task, "direction": direction, "device": device, "dtype": dtype}
    picked = dataset.map_batches(
        _Picker,
        fn_constructor_args=(loading, {"threshold": threshold, "key": key}, columns, unsupported),
        compute=ray.data.ActorPoolStrategy(size=actors),
        batch_format="pyarrow",
        batch_size=batch_size,
        num_cpus=num_cpus,
        num_gpus=num_gpus,
    )
    picked.context.execution_options.preserve_order = True
    return picked


class _Picker:
    def __init__(
        self,
        loading: dict[str, Any],
        picking: dict[str, Any],
        columns: Mapping[str, str] | None,
        unsupported: Unsupported,
    ) -> None:
        self._unsupported = unsupported
        self._reranker = Reranker.from_pretrained(**loading)
        self._picking = picking
        self._columns = columns

    def __call__(self, batch: pa.Table) -> pa.Table:
        queries = [self._query(row) for row in batch.to_pylist()]
        outcomes = list(self._reranker.pick_many(queries, on_error="return", **self._picking))
        results = [
            gated(each, self._unsupported).model_dump(exclude={"id"}) if isinstance(each, Pick) else None
            for each in outcomes
        ]
        errors = [None if isinstance(each, Pick) else str(each) for each in outcomes]
        batch = batch.drop_columns([name for name in ("pick", "error") if name in batch.column_names])
        return batch.append_column("pick", pa.array(results, _RESULT)).append_column(
            "error", pa.array(errors, pa.string())
        )

    def _query(self, row: dict[str, Any]) -> Query | GrmError:
        # Arrow gives each row's mapping the keys of all rows, in its own order, and fills the missing ones with None.
        tidied = {
            name: {label: value[label] for label in sorted(value) if value[label] is not None}
            if isinstance(value, dict)
            else value
            for name, value in row.items()
        }
        return row_query(tidied, self._columns)
