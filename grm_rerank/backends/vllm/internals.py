"""All that we know of vLLM's insides. It was written from the source of the release that `TESTED` names.

A text is scored by asking the engine for one token after it. The request carries a mark, by which the scheduler
limits what it takes from the prefix cache, and the workers know whose rows to pool. The rest of the package uses
only what vLLM offers to callers.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

from grm_rerank.backends.protocol import ModelFacts, Request
from grm_rerank.backends.vllm.identity import digest_of, folder_of
from grm_rerank.backends.vllm.pooling import Piece, Pooling
from grm_rerank.backends.vllm.wire import PLUGIN, Greeting, Order, first_needed, pack
from grm_rerank.errors import ModelError, first_line
from grm_rerank.limits import MAX_WINDOW

TESTED = "0.32"
_ANY_VERSION = "GRM_RERANK_ANY_VLLM"


def why_unsupported() -> str | None:
    from vllm import __version__ as found

    if found.startswith(f"{TESTED}.") or os.environ.get(_ANY_VERSION) == "1":
        return None
    return (
        f"scoring inside vLLM is written for version {TESTED}, and this is {found}. Install vllm=={TESTED}.*, "
        f"or start the engine with {_ANY_VERSION}=1 to try this one"
    )


def check_engine(config: Any) -> None:
    """Refuse one in which no single worker sees each token's whole state in each step."""
    if reason := why_unsupported():
        raise ModelError(reason)
    parallel, model = config.parallel_config, config.model_config
    unfit = {
        "pipeline_parallel_size above 1": parallel.pipeline_parallel_size > 1,
        "data_parallel_size above 1": parallel.data_parallel_size > 1,
        "prefill_context_parallel_size above 1": parallel.prefill_context_parallel_size > 1,
        "enable_dbo or ubatch_size": parallel.use_ubatching,
        "kv_sharing_fast_prefill": config.cache_config.kv_sharing_fast_prefill,
        "a pooling runner": model.runner_type != "generate",
        "an encoder-decoder model": model.is_encoder_decoder,
    }
    if found := [name for name, applies in unfit.items() if applies]:
        raise ModelError(
            f"states cannot be read in a vLLM engine with {found[0]}; start it without that "
            "(tensor_parallel_size works), or score with a model of its own"
        )


def marked(request: Request, ticket: str, text: int, config: Any) -> tuple[Any, Any]:
    """The prompt and sampling parameters that take a text through the engine."""
    from vllm import SamplingParams
    from vllm.inputs import tokens_input

    return tokens_input(list(request.fed)), SamplingParams(
        max_tokens=1,
        temperature=0,  # And no seed: a seeded chunked prefill ends a CPU engine.
        detokenize=False,
        extra_args={PLUGIN: [ticket, text, first_needed(request)]},
        skip_reading_prefix_cache=config.kv_transfer_config
        is not None,  # Such a cache knows no limit of ours.
    )


def _mark_of(parameters: Any) -> tuple[str, int, int] | None:
    """Any client of `vllm serve` can set `extra_args`, so their form is not taken on trust."""
    match (getattr(parameters, "extra_args", None) or {}).get(PLUGIN):
        case [str(ticket), int(text), int(cacheable)] if text >= 0 <= cacheable:
            return ticket, text, cacheable
    return None


def install() -> None:
    """Give the scheduler its limit, and the workers a method for `collective_rpc`. Neither acts until called on."""
    from vllm.v1.core.kv_cache_manager import KVCacheManager
    from vllm.v1.worker.worker_base import WorkerBase

    if hasattr(WorkerBase, PLUGIN):
        return
    look_up = KVCacheManager.get_computed_blocks

    @wraps(look_up)
    def get_computed_blocks(manager: Any, request: Any) -> Any:
        mark = _mark_of(request.sampling_params)
        return look_up(manager, _Shortened(request, mark[2] + 1) if mark else request)

    KVCacheManager.get_computed_blocks = get_computed_blocks
    setattr(WorkerBase, PLUGIN, _answer_call)


class _Shortened:
    """A request as the prefix cache should see it. The cache never serves the last of `num_tokens`."""

    def __init__(self, request: Any, length: int) -> None:
        self._request = request
        self.num_tokens = min(length, request.num_tokens)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


def _answer_call(worker: Any, name: str, *arguments: str) -> dict[str, str]:
    """An error is returned: raised in one of several workers, it would leave the others' replies unread."""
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


