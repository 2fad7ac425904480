"""Rebuild a model's shipped directions in directions/."""

from pathlib import Path

from splits import parser

from grm_rerank import calibrate

SOURCES = {
    "factual": (
        lambda data: data.arc("Train"),
        "300 ARC-Challenge training questions (Clark et al. 2018)",
    ),
    "knowledge": (
        lambda data: data.mmlu("biology")[:100] + data.mmlu("chemistry")[:100],
        "200 MMLU biology and chemistry questions (Hendrycks et al. 2021)",
    ),
    "truthful": (
        lambda data: data.truthful[0],
        "200 TruthfulQA MC1 questions (Lin, Hilton and Evans 2021)",
    ),
    "open": (
        lambda data: data.trivia(),
        "400 TriviaQA questions (Joshi et al. 2017), 8 samples each from SmolLM2-1.7B-Instruct",
    ),
    "grounded": (
        lambda data: data.squad("train"),
        "561 SQuAD 2.0 questions (Rajpurkar, Jia and Liang 2018), answered by SmolLM2-1.7B-Instruct",
    ),
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--task", nargs="+", choices=SOURCES, default=list(SOURCES))
    arguments.set_defaults(dtype="float32")
    options = arguments.parse_args()
    folder = Path(__file__).parent.parent / "directions" / Path(options.model).name
    folder.mkdir(exist_ok=True)
    for task in options.task:
        examples, description = SOURCES[task]
        direction = calibrate(
            options.model,
            examples(options.data),
            description=description,
            device=options.device,
            dtype=options.dtype,
        )
        direction.save(folder / f"{task}.safetensors")
        print(task, direction.held_out, flush=True)


if __name__ == "__main__":
    main()
