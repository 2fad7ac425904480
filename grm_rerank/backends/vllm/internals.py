"""All that we know of vLLM's insides. It was written from the source of releases 0.32 to 0.36.

A text is scored by asking the engine for one token after it. The request carries a mark, by which the scheduler
limits what it takes from the prefix cache, and the workers know whose rows to pool. The rest of the package uses
only what vLLM offers to callers.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial, wraps
from itertools import pairwise
from typing import Any, NamedTuple
from unittest.mock import patch

from grm_rerank.backends.protocol import ModelFacts
from grm_rerank.backends.vllm.wire import PLUGIN, Greeting, Order, first_needed, pack
from grm_rerank.backends.vllm.worker import Piece, Pooling, digest_of, folder_of
from grm_rerank.errors import ModelError, first_line
from grm_rerank.records.defaults import MAX_WINDOW

_CACHE_LIMIT = "max_cache_hit_length"  # an argument from 0.33 on
_FIRST_NORMS = ("input_layernorm", "attention_norm", "ln_1", "norm")
_FINAL_NORMS = ("norm", "final_layernorm", "final_layer_norm", "ln_f", "norm_f")


def check_engine(config: Any) -> None:
    """Refuse an engine in which no single worker sees each token's whole state in each step."""
    try:
        unfit = _unfit_settings(config)
    except AttributeError as error:
        raise ModelError(
            f"this release of vLLM has settings that grm-rerank does not know: {error}"
        ) from error
    if found := [name for name, applies in unfit.items() if applies]:
        raise ModelError(
            f"states cannot be read in a vLLM engine with {found[0]}; start it without that "
            "(tensor_parallel_size works), or load the scorer with transformers"
        )


def _unfit_settings(config: Any) -> dict[str, bool]:
    parallel, model = config.parallel_config, config.model_config
    return {
        "pipeline_parallel_size above 1": parallel.pipeline_parallel_size > 1,
        "data_parallel_size above 1": parallel.data_parallel_size > 1,
        "prefill_context_parallel_size above 1": parallel.prefill_context_parallel_size > 1,
        "enable_dbo or ubatch_size": parallel.use_ubatching,
        "kv_sharing_fast_prefill": config.cache_config.kv_sharing_fast_prefill,
        "compilation mode 1, stock torch.compile": config.compilation_config.mode == 1,
        "a pooling runner": model.runner_type != "generate",
        "an encoder-decoder model": model.is_encoder_decoder,
    }


class _Mark(NamedTuple):
    ticket: str  # the order's
    text: int
    cacheable: int  # how many of its first tokens may come from the prefix cache
    depth: int  # how many layers it needs, or 0 for all


def marked(order: Order, text: int, ticket: str, config: Any) -> tuple[Any, Any]:
    """The prompt and sampling parameters that take a text through the engine.

    A text with no whole block to share may stop after its deepest layer. The keys and values that it leaves for the
    later layers are then wrong, so a salt hides its blocks from all other orders.
    """
    from vllm import SamplingParams
    from vllm.inputs import tokens_input

    request, has_connector = order.requests[text], config.kv_transfer_config is not None
    cacheable = first_needed(request)
    is_plain = not (request.predicted or has_connector or config.speculative_config)
    may_stop = is_plain and max(cacheable, request.keep) < config.cache_config.block_size
    mark = _Mark(ticket, text, cacheable, max(order.layers) + 1 if may_stop else 0)
    return tokens_input(list(request.fed), cache_salt=ticket if may_stop else None), SamplingParams(
        max_tokens=1,
        temperature=0,  # And no seed: a seeded chunked prefill ends a CPU engine.
        detokenize=False,
        extra_args={PLUGIN: list(mark)},
        skip_reading_prefix_cache=has_connector,  # A connector's cache knows no limit of ours.
    )


def _mark_of(parameters: Any) -> _Mark | None:
    """Give a request's mark, if it has one. Any client of `vllm serve` can set `extra_args`, so they are checked."""
    match (getattr(parameters, "extra_args", None) or {}).get(PLUGIN):
        case [str(ticket), int(text), int(cacheable), int(depth)] if min(text, cacheable, depth) >= 0:
            return _Mark(ticket, text, cacheable, depth)
    return None