def not_installed(error: Exception) -> ModelError:
    return ModelError(
        f"this vLLM engine did not answer to grm-rerank's plugin ({first_line(error):.100}). Install grm-rerank "
        f"wherever its workers run and, if you set VLLM_PLUGINS, start it with {PLUGIN} in that list"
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
        self._is_first, self._is_v2 = worker.rank == 0, worker.use_v2_model_runner
        self._model = self._runner.get_model()
        text = self._config.model_config.hf_text_config
        self._width = text.hidden_size
        self._layers = self._model.get_submodule(find_layers(self._model, text.num_hidden_layers))
        self._compiled = [each for each in self._model.modules() if not getattr(each, "do_not_compile", True)]
        self._orders: dict[str, Pooling] = {}
        self._texts: dict[str, tuple[str, int]] = {}  # by the engine's request id
        self._watching = ExitStack()

    def greet(self) -> str:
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
        self._texts = {name: text for name, text in self._texts.items() if text[0] != ticket}
        if not self._orders:
            self._watching.close()
        return ""

    def count(self) -> str:
        return str(len(self._orders))

    def _step(self, execute: Callable[..., Any], schedule: Any, *arguments: Any, **options: Any) -> Any:
        for new in schedule.scheduled_new_reqs:
            mark = _mark_of(new.sampling_params)
            if mark and mark[0] in self._orders:
                self._texts[new.req_id] = mark[:2]
        if self._texts.keys().isdisjoint(schedule.num_scheduled_tokens):
            return execute(schedule, *arguments, **options)

        tickets = {self._texts[name][0] for name in schedule.num_scheduled_tokens if name in self._texts}
        orders = {ticket: self._orders[ticket] for ticket in sorted(tickets)}

        def begin(names: list[str], rows: Any, tokens: Any) -> None:
            for ticket, pooling in orders.items():
                with pooling.failing_alone():
                    pooling.begin_step(list(self._pieces(ticket, schedule, names, rows)), tokens)

        def add(layer: int, hidden: Any) -> None:
            for pooling in orders.values():
                with pooling.failing_alone():
                    if layer in pooling.layers:
                        pooling.add(layer, self._as_rows(hidden, schedule))

        with ExitStack() as changes:
            self._run_eagerly(changes)
            self._on_layout(changes, begin)
            for layer in {each for pooling in orders.values() for each in pooling.layers} - {
                len(self._layers)
            }:
                changes.enter_context(self._on_state(layer, partial(add, layer)))
            output = execute(schedule, *arguments, **options)
        final = getattr(self._runner.execute_model_state, "hidden_states", None)
        add(
            len(self._layers), final
        )  # As in transformers, the last layer's state comes after the final norm.
        for pooling in orders.values():
            pooling.end_step(final, self._model.compute_logits)
        return output

    def _pieces(self, ticket: str, schedule: Any, names: list[str], rows: Any) -> Iterator[Piece]:
        old = schedule.scheduled_cached_reqs
        starts = dict(zip(old.req_ids, old.num_computed_tokens, strict=True))
        starts |= {new.req_id: new.num_computed_tokens for new in schedule.scheduled_new_reqs}
        for name, row in zip(names, rows.tolist(), strict=False):
            if name in self._texts and self._texts[name][0] == ticket:
                yield Piece(
                    self._texts[name][1],
                    starts[name],
                    starts[name] + schedule.num_scheduled_tokens[name],
                    row,
                )

    def _as_rows(self, hidden: Any, schedule: Any) -> Any:
        rows = hidden.squeeze(0) if hidden.dim() == 3 else hidden
        if rows.shape[1:] != (self._width,) or len(rows) < schedule.total_num_scheduled_tokens:
            raise ModelError(f"this architecture does not keep one state a token, but {tuple(hidden.shape)}")
        return rows

    def _run_eagerly(self, changes: ExitStack) -> None:
        """Compiled code and CUDA graphs call no hooks. Steps without a text of ours go on using them."""
        switches = [(module, "do_not_compile", True) for module in self._compiled]
        if self._is_v2:
            switches.append((self._runner.cudagraph_manager, "_graphs_captured", False))
        else:
            switches.append((self._runner.cudagraph_dispatcher, "keys_initialized", False))
        for switch in switches:
            changes.enter_context(patch.object(*switch))

    def _on_layout(self, changes: ExitStack, begin: Callable[[list[str], Any, Any], None]) -> None:
        """Call `begin` with the batch's requests, their first rows and its tokens, once the runner has chosen them."""
        runner, name = self._runner, "prepare_inputs" if self._is_v2 else "_prepare_inputs"
        prepare = getattr(runner, name)

        def prepared(*arguments: Any, **options: Any) -> Any:
            batch = prepare(*arguments, **options)
            if self._is_v2:
                begin(batch.req_ids, batch.query_start_loc_np, batch.input_ids)
            else:
                begin(runner.input_batch.req_ids, runner.query_start_loc.np, runner.input_ids.gpu)
            return batch

        changes.enter_context(patch.object(runner, name, prepared))

    def _on_state(self, layer: int, add: Callable[[Any], None]) -> Any:
        """Most layers leave the last addition to the residual stream to the next one's norm, which returns the sum."""

        def at_norm(norm: Any, inputs: Any, output: Any) -> None:
            add(output[1] if isinstance(output, tuple) else inputs[0])

        def at_layer(module: Any, inputs: Any, output: Any) -> None:
            add(sum(each for each in output[:2] if each is not None) if isinstance(output, tuple) else output)

        if norm := getattr(self._layers[layer], "input_layernorm", None):
            return norm.register_forward_hook(at_norm)
        return self._layers[layer - 1].register_forward_hook(at_layer)
