"""Rebuild a model's shipped directions in directions/."""

from pathlib import Path

from splits import MODELS, WRITTEN, conversations, parser, repeated_pairs, rows_of, shuffled, step_pairs

from grm_rerank import Direction, load_examples
from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.files.storage import starter_path
from grm_rerank.fit.finding import Settings, find_direction
from grm_rerank.fit.sorters import unwilling_sorter
from grm_rerank.fit.tasks import renewed, with_sorters
from grm_rerank.read.reader import Reader
from grm_rerank.records.defaults import DEFAULT_MODEL

SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"
# Any other model is read at the usual shares of its depth.
LAYERS = {
    DEFAULT_MODEL: {"grounded": [16, 18, 20], "others": [18, 20, 22]},
    SMOLLM3: {"grounded": [18, 20, 22]},
}
# In the probabilities, the answers that real models wrote count for more, and as if one in five were wrong. The
# written and the edited ones have far subtler errors, and count as if two in five were. Of those, the answers and
# steps that are written as an assistant would count three times.
REAL_WEIGHTS = {True: 4.4, False: 2.1}
WRITTEN_WEIGHTS = {True: 1.2, False: 0.8}
# An agent is taken to be wrong in one call of ten. These errors are written too, so they also count twice.
CALL_WEIGHTS = {True: 5.2, False: 1.0}


def starter(task):
    return load_examples(starter_path(task))


def factual(data):
    description = (
        "300 ARC-Challenge training questions (Clark et al. 2018), and 124 model-written, model-labelled ones"
    )
    return data.arc("Train") + starter("factual")[-124:], "options", description


def knowledge(data):
    examples = data.mmlu("biology")[:100] + data.mmlu("chemistry")[:100]
    return examples, "options", "200 MMLU biology and chemistry questions (Hendrycks et al. 2021)"


def truthful(data):
    return data.truthful[0], "options", "200 TruthfulQA MC1 questions (Lin, Hilton and Evans 2021)"


def open_ended(data):
    sentences = shuffled(data.evouna("triviaqa", "fit")[:155] + data.evouna("nq", "fit")[:155])
    description = (
        "SmolLM2-1.7B-Instruct's samples for 240 TriviaQA questions (Joshi et al. 2017), the answers to 310 EVOUNA "
        "questions (Wang et al. 2023), and model-written, model-labelled samples"
    )
    return data.trivia()[:240] + sentences + starter("open"), "samples", description


def reasoning(data):
    examples = data.solutions[0] + starter("reasoning")
    description = (
        "solutions to 100 GSM8K problems (Cobbe et al. 2021), 155 of ProcessBench (Zheng et al. 2024), and "
        "model-written, model-labelled ones"
    )
    return examples, "samples", description


def calls(data):
    later_steps = [
        row | {"wrong_spans": None}
        for row in conversations()
        if row["tools"] and row["correct"] and row["group"][0] in "bd"
    ]
    examples = data.bfcl("simple")[:60] + data.bfcl("multiple")[:30] + starter("calls")
    return (
        examples
        + written("call_or_reply")
        + written("parallel_calls")
        + shuffled(load_examples(later_steps)),
        "samples",
        "90 requests of BFCL (Yan et al. 2024), and model-written, model-labelled calls",
    )


def sorted_rows(data):
    """Beside the starter set's, those that say what kind each of their units is."""
    rows = [
        *rows_of(WRITTEN / "answer_pairs.jsonl"),
        *rows_of(WRITTEN / "advice.jsonl"),
        *step_pairs(),
        *conversations(),
    ]
    return rows + data.tatqa("dev", 70, "cell") + data.sharc("dev")[:130]


def written(*names):
    return [each for name in names for each in load_examples(WRITTEN / f"{name}.jsonl")]


def real_answers(data):
    return data.part("ragtruth/qa_train", 260) + data.mtrag("dev", 90)


