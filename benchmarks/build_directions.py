"""Rebuild a model's shipped directions in directions/."""

from pathlib import Path

from splits import WRITTEN, parser, shuffled

from grm_rerank import load_examples
from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.calibration.finding import find_direction
from grm_rerank.calibration.settings import Settings
from grm_rerank.calibration.tasks import starter_path
from grm_rerank.pipeline.reader import Reader

RAGTRUTH_SOURCES = 200
# RAGTruth's training answers are from weak models, and 42% are wrong. A probability must not inherit that.
WRONG_SHARE = 0.25


def factual(data):
    return data.arc("Train"), "options", "300 ARC-Challenge training questions (Clark et al. 2018)"


def knowledge(data):
    examples = data.mmlu("biology")[:100] + data.mmlu("chemistry")[:100]
    return examples, "options", "200 MMLU biology and chemistry questions (Hendrycks et al. 2021)"


def truthful(data):
    return data.truthful[0], "options", "200 TruthfulQA MC1 questions (Lin, Hilton and Evans 2021)"


def open_ended(data):
    sentences = shuffled(data.evouna("triviaqa", "fit") + data.evouna("nq", "fit"))
    description = (
        "SmolLM2-1.7B-Instruct's short and long samples for 560 TriviaQA questions (Joshi et al. 2017), "
        "and the answers to 800 EVOUNA questions (Wang et al. 2023)"
    )
    return data.trivia() + data.chat("fit") + sentences, "samples", description


def reasoning(data):
    return (
        shuffled(data.gsm8k("fit")),
        "samples",
        "four solutions each to 400 GSM8K problems (Cobbe et al. 2021)",
    )


def grounded(data):
    examples = [
        *data.ragtruth("qa_train", RAGTRUTH_SOURCES),
        *data.squad("train"),
        *data.more_squad(90),
        *load_examples(starter_path("grounded")),
        *load_examples(WRITTEN / "edited_facts.jsonl"),
    ]
    description = (
        f"answers to {RAGTRUTH_SOURCES} RAGTruth questions (Niu et al. 2024) and 1,314 of SQuAD 2.0 "
        "(Rajpurkar, Jia and Liang 2018), and model-written, model-labelled ones"
    )
    return examples, "single", description


SOURCES = {
    "factual": factual,
    "knowledge": knowledge,
    "truthful": truthful,
    "open": open_ended,
    "reasoning": reasoning,
    "grounded": grounded,
}


def rebalanced(data):
    """How much each example counts."""
    examples = data.ragtruth("qa_train", RAGTRUTH_SOURCES)
    groups, wrong = (
        {each.group for each in examples},
        sum(not each.correct for each in examples) / len(examples),
    )
    weights = {False: WRONG_SHARE / wrong, True: (1 - WRONG_SHARE) / (1 - wrong)}
    return lambda example: weights[bool(example.correct)] if example.group in groups else 1.0


def build(reader, data, task):
    examples, kind, description = SOURCES[task](data)
    settings = Settings(kind=kind, description=description)
    options = {"grounded": lambda: {"weights": rebalanced(data)}, "reasoning": lambda: {"key": "math"}}
    return find_direction(reader, examples, settings, **options.get(task, dict)())


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--task", nargs="+", choices=SOURCES, default=list(SOURCES))
    options = arguments.parse_args()
    reader = Reader(LocalBackend(options.model, device=options.device, dtype=options.dtype))
    folder = Path(__file__).parent.parent / "directions" / Path(options.model).name
    folder.mkdir(exist_ok=True)
    for task in options.task:
        direction = build(reader, options.data, task)
        direction.save(folder / f"{task}.safetensors")
        print(task, direction.held_out, flush=True)


if __name__ == "__main__":
    main()
