"""Samples from vLLM, in this process."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from grm_rerank.errors import GeneratorError, InputError, first_line, needs_extra
from grm_rerank.files.storage import is_folder, public_name
from grm_rerank.generators.base import Conversation, EngineGenerator, Identity, Sampling, options_digest
from grm_rerank.records.queries import Sample, Tools


class VLLMGenerator(EngineGenerator):
    """Samples from `model`: a `vllm.LLM`, or a model's name, from which one is built with `engine_options`."""

    def __init__(
        self,
        model: Any,
        *,
        temperature: float = 0.7,
        top_p: float = 1.0,
        max_tokens: int = 64,
        seed: int | None = None,
        system: str | None = None,
        engine_options: Mapping[str, Any] | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        sampling = Sampling(
            temperature=temperature, top_p=top_p, max_tokens=max_tokens, seed=seed, system=system
        )
        with needs_extra("vllm"):
            import vllm
        if isinstance(model, str):
            try:
                model = vllm.LLM(model, **(engine_options or {}))
            except Exception as error:
                raise GeneratorError(f"vLLM cannot load '{model}': {first_line(error)}") from error
        elif engine_options or not isinstance(model, vllm.LLM):
            raise InputError("model must be a name or a vllm.LLM, and engine_options can go only with a name")
        name = repr(model.model_config.model)
        super().__init__(f"{name}, {template_options=}" if template_options else name, sampling)
        self._template_options = dict(template_options) if template_options else None
        self._llm = model
        self.is_known_by_name = not is_folder(model.model_config.model)

    def _origin(self) -> Identity:
        config = self._llm.model_config
        files = sorted(Path(config.model).glob("*.safetensors")) if is_folder(config.model) else []
        written = {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in files}
        return {
            "model": public_name(config.model),
            "revision": config.revision,
            "weights": options_digest(written),
            "options": options_digest(self._template_options),
        }

    def _sample(self, conversations: Sequence[Conversation], n: int, tools: Tools) -> list[list[Sample]]:
        from vllm import SamplingParams

        from grm_rerank.backends.vllm.offline import lock_of

        # A special token may mark a tool call or a reasoning trace.
        parameters = SamplingParams(
            n=n, skip_special_tokens=False, **self._sampling.model_dump(exclude={"system"})
        )
        with lock_of(self._llm):
            replies = self._llm.chat(
                list(conversations),
                parameters,
                use_tqdm=False,
                tools=tools,
                chat_template_kwargs=self._template_options,
            )
        return [[Sample(output.text, output.finish_reason) for output in reply.outputs] for reply in replies]
