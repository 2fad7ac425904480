"""The options that several commands take, each declared once, and the objects that they stand for."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from grm_rerank.errors import InputError
from grm_rerank.records.defaults import (
    CONTEXT_CACHE_GB,
    DEFAULT_MODEL,
    MAX_CANDIDATES,
    MAX_TOKENS,
    SHORT_ANSWERS,
    TEMPERATURE,
    Key,
)

if TYPE_CHECKING:
    from grm_rerank.files.queries import Joining
    from grm_rerank.fit.finding import Progress
    from grm_rerank.generators import Generator
    from grm_rerank.generators.embedded import OwnModel
    from grm_rerank.records.queries import Example
    from grm_rerank.reranker import Reranker

_MODEL_FILES = ("model*", "adapter_*", "*config.json", "tokenizer*", "vocab.*", "merges.txt")

ContextCache = Annotated[
    float, Option(min=0, help="Gigabytes of memory for caching contexts that have been read.")
]
Context = Annotated[list[str] | None, Option(help="A passage. Repeat it for more, with the best first.")]
Threshold = Annotated[
    float | None, Option(help="Abstain below this confidence, from 0 to 1. A gate uses 0.5 by default.")
]
KeyName = Annotated[str | None, Option(help="How votes are counted: auto, math, final_line or json.")]
Unsupported = Annotated[
    Literal["refuse", "drop"],
    Option(help="Refuse a failed answer whole, or drop only its unsupported sentences."),
]
Force = Annotated[
    bool, Option("--force", help="Replace a certified direction, or a file that this command did not write.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, help="The seed for every random choice.")]
Limit = Annotated[int | None, Option(min=1, help="Use only this many questions, drawn at random.")]
Examples = Annotated[
    list[Path], Argument(help="Files, or a folder, of labelled examples or of questions with gold answers.")
]
KindName = Annotated[
    str | None, Option(help="What the examples are: options, samples or single.  [default: detected]")
]
Count = Annotated[
    int, Option("--n", "-n", min=1, max=MAX_CANDIDATES, help="How many samples to draw for each question.")
]
StopEarly = Annotated[bool, Option("--stop-early", help="Stop sampling once one answer is well ahead.")]
SamplesFile = Annotated[Path | None, Option(help="Save the samples in this file, and reuse any that it has.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass as a parameter. typer sees each of its fields as an option."""
    own = signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    members = {name: signature(group).parameters for name, group in groups.items()}
    flat = [one for each in own for one in members.get(each.name, {each.name: each}).values()]

    @wraps(command)
    def flattened(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        command(**given)

    vars(flattened)["__signature__"] = Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    flattened.__annotations__ = {each.name: each.annotation for each in flat}
    return flattened


@dataclass(frozen=True)
class Model:
    model: Annotated[
        str | None, Option(help=f"The model that scores: a hub name or a folder.  [default: {DEFAULT_MODEL}]")
    ] = None
    scorer_url: Annotated[
        str | None,
        Option(help="The URL of a `vllm serve` to score in. Its key goes in GRM_RERANK_SCORER_API_KEY."),
    ] = None
    device: Annotated[str, Option(help="Where the model runs: auto, cpu, cuda, cuda:1 or mps.")] = "auto"
    dtype: Annotated[str, Option(help="The number type: auto, float32, bfloat16, float16 or int8.")] = "auto"

    def scorer(self) -> Any:
        """Give what `--model` or `--scorer-url` names, or None if neither is given."""
        if self.scorer_url is None:
            return self.model
        if self.model is not None:
            raise InputError("give --model or --scorer-url, not both: the server scores with its own model")

        from grm_rerank.backends.vllm.backend import RemoteEngine

        return RemoteEngine(self.scorer_url)


@dataclass(frozen=True)
class Scoring(Model):
    task: Annotated[
        str | None,
        Option(
            help="factual, knowledge, truthful, open, reasoning, calls or grounded.  [default: whichever fits]"
        ),
    ] = None
    direction: Annotated[
        str | None, Option(help="Your own direction, in place of a task: a file, or hf://OWNER/REPO.")
    ] = None

    def reranker(self, progress: "Progress", context_cache_gb: float = CONTEXT_CACHE_GB) -> "Reranker":
        from grm_rerank.reranker import Reranker

        return Reranker.from_pretrained(
            self.scorer(),
            task=self.task,
            direction=self.direction,
            device=self.device,
            dtype=self.dtype,
            progress=progress,
            context_cache_gb=context_cache_gb,
        )


@dataclass(frozen=True)
class Sampling:
    n: Count = 8
    stop_early: StopEarly = False
    generator: Annotated[
        str | None, Option(help="The model that writes the samples.  [default: the one that scores]")
    ] = None
    base_url: Annotated[
        str | None,
        Option(
            help="The OpenAI-compatible server of --generator. Its key goes in GRM_RERANK_GENERATOR_API_KEY."
        ),
    ] = None
    vllm: Annotated[bool, Option("--vllm", help="Run --generator with vLLM, and not transformers.")] = False
    temperature: Annotated[float, Option(min=0, help="The temperature for sampling.")] = TEMPERATURE
    max_tokens: Annotated[int, Option(min=1, help="The most tokens in a sample.")] = MAX_TOKENS
    system: Annotated[str, Option(help='The system message for sampling, or "" for none.')] = SHORT_ANSWERS

    def writer(self, model: Model, seed: int | None) -> "Generator | OwnModel":
        if self.base_url and self.vllm:
            raise InputError("give --base-url for a server or --vllm for an engine in this process, not both")
        if self.generator is None and (self.base_url or self.vllm):
            raise InputError("--base-url and --vllm need --generator, the name of the model that samples")

        from grm_rerank import generators
        from grm_rerank.generators.embedded import NO_THINKING, OwnModel

        own = OwnModel(self.temperature, self.max_tokens, seed, self.system)
        if self.generator is None:
            return own
        settings: dict[str, Any] = vars(own) | {"template_options": NO_THINKING}
        if self.base_url:
            return generators.OpenAIGenerator(self.generator, base_url=self.base_url, **settings)
        if self.vllm:
            return generators.VLLMGenerator(self.generator, **settings)
        return generators.TransformersGenerator(
            self.generator, device=model.device, dtype=model.dtype, **settings
        )


@dataclass(frozen=True)
class Reading:
    column: Annotated[
        list[str] | None,
        Option(
            metavar="OURS=THEIRS",
            help="Say which of your columns holds a field, as in question=Frage. Repeat it for more.",
        ),
    ] = None
    labels: Annotated[
        Path | None, Option(help="A file of labels, one to a line, to use as the options of every question.")
    ] = None
    sheet: Annotated[str | None, Option(help="The Excel sheet to read.")] = None

    def arguments(self) -> dict[str, Any]:
        """Give the keyword arguments that every reader of a file takes."""
        from grm_rerank.files.options import read_labels

        for pair in self.column or []:
            if "=" not in pair:
                raise InputError(f"--column takes OURS=THEIRS, as in question=Frage, not {pair!r}")
        columns = {
            ours.strip(): theirs for ours, _, theirs in (pair.partition("=") for pair in self.column or [])
        }
        return {"columns": columns, "sheet": self.sheet, "labels": self.labels and read_labels(self.labels)}


@dataclass(frozen=True)
class ReadingQueries(Reading):
    join_rows: Annotated[
        bool | None,
        Option(
            "--join-rows/--each-row",
            help="Choose among neighbouring rows that ask the same question, or judge each row alone.",
        ),
    ] = None

    @property
    def joining(self) -> "Joining | None":
        return None if self.join_rows is None else "always" if self.join_rows else "never"


@dataclass(frozen=True)
class ReadingExamples(Reading):
    right: Annotated[
        list[str] | None, Option(help="The mark that your file gives a right answer. Repeat it for more.")
    ] = None
    index_base: Annotated[int | None, Option(help="Whether numbered answers count from 0 or from 1.")] = None

    def examples(
        self, paths: list[Path], kind: str | None = None, *, are_gold: bool = False
    ) -> "list[Example]":
        from grm_rerank.files.examples import load_examples

        return load_examples(
            paths,
            index_base=self.index_base,
            right=self.right,
            join=kind in ("options", "samples"),
            answers_are_gold=are_gold,
            **self.arguments(),
        )


def named_key(name: str | None) -> Key:
    from grm_rerank.text.keys import key_named

    if name is not None and key_named(name) is None:
        raise InputError(f"--key must be auto, math, final_line or json, not {name!r}")
    return key_named(name)


def check_not_a_part(out: Path | None, inputs: list[Path]) -> None:
    from grm_rerank.files.sources import is_data

    folders = [each.expanduser().resolve() for each in inputs]
    if out and is_data(out) and out.expanduser().resolve().parent in folders:
        raise InputError(f"{out} is in an input folder, and would be read as an input; write it elsewhere")


def check_not_an_input(out: Path, models: list[str | None], *inputs: Path | str | None) -> None:
    """Refuse to overwrite an input, even with `--force`. A local model's files and saved samples count as inputs."""
    from grm_rerank.files.storage import cache_folder

    read = [Path(each).expanduser() for each in inputs if each] + list(cache_folder().glob("samples/*.jsonl"))
    check_not_a_part(out, read)
    for folder in (Path(model).expanduser() for model in models if model):
        read += [path for pattern in _MODEL_FILES if folder.is_dir() for path in folder.glob(pattern)]
    for path in read:
        if out.resolve() == path.resolve() or (out.exists() and path.exists() and out.samefile(path)):
            raise InputError(f"{out} is also an input, and would be overwritten")
