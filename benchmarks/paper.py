"""All of the paper's studies for one model."""

from pathlib import Path

from splits import MODELS, parser, print_table

from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.evaluation import paper
from grm_rerank.read.reader import Reader


def main() -> None:
    arguments = parser(__doc__, MODELS["360M"])
    arguments.add_argument("--limit", type=int, default=100, help="test questions of each task but ARC")
    arguments.add_argument(
        "--long-limit", type=int, default=100, help="the same, for world history and HellaSwag; 0 skips them"
    )
    arguments.add_argument("--plots", type=Path, help="a folder to draw them in")
    options = arguments.parse_args()
    data, limit, long_limit = options.data, options.limit, options.long_limit

    lab = paper.Lab(Reader(LocalBackend(options.model, device=options.device, dtype=options.dtype)))
    arc = lab.task("ARC", data.arc("Train"), data.arc("Test"))
    truthful = lab.task("TruthfulQA", data.truthful[0][: 2 * lab.size], data.truthful[1][:limit])
    biology = lab.task("biology", data.mmlu("biology")[: 2 * lab.size])
    targets = {
        "biology": data.mmlu("biology")[:limit],
        "chemistry": data.mmlu("chemistry")[:limit],
        "world history": data.mmlu("world_history")[:long_limit],
        "HellaSwag": data.read("hellaswag/val_1000.jsonl")[:long_limit],
    }
    found = {
        "contrast": paper.contrast(lab, arc),
        "layers": paper.layers(lab, arc),
        "size": paper.size(lab, arc),
        "cosines": paper.cosines(lab, [arc, biology, truthful]),
        "transfer": paper.transfer(
            lab, arc, [arc, *(lab.task(name, [], test) for name, test in targets.items() if test), truthful]
        ),
        "probe": paper.probe(lab, arc, truthful),
        "detection": paper.detection(lab, arc),
    }
    for name, study in found.items():
        table = study.table()
        print(f"{table.title}\n")
        print_table(table.columns, table.rows)
        if options.plots:
            options.plots.mkdir(exist_ok=True)
            study.plot(options.plots / f"{name}.png")


if __name__ == "__main__":
    main()