def install() -> None:
    """Give the scheduler its limit, and the workers a method for `collective_rpc`. Neither acts until called on."""
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.worker.worker_base import WorkerBase

    if not hasattr(WorkerBase, PLUGIN):
        KVCacheManager.get_computed_blocks = limited(KVCacheManager.get_computed_blocks)
        setattr(WorkerBase, PLUGIN, _answer_call)


def limited(look_up: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the prefix cache's look-up, so that it serves a marked text no more than its mark allows."""
    signature = inspect.signature(look_up)

    @wraps(look_up)
    def get_computed_blocks(manager: Any, request: Any, *arguments: Any, **options: Any) -> Any:
        if not (mark := _mark_of(getattr(request, "sampling_params", None))):
            return look_up(manager, request, *arguments, **options)
        if _CACHE_LIMIT not in signature.parameters:
            return look_up(manager, _Shortened(request, mark.cacheable + 1), *arguments, **options)
        call = signature.bind(manager, request, *arguments, **options)
        limits = (mark.cacheable, request.num_tokens - 1, call.arguments.get(_CACHE_LIMIT))
        call.arguments[_CACHE_LIMIT] = min(each for each in limits if each is not None)
        return look_up(*call.args, **call.kwargs)

    return get_computed_blocks


class _Shortened:
    """A request as the prefix cache should see it. The cache never serves the last of `num_tokens`."""

    def __init__(self, request: Any, length: int) -> None:
        self._request = request
        self.num_tokens = min(length, request.num_tokens)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def _answer_call(worker: Any, name: str, *arguments: str) -> dict[str, str]:
    """Handle a call in a worker. Errors are returned, as raising would leave the other workers' replies unread."""
    try:
        if not hasattr(worker, "grm_rerank_tap"):
            worker.grm_rerank_tap = _Tap(worker)
        return {"value": getattr(worker.grm_rerank_tap, name)(*arguments)}
    except Exception as error:  # noqa: BLE001
        return {"error": first_line(error)}


def value_of(replies: list[dict[str, str]]) -> str:
    """The first worker's answer to a call."""
    if errors := [reply["error"] for reply in replies if "error" in reply]:
        raise ModelError(f"vLLM gave no states: {errors[0]}")
    return replies[0]["value"]


def check_awake(is_sleeping: bool) -> None:
    """Refuse a sleeping engine, which has no weights to look at and would keep a text waiting for ever."""
    if is_sleeping:
        raise ModelError("the vLLM engine is asleep or paused; wake it first")


def is_overload(error: BaseException) -> bool:
    from vllm.exceptions import MaxQueuedTokensError, QueueOverflowError

    return isinstance(error, MaxQueuedTokensError | QueueOverflowError)


def not_installed(error: Exception) -> ModelError:
    return ModelError(
        f"this vLLM engine did not answer to grm-rerank's plugin ({first_line(error):.100}). Install grm-rerank "
        f"wherever its workers run and, if you set VLLM_PLUGINS, start it with {PLUGIN} in that list. "
        "Its log says if the plugin does not fit this release"
    )


def greeting(replies: list[dict[str, str]], tokenizer: Any) -> Greeting:
    """The workers' answer to "greet", with the tokenizer, which they do not have."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError("this vLLM engine's tokenizer gives no offsets; start it with tokenizer_mode='hf'")
    found = Greeting.model_validate_json(value_of(replies))
    return found.model_copy(update={"tokenizer": tokenizer.backend_tokenizer.to_str()})


class _Tap:
    """One worker's open orders. While there is none, the engine is as it would be without us."""

    def __init__(self, worker: Any) -> None:
        from grm_rerank.backends.local.taps import find_layers

        self._config, self._runner = worker.vllm_config, worker.model_runner
        self._is_first, self._is_v2 = worker.rank == 0, hasattr(self._runner, "prepare_inputs")
        self._model = self._runner.get_model()
        text = self._config.model_config.hf_text_config
        self._width = text.hidden_size
        path = find_layers(self._model, text.num_hidden_layers)
        self._layers, self._decoder = map(self._model.get_submodule, (path, path.rpartition(".")[0]))
        heads = (each for each in self._model.modules() if type(each).__name__ == "LogitsProcessorWithLoRA")
        self._lora = next((head.punica_wrapper for head in heads), None)
        self._compiled = [each for each in self._model.modules() if not getattr(each, "do_not_compile", True)]
        self._orders: dict[str, Pooling] = {}
        self._texts: dict[str, _Mark] = {}  # by the engine's request id
        self._watching = ExitStack()

    def greet(self) -> str:
        if not self._is_first:
            return ""
        model = self._config.model_config
        folder = folder_of(model.model, model.revision)
        cached_as = self._config.cache_config.cache_dtype
        number_types = [str(model.dtype).removeprefix("torch."), model.quantization, cached_as]
        facts = ModelFacts(
            name=model.model,
            revision=folder.name if folder and folder.parent.name == "snapshots" else None,
            depth=len(self._layers),
            width=self._width,
            window=min(model.max_model_len - 1, MAX_WINDOW),
            number_type="+".join(dict.fromkeys(each for each in number_types if each not in (None, "auto"))),
            device=self._runner.device.type,
        )
        return Greeting(
            model=facts,
            vocabulary=model.get_vocab_size(),
            digest=digest_of(facts, folder, self._model),
            served_name=model.served_model_name,
        ).model_dump_json()

    def open(self, ticket: str, order: str) -> str:
        pooling = Pooling(Order.model_validate_json(order), self._width, keeps=self._is_first)
        if not self._orders:
            step = partial(self._step, self._runner.execute_model)
            self._watching.enter_context(patch.object(self._runner, "execute_model", step))
        self._orders[ticket] = pooling
        return ""

    def take(self, ticket: str) -> str:
        return pack(self._orders[ticket].numbers()) if self._is_first else ""

    def close(self, ticket: str) -> str:
        self._orders.pop(ticket, None)
        self._texts = {name: mark for name, mark in self._texts.items() if mark.ticket != ticket}
        if not self._orders:
            self._watching.close()
        return ""

    def count(self) -> str:
        return str(len(self._orders))

    def _step(self, execute: Callable[..., Any], schedule: Any, *arguments: Any, **options: Any) -> Any:
        step = None
        with ExitStack() as changes:
            with self._failing_alone():
                step = self._watched(schedule, changes)
            output = execute(schedule, *arguments, **options)
        if step:
            with self._failing_alone(), self._without_adapters():
                final: Any = getattr(self._runner.execute_model_state, "hidden_states", None)
                for pooling in step.orders.values():
                    pooling.end_step(final, self._model.compute_logits)
        return output

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """Fail only our orders if vLLM is not as we expect, so that the engine goes on for its other clients."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            for pooling in self._orders.values():
                pooling.fail(first_line(error))

    def _watched(self, schedule: Any, changes: ExitStack) -> "_Step | None":
        """If the step holds texts of ours, make the `changes` that show their states."""
        for new in schedule.scheduled_new_reqs:
            mark = _mark_of(new.sampling_params)
            if mark and mark.ticket in self._orders:
                self._texts[new.req_id] = mark
        marks = [self._texts.get(name) for name in schedule.num_scheduled_tokens]
        orders = {ticket: self._orders[ticket] for ticket in sorted({mark.ticket for mark in marks if mark})}
        if not orders:
            return None
        step = _Step(schedule, orders, self._texts, self._width)
        for switch in self._eager() + self._shallow(marks):
            changes.enter_context(patch.object(*switch))
        changes.enter_context(self._on_layout(step.begin))
        for layer in {each for pooling in orders.values() for each in pooling.layers}:
            changes.enter_context(self._on_state(layer, partial(step.add, layer)))
        return step

    def _eager(self) -> list[tuple[Any, str, Any]]:
        """Switches that make a step eager. Compiled code and CUDA graphs call no hooks."""
        switches = [(module, "do_not_compile", True) for module in self._compiled]
        if not self._is_v2:
            return [*switches, (self._runner.cudagraph_dispatcher, "keys_initialized", False)]
        graphs = getattr(self._runner, "cudagraph_manager", None)  # From 0.34 on, a CPU's runner has none.
        return switches if graphs is None else [*switches, (graphs, "_graphs_captured", False)]

    def _shallow(self, marks: list[_Mark | None]) -> list[tuple[Any, str, Any]]:
        """The switch that leaves out the last layers, if no request in the step needs them."""
        depths = [mark.depth if mark else 0 for mark in marks]
        if all(depths) and max(depths) < getattr(self._decoder, "end_layer", 0):
            return [(self._decoder, "end_layer", max(depths))]
        return []

    def _without_adapters(self) -> AbstractContextManager[Any]:
        """Switch off a LoRA head, which would apply the adapters of the step's requests to our rows."""
        if self._lora is None:
            return nullcontext()
        return patch.object(self._lora, "add_lora_logits", lambda logits, *_, **__: logits)

    def _on_layout(self, begin: Callable[[list[str], Any, Any], None]) -> AbstractContextManager[Any]:
        """Call `begin` with the batch's requests, their first rows and its tokens, once the runner has chosen them."""
        runner, name = self._runner, "prepare_inputs" if self._is_v2 else "_prepare_inputs"
        prepare = getattr(runner, name)

        def prepared(*arguments: Any, **options: Any) -> Any:
            batch = prepare(*arguments, **options)
            with self._failing_alone():
                if self._is_v2:
                    begin(batch.req_ids, batch.query_start_loc_np, batch.input_ids)
                else:
                    begin(runner.input_batch.req_ids, runner.query_start_loc.np, runner.input_ids.gpu)
            return batch

        return patch.object(runner, name, prepared)

    def _on_state(self, layer: int, add: Callable[[Any], None]) -> Any:
        """Hook `add` to a layer's output. Most layers return two parts that the next norm adds, so hook that norm."""

        def at_final_norm(norm: Any, inputs: Any, output: Any) -> None:  # as in transformers
            add(output[0] if isinstance(output, tuple) else output)

        def at_next_norm(norm: Any, inputs: Any, output: Any) -> None:
            add(output[1] if isinstance(output, tuple) else inputs[0])

        if layer == len(self._layers):
            norm = _child(self._decoder, _FINAL_NORMS)
            return norm.register_forward_hook(at_final_norm) if norm else nullcontext()
        if norm := _child(self._layers[layer], _FIRST_NORMS):
            return norm.register_forward_hook(at_next_norm)
        return self._layers[layer - 1].register_forward_hook(lambda module, inputs, output: add(output))


def _child(module: Any, names: tuple[str, ...]) -> Any:
    return next(filter(None, (getattr(module, name, None) for name in names)), None)


@dataclass
class _Step:
    """One step of the engine that holds texts of ours."""

    schedule: Any
    orders: dict[str, Pooling]
    texts: dict[str, _Mark]
    width: int
    size: int = 0

    def begin(self, names: list[str], rows: Any, tokens: Any) -> None:
        for ticket, pooling in self.orders.items():
            with pooling.failing_alone():
                self.size = int(rows[len(names)])
                pooling.begin_step(list(self._pieces(ticket, names, rows)), tokens[: self.size])

    def add(self, layer: int, hidden: Any) -> None:
        for pooling in self.orders.values():
            with pooling.failing_alone():
                if layer in pooling.layers:
                    pooling.add(layer, self._as_rows(hidden))

    def _pieces(self, ticket: str, names: list[str], rows: Any) -> Iterator[Piece]:
        old = self.schedule.scheduled_cached_reqs
        starts = dict(zip(old.req_ids, old.num_computed_tokens, strict=True))
        starts |= {new.req_id: new.num_computed_tokens for new in self.schedule.scheduled_new_reqs}
        for name, (row, end) in zip(names, pairwise(rows.tolist()), strict=False):
            if name in self.texts and self.texts[name].ticket == ticket:
                yield Piece(self.texts[name].text, starts[name], starts[name] + end - row, row)

    def _as_rows(self, hidden: Any) -> Any:
        if not isinstance(hidden, tuple):
            rows = hidden.squeeze(0) if hidden.dim() == 3 else hidden
            if rows.shape[1:] == (self.width,) and len(rows) >= self.size:
                return rows
        raise ModelError(
            "this architecture's layers do not show one state for each token; load it with transformers"
        )
