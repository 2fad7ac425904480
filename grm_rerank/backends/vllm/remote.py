"""Orders to the route in a running `vllm serve`."""

import os
from typing import Any
from urllib.parse import urlsplit

from grm_rerank.backends.clients import checked_url, stranger, without_keys
from grm_rerank.backends.vllm.wire import PLUGIN, VERSION, Greeting, Order
from grm_rerank.errors import ModelError, first_line, needs_extra

API_KEY = "GRM_RERANK_SCORER_API_KEY"


class RemoteEngine:
    def __init__(self, url: str, api_key: str | None = None, timeout: float = 600.0) -> None:
        address = urlsplit(checked_url(url))
        with needs_extra("openai"):
            import openai
        path = address.path.rstrip("/").removesuffix("/v1")
        self.name = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{path}"
        self.client = stranger(
            openai.OpenAI,
            address._replace(path=f"{path}/v1").geturl(),
            api_key or os.environ.get(API_KEY),
            timeout=openai.Timeout(timeout, connect=5.0),
        )
        self._digest: str | None = None

    def greet(self) -> Greeting:
        found = self._ask(self.client.get, PLUGIN, options={"timeout": 30.0})
        if not isinstance(found, dict) or "version" not in found:
            raise self._no_plugin()
        if found["version"] != VERSION:
            raise ModelError(
                f"{self.name} runs another release of grm-rerank; install the same one on both sides"
            )
        greeting = Greeting(**found)
        self._digest = self._digest or greeting.digest
        return greeting

    def read(self, order: Order) -> str:
        found = self._ask(self.client.post, f"{PLUGIN}/states", body=order.model_dump(mode="json"))
        if not isinstance(found, dict) or found.get("digest") != self._digest:
            raise ModelError(f"{self.name} now serves other weights than at first; make the reranker again")
        return str(found["numbers"])

    def _no_plugin(self) -> ModelError:
        return ModelError(
            f"{self.name} does not score. Install grm-rerank beside vLLM, and start it as "
            f"`VLLM_PLUGINS={PLUGIN} vllm serve ...`, with any other plugins that it needs in that list"
        )

    def _ask(self, method: Any, path: str, **arguments: Any) -> Any:
        import openai

        try:
            return method(path, cast_to=object, **arguments)
        except openai.AuthenticationError:
            raise ModelError(
                f"{self.name} wants vLLM's API key; pass api_key=, or set {API_KEY} for --scorer-url"
            ) from None
        except openai.APIStatusError as error:
            if error.status_code in (404, 405):
                raise self._no_plugin() from None
            said = error.body.get("message") if isinstance(error.body, dict) else None
            said = without_keys(str(said or first_line(error)), self.client)
            raise ModelError(f"{self.name} answered {error.status_code}: {said:.300}") from None
        except (openai.APIError, ValueError) as error:
            cause = without_keys(first_line(error.__cause__ or error), self.client)
            raise ModelError(f"{self.name} gave no answer: {cause}") from None
