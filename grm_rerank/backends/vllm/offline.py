"""Run orders on a `vllm.LLM` in this process."""

import threading
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from grm_rerank.backends.vllm import internals
from grm_rerank.backends.vllm.wire import PLUGIN, Greeting, Order
from grm_rerank.errors import GrmError, ModelError, first_line

_LOCKS: WeakKeyDictionary[Any, threading.RLock] = WeakKeyDictionary()


def lock_of(llm: Any) -> threading.RLock:
    """Give the lock for an `LLM`. Without it, one thread could be handed another's finished requests."""
    return _LOCKS.setdefault(llm, threading.RLock())


class OfflineEngine:
    def __init__(self, llm: Any) -> None:
        self.llm = llm
        self._config = llm.llm_engine.vllm_config
        internals.check_engine(self._config)

    def greet(self) -> Greeting:
        with lock_of(self.llm):
            internals.check_awake(self.llm.llm_engine.is_sleeping())
            try:
                replies = self.llm.collective_rpc(PLUGIN, args=("greet",))
            except Exception as error:
                raise internals.not_installed(error) from error
        return internals.greeting(replies, self.llm.get_tokenizer())

    def read(self, order: Order) -> str:
        ticket = uuid4().hex
        with lock_of(self.llm):
            internals.check_awake(self.llm.llm_engine.is_sleeping())
            self._check_idle()
            try:
                try:
                    self._call("open", ticket, order.model_dump_json())
                    self._run(ticket, order)
                    return self._call("take", ticket)
                finally:
                    self._call("close", ticket)
            except GrmError:
                raise
            except Exception as error:
                raise ModelError(f"vLLM failed: {first_line(error)}") from error

    def _check_idle(self) -> None:
        if self.llm.llm_engine.has_unfinished_requests():
            raise ModelError(
                "the LLM has queued requests, whose results scoring would use up; call wait_for_completion() first"
            )

    def _call(self, *arguments: str) -> str:
        return internals.value_of(self.llm.collective_rpc(PLUGIN, args=arguments))

    def _run(self, ticket: str, order: Order) -> None:
        """Step the engine by hand. An interrupted `LLM.generate` would leave our texts in the caller's results."""
        engine = self.llm.llm_engine
        waiting = {f"{ticket}-{text}": text for text in range(len(order.requests))}
        try:
            for name, text in waiting.items():
                engine.add_request(name, *internals.marked(order, text, ticket, self._config))
            while waiting and engine.has_unfinished_requests():
                for output in engine.step():
                    if output.finished:
                        waiting.pop(output.request_id, None)
        finally:
            engine.abort_request(list(waiting))
