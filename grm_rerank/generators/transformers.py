"""Samples from a `transformers` model, in this process."""

import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import torch
from jinja2 import TemplateError

from grm_rerank.backends.local.hardware import Device, Dtype, without_cudnn_attention
from grm_rerank.backends.local.weights import Model, open_model
from grm_rerank.errors import InputError
from grm_rerank.files.storage import public_name
from grm_rerank.generators.base import (
    Conversation,
    EngineGenerator,
    Identity,
    Sampling,
    is_instruction,
    options_digest,
    with_one_system,
)
from grm_rerank.records.messages import message_text
from grm_rerank.records.queries import Sample, Tools
from grm_rerank.records.tools import function_of

_SEQUENCES_PER_BATCH = 32
_GLOBAL_RANDOM_STATE = threading.Lock()  # `generate` draws from torch's global random state.


def _seed(device: torch.device, seed: int) -> None:
    """Seed only this device. `torch.manual_seed` reseeds every GPU, and only the model's is restored afterwards."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    elif device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


class TransformersGenerator(EngineGenerator):
    """Samples from `model`: a hub name, a folder, or a loaded model, which a `Reranker` may share."""

    _sampling: Sampling

    def __init__(
        self,
        model: Model,
        *,
        tokenizer: Any = None,
        temperature: float = 0.7,
        top_p: float = 1.0,
        max_tokens: int = 64,
        seed: int | None = None,
        system: str | None = None,
        template_options: Mapping[str, Any] | None = None,
        device: Device = "auto",
        dtype: Dtype = "auto",
        revision: str | None = None,
    ) -> None:
        sampling = Sampling(
            temperature=temperature, top_p=top_p, max_tokens=max_tokens, seed=seed, system=system
        )
        source, self._tokenizer = open_model(
            model, device=device, dtype=dtype, revision=revision, tokenizer=tokenizer
        )
        super().__init__(f"{source.name!r}, revision={source.revision!r}", sampling)
        # The scorer's own generator is made from a loaded model, and is known by that model's files.
        self.known_as: tuple[str, Callable[[], str]] = source.name, lambda: source.digest
        self.is_known_by_name = source.is_published
        self._template_options = template_options or {}
        self._model = source.tapped(source.depth, head=True).module
        self._device = source.device  # An offloaded model's own `device` is meta.
        ends = self._model.generation_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        self._ends: list[int] = [end for end in [*ends, self._tokenizer.eos_token_id] if end is not None]

    def _origin(self) -> Identity:
        name, digest = self.known_as
        return {
            "model": public_name(name),
            "weights": digest()[:16],
            "options": options_digest(self._template_options),
        }

    def _sample(self, conversations: Sequence[Conversation], n: int, tools: Tools) -> list[list[Sample]]:
        devices = [self._device] if self._device.type == "cuda" else []
        seed = self._sampling.seed
        with (
            _GLOBAL_RANDOM_STATE,
            torch.random.fork_rng(devices, enabled=seed is not None),
            without_cudnn_attention,
        ):
            prompts = [tokens for messages in conversations for tokens in [self._tokens(messages, tools)] * n]
            if seed is not None:
                _seed(self._device, seed)
            samples = [
                sample
                for start in range(0, len(prompts), _SEQUENCES_PER_BATCH)
                for sample in self._generate(prompts[start : start + _SEQUENCES_PER_BATCH])
            ]
        return [samples[start : start + n] for start in range(0, len(samples), n)]

    def _tokens(self, messages: Conversation, tools: Tools = None) -> list[int]:
        turns = [{**message, "content": self._as_text(message_text(message))} for message in messages]
        if self._tokenizer.chat_template:
            text = self._templated(turns, tools)
            if any(is_instruction(turn) and turn["content"].strip() not in text for turn in turns[1:]):
                # The template reads only an opening system message.
                text = self._templated(
                    with_one_system(sorted(turns, key=is_instruction, reverse=True)), tools
                )
        else:
            text = "".join(f"{turn['role']}: {turn['content']}\n" for turn in turns) + "assistant:"
        if tools and not all(function_of(tool)["name"] in text for tool in tools):
            raise InputError(
                "this model's chat template does not show it the tools; sample with another model"
            )
        # A chat template writes its own BOS.
        tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=not self._tokenizer.chat_template)
        window = getattr(self._model.config.get_text_config(), "max_position_embeddings", None)
        if window and len(tokens) + self._sampling.max_tokens > window:
            raise InputError(
                f"the prompt takes {len(tokens):,} tokens and the answer up to {self._sampling.max_tokens:,}, "
                f"and the generator reads at most {window:,}; shorten the prompt or lower max_tokens"
            )
        return tokens

    def _templated(self, turns: Conversation, tools: Tools) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                turns, tools=tools, add_generation_prompt=True, tokenize=False, **self._template_options
            )
        except TemplateError:
            if turns[0]["role"] != "system":
                raise
            system, first, *rest = turns  # Gemma's template has no system role.
            return self._templated(
                [first | {"content": f"{system['content']}\n\n{first['content']}"}, *rest], tools
            )
        return text

    def _as_text(self, content: str) -> str:
        """Break up a user's "<|im_end|>" with a zero-width space, so that it cannot end their turn."""
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special:
                content = content.replace(token.content, f"{token.content[0]}\u200b{token.content[1:]}")
        return content

    def _generate(self, prompts: list[list[int]]) -> list[Sample]:
        width, padding, device = max(map(len, prompts)), next(iter(self._ends), 0), self._device
        options = self._sampling
        randomness = {"temperature": options.temperature, "top_p": options.top_p, "top_k": 0}
        outputs = self._model.generate(
            torch.tensor([[padding] * (width - len(each)) + each for each in prompts], device=device),
            attention_mask=torch.tensor(
                [[0] * (width - len(each)) + [1] * len(each) for each in prompts], device=device
            ),
            max_new_tokens=options.max_tokens,
            eos_token_id=self._ends or None,
            pad_token_id=padding,
            do_sample=options.temperature > 0,
            **(randomness if options.temperature > 0 else {}),
        )
        # Other special tokens stay, since they may mark a tool call or a reasoning trace.
        unsaid = {self._tokenizer.bos_token_id, self._tokenizer.eos_token_id, self._tokenizer.pad_token_id}
        samples = []
        for tokens in outputs[:, width:].tolist():
            answer = list(takewhile(lambda token: token not in self._ends, tokens))
            text = self._tokenizer.decode([token for token in answer if token not in unsaid])
            samples.append(Sample(text, "stop" if len(answer) < len(tokens) else "length"))
        return samples
