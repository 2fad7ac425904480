"""What `drop` and `retry` leave of a small model's answers to RAGTruth questions, by another judge than the gate.

The first run writes FOLDER/to_mark.jsonl, whose sentences are shuffled and do not say where they come from. Have a
judge write FOLDER/marks.jsonl, with {"id": ..., "marks": [...]} for each line: "backed", "unsupported" or "no_claim"
for each sentence. The second run counts them.
"""

import json
import random
from pathlib import Path

import numpy as np
from splits import MODELS, parser, print_table

from grm_rerank import Reranker
from grm_rerank.fit.stats import bootstrap, share
from grm_rerank.generators import TransformersGenerator
from grm_rerank.generators.base import conversation
from grm_rerank.read.units import units_of

WAYS = ("as written", "drop", "retry")


def lines(path):
    return list(map(json.loads, path.read_bytes().splitlines()))


def sentences(text):
    return [text[unit.start : unit.end] for unit in units_of(text, "sentences")] if text else []


def write_answers(options):
    """All three ways begin from the same draft."""
    sources = {each.group: each for each in options.data.part("ragtruth/qa_test")}
    examples = list(sources.values())[: options.questions]
    generator = TransformersGenerator(MODELS["360M"], max_tokens=128, seed=0)
    reranker = Reranker.from_pretrained(options.model, device=options.device, dtype=options.dtype)
    answers, to_mark, rng = [], [], random.Random(0)
    drafts = generator.many([conversation(each.prompt) for each in examples], 1)
    for number, (each, draft) in enumerate(zip(examples, drafts, strict=True)):

        def write(messages, n, draft=draft):
            return draft if len(messages) == 1 else generator(messages, n)

        texts = [draft[0].text] + [
            reranker.answer(each.question, write, n=1, context=each.context, unsupported=way).answer
            for way in WAYS[1:]
        ]
        answers.append(dict(zip(WAYS, map(sentences, texts), strict=True)))
        distinct = sorted({sentence for own in answers[-1].values() for sentence in own})
        rng.shuffle(distinct)
        to_mark.append(
            {"id": number, "question": each.question, "passages": each.context, "sentences": distinct}
        )
    options.folder.mkdir(exist_ok=True)
    for name, rows in {"answers": answers, "to_mark": to_mark}.items():
        (options.folder / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def count(folder):
    marks = {row["id"]: row["marks"] for row in lines(folder / "marks.jsonl")}
    faulty, backed = {way: [] for way in WAYS}, {way: [] for way in WAYS}
    for answer, shown in zip(lines(folder / "answers.jsonl"), lines(folder / "to_mark.jsonl"), strict=True):
        mark_of = dict(zip(shown["sentences"], marks[shown["id"]], strict=True))
        for way in WAYS:
            own = [mark_of[sentence] for sentence in set(answer[way])]  # A repeat gains nothing.
            faulty[way].append("unsupported" in own)
            backed[way].append(own.count("backed"))
    groups = np.arange(len(marks))

    def mean(values, spec):
        return bootstrap(np.mean, np.array(values, dtype=float), groups=groups).shown(spec)

    rows = [
        [way, share(np.array(faulty[way]), groups).shown(".0%"), mean(backed[way], ".2f")] for way in WAYS
    ]
    rows.append(
        ["retry's lead on drop, paired", "", mean(np.subtract(backed["retry"], backed["drop"]), "+.2f")]
    )
    print_table([f"{len(groups)} answers", "With an unsupported sentence", "Backed sentences in each"], rows)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("folder", type=Path)
    arguments.add_argument("--questions", type=int, default=60)
    options = arguments.parse_args()
    if (options.folder / "marks.jsonl").exists():
        count(options.folder)
    else:
        write_answers(options)


if __name__ == "__main__":
    main()
