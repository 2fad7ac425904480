"""States from inside a vLLM engine, read with the weights that generate.

`backend` cuts the work into orders, whose form is in `wire`. They reach a `vllm.LLM` through `offline`, and a
`vllm serve` through `route`. In each worker, `internals` watches the engine's steps and `worker` adds up the states.

This file holds vLLM's entry points. vLLM imports it in every process of every engine, so it imports nothing else yet.
"""

import logging
from typing import Any


def extend_engine() -> None:
    from grm_rerank.backends.vllm import internals

    try:
        internals.install()
    except (ImportError, AttributeError) as error:  # Raising would keep the engine from starting.
        logging.getLogger(__name__).warning("grm-rerank cannot score in this release of vLLM: %s", error)


def add_route() -> Any:
    from grm_rerank.backends.vllm.route import Endpoints

    return Endpoints()