def grounded(data):
    examples = [
        *starter("grounded"),
        *written("short_answers", "edited_facts", "buried_errors"),
        *load_examples(sorted_rows(data)),
        *load_examples(repeated_pairs()) * 3,  # They are few, and nothing else teaches what they do.
        *real_answers(data),
        *data.part("symmetric_fever/dev", 480),
        *data.part("fool_me_twice/dev", 300),
        *data.edits("news", 16),
        *data.squad("train"),
        *data.more_squad(50),
    ]
    description = (
        "parts of RAGTruth (Niu et al. 2024), MTRAG (Katsis et al. 2025), TAT-QA (Zhu et al. 2021), ShARC (Saeidi et "
        "al. 2018), Symmetric FEVER (Schuster et al. 2019), Fool Me Twice (Eisenschlos et al. 2021), SummEdits (Laban "
        "et al. 2023) and SQuAD 2.0 (Rajpurkar, Jia and Liang 2018); and model-written, model-labelled answers"
    )
    return examples, "single", description


def grounded_for_a_larger_model(data):
    """Without MTRAG, whose long conversations take much reading, and hold only a few wrong answers."""
    examples, kind, description = grounded(data)
    left_out = data.mtrag("dev", 90)
    kept = [each for each in examples if each not in left_out]
    return kept, kind, description.replace("MTRAG (Katsis et al. 2025), ", "")


def grounded_for_a_small_model(data):
    """Without the minimal pairs, which would only teach a small model to doubt everything."""
    easy = ("kinds", "web", "documents", "brief", "advice", "steps")
    examples = [
        each for each in starter("grounded") + written("short_answers") if each.group.startswith(easy)
    ]
    description = "a part of RAGTruth (Niu et al. 2024), and model-written, model-labelled answers"
    return examples + data.part("ragtruth/qa_train", 60), "single", description


SOURCES = {
    "factual": factual,
    "knowledge": knowledge,
    "truthful": truthful,
    "open": open_ended,
    "reasoning": reasoning,
    "calls": calls,
    "grounded": grounded,
}
GATES = dict.fromkeys(MODELS.values(), grounded_for_a_small_model) | {SMOLLM3: grounded_for_a_larger_model}


def build(reader, data, task):
    model = reader.model.name
    source = GATES.get(model, grounded) if task == "grounded" else SOURCES[task]
    examples, kind, description = source(data)
    layers = LAYERS.get(model, {}).get(task if task == "grounded" else "others")
    return find_direction(
        reader,
        examples,
        Settings(kind=kind, layers=layers, description=description),
        weight_of=weights(data) if task == "grounded" else lambda each: 1.0,
        sorted_rows=sorted_rows(data) if source in (grounded, grounded_for_a_larger_model) else (),
    )


def weights(data):
    real = {each.candidates[0] for each in real_answers(data)}
    pairs = {
        text
        for row in rows_of(WRITTEN / "answer_pairs.jsonl") + step_pairs() + conversations()
        for text in row["candidates"]
    }

    def weight_of(example):
        text, is_right = example.candidates[0], bool(example.correct)
        if example.tools:
            return CALL_WEIGHTS[is_right]
        if text in real:
            return REAL_WEIGHTS[is_right]
        return WRITTEN_WEIGHTS[is_right] * (3 if text in pairs else 1)

    return weight_of


def renew(reader, direction):
    """As on loading, but a gate's new sorter learns from all the starter set's refusals."""
    if direction.layout == "sentences":
        direction = with_sorters(direction, unwilling_sorter(reader, direction.recipe, print))
    return renewed(reader, direction, print)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--task", nargs="+", choices=SOURCES, default=list(SOURCES))
    arguments.add_argument(
        "--renew", action="store_true", help="keep their vectors, and fit only what they lack"
    )
    options = arguments.parse_args()
    reader = Reader(LocalBackend(options.model, device=options.device, dtype=options.dtype))
    folder = Path(__file__).parent.parent / "directions" / Path(options.model).name
    folder.mkdir(exist_ok=True)
    for task in options.task:
        path = folder / f"{task}.safetensors"
        direction = (
            renew(reader, Direction.load(path)) if options.renew else build(reader, options.data, task)
        )
        direction.save(path)
        print(task, direction.held_out, flush=True)


if __name__ == "__main__":
    main()
