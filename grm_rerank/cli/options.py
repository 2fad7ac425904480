"""Options that several commands take, and the objects that they stand for."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from grm_rerank.errors import InputError
from grm_rerank.records.defaults import CONTEXT_CACHE_GB, DEFAULT_MODEL, Key
from grm_rerank.records.limits import MAX_CANDIDATES

if TYPE_CHECKING:
    from grm_rerank.files.queries import Joining
    from grm_rerank.fit.finding import Progress
    from grm_rerank.generators import Generator
    from grm_rerank.generators.embedded import OwnModel
    from grm_rerank.records.examples import Example
    from grm_rerank.reranker import Reranker

_MODEL_FILES = ("model*", "adapter_*", "*config.json", "tokenizer*", "vocab.*", "merges.txt")

Model = Annotated[str | None, Option("--model", help=f"A hub name or a folder.  [default: {DEFAULT_MODEL}]")]
ScorerUrl = Annotated[
    str | None,
    Option(
        "--scorer-url",
        help="Score inside this `vllm serve`, with GRM_RERANK_SCORER_API_KEY, not with --model.",
    ),
]
Task = Annotated[
    str | None,
    Option(
        "--task",
        help="auto (the default: whichever fits), factual, knowledge, truthful, open, reasoning, calls or grounded.",
    ),
]
ContextCache = Annotated[
    float, Option("--context-cache-gb", min=0, help="Memory for contexts that have been read.")
]
DirectionFile = Annotated[
    str | None, Option("--direction", help="A file from `calibrate`, or hf://OWNER/REPO, in place of a task.")
]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda, cuda:1 or mps.")]
Dtype = Annotated[str, Option("--dtype", help="auto, float32, bfloat16, float16 or int8.")]
Context = Annotated[list[str] | None, Option("--context", help="A passage. Repeat it for more, best first.")]
Threshold = Annotated[
    float | None, Option("--threshold", help="Abstain below this confidence, from 0 to 1. A gate's is 0.5.")
]
KeyName = Annotated[
    str | None, Option("--key", help="How votes are counted: auto, math, final_line or json.")
]
Unsupported = Annotated[
    Literal["refuse", "drop"],
    Option("--unsupported", help="Refuse a failed answer whole, or drop only its unsupported sentences."),
]
Force = Annotated[
    bool, Option("--force", help="Replace a certified direction, or a file that this command did not write.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option("--seed", min=0, help="For every random choice.")]
Limit = Annotated[int | None, Option("--limit", min=1, help="Use this many questions, drawn with the seed.")]

Examples = Annotated[
    list[Path], Argument(help="Labelled examples, or questions with gold answers: files, or a folder.")
]
Right = Annotated[list[str] | None, Option("--right", help="The mark of a right answer. Repeat it for more.")]
Labels = Annotated[
    Path | None,
    Option("--labels", help="A file of labels, one to a line, that are every question's options."),
]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="OURS=THEIRS", help="A column's name, as in question=Frage.")
]
JoinRows = Annotated[
    bool | None,
    Option(
        "--join-rows/--each-row",
        help="Choose among neighbouring rows that ask the same question, or judge each alone.",
    ),
]
IndexBase = Annotated[int | None, Option("--index-base", help="Whether numbered answers count from 0 or 1.")]
Sheet = Annotated[str | None, Option("--sheet", help="The Excel sheet to read.")]

KindName = Annotated[
    str | None, Option("--kind", help="options, samples or single.  [default: as they look]")
]

Count = Annotated[int, Option("--n", "-n", min=1, max=MAX_CANDIDATES, help="Samples for each question.")]
StopEarly = Annotated[
    bool,
    Option("--stop-early", help="Sample in rounds, and stop short of --n once one answer is well ahead."),
]
GeneratorName = Annotated[
    str | None, Option("--generator", help="The model that samples.  [default: the scorer's own]")
]
BaseUrl = Annotated[
    str | None,
    Option(
        "--base-url", help="An OpenAI-compatible server for --generator, with GRM_RERANK_GENERATOR_API_KEY."
    ),
]
Vllm = Annotated[bool, Option("--vllm", help="Run --generator with vLLM, not transformers.")]
Temperature = Annotated[float, Option("--temperature", min=0, help="For sampling.")]
MaxTokens = Annotated[int, Option("--max-tokens", min=1, help="For each sample.")]
System = Annotated[str, Option("--system", help='The system message for sampling, or "" for none.')]
SamplesFile = Annotated[
    Path | None, Option("--samples", help="Save samples here, and go on from those there.")
]


def scorer(model: str | None, url: str | None) -> Any:
    """What `--model` or `--scorer-url` names, if either is given."""
    if url is None:
        return model
    if model is not None:
        raise InputError("give --model or --scorer-url, not both: the server scores with its own model")

    from grm_rerank.backends.vllm.remote import RemoteEngine

    return RemoteEngine(url)


def open_reranker(
    model: Any,
    task: str | None,
    direction: str | None,
    device: str,
    dtype: str,
    progress: "Progress",
    context_cache_gb: float = CONTEXT_CACHE_GB,
) -> "Reranker":
    from grm_rerank.reranker import Reranker

    return Reranker.from_pretrained(
        model,
        task=task,
        direction=direction,
        device=device,
        dtype=dtype,
        progress=progress,
        context_cache_gb=context_cache_gb,
    )


def open_generator(
    name: str | None, base_url: str | None, vllm: bool, device: str, dtype: str, **sampling: Any
) -> "Generator | OwnModel":
    if base_url and vllm:
        raise InputError("give --base-url for a server or --vllm for an engine in this process, not both")
    if name is None and (base_url or vllm):
        raise InputError("--base-url and --vllm need --generator, the name of the model that samples")

    from grm_rerank import generators
    from grm_rerank.generators.embedded import NO_THINKING, OwnModel

    if name is None:
        return OwnModel(**sampling)
    sampling |= {"template_options": NO_THINKING}
    if base_url:
        return generators.OpenAIGenerator(name, base_url=base_url, **sampling)
    if vllm:
        return generators.VLLMGenerator(name, **sampling)
    return generators.TransformersGenerator(name, device=device, dtype=dtype, **sampling)


def named_key(name: str | None) -> Key:
    from grm_rerank.text.keys import key_named

    if name is not None and key_named(name) is None:
        raise InputError(f"--key must be auto, math, final_line or json, not {name!r}")
    return key_named(name)


def column_names(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"--column takes OURS=THEIRS, as in question=Frage, not {pair!r}")
    return {ours.strip(): theirs for ours, _, theirs in (pair.partition("=") for pair in pairs or [])}


def joining(join_rows: bool | None) -> "Joining | None":
    return None if join_rows is None else "always" if join_rows else "never"


def labels_in(path: Path | None) -> list[str] | None:
    from grm_rerank.files.labels import read_labels

    return read_labels(path) if path else None


def read_examples(
    paths: list[Path],
    columns: list[str] | None,
    index_base: int | None,
    sheet: str | None,
    right: list[str] | None = None,
    labels: Path | None = None,
    kind: str | None = None,
    *,
    are_gold: bool = False,
) -> "list[Example]":
    from grm_rerank.files.examples import load_examples

    return load_examples(
        paths,
        columns=column_names(columns),
        index_base=index_base,
        sheet=sheet,
        right=right,
        labels=labels_in(labels),
        join=kind in ("options", "samples"),
        answers_are_gold=are_gold,
    )


def check_not_a_part(out: Path | None, inputs: list[Path]) -> None:
    from grm_rerank.files.sources import is_data

    folders = [each.expanduser().resolve() for each in inputs]
    if out and is_data(out) and out.expanduser().resolve().parent in folders:
        raise InputError(f"{out} would be read as an input of its folder; write it elsewhere")


def check_not_an_input(out: Path, models: list[str | None], *inputs: Path | str | None) -> None:
    """Not even `--force` writes over what a command reads, which a local model's files and saved samples are too."""
    from grm_rerank.files.storage import cache_folder

    read = [Path(each).expanduser() for each in inputs if each] + list(cache_folder().glob("samples/*.jsonl"))
    check_not_a_part(out, read)
    for folder in (Path(model).expanduser() for model in models if model):
        read += [path for pattern in _MODEL_FILES if folder.is_dir() for path in folder.glob(pattern)]
    for path in read:
        if out.resolve() == path.resolve() or (out.exists() and path.exists() and out.samefile(path)):
            raise InputError(f"{out} is also an input, and would be overwritten")
