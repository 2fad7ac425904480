"""How alike a model's fingerprint is in each number type, and how alike other models' are."""

import argparse

from splits import MODELS, print_table

from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.read.reader import MIN_SIMILARITY, Reader, similarity
from grm_rerank.read.reading import layer_at


def fingerprint(model: str, dtype: str):
    reader = Reader(LocalBackend(model, device="cpu", dtype=dtype))
    return reader.fingerprint(layer_at(0.7, reader.model.depth))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--model", default=MODELS["1.7B"])
    arguments.add_argument("--others", nargs="*", default=[], help="models of the same shape")
    options = arguments.parse_args()
    own = fingerprint(options.model, "float32")
    rivals = [(options.model, dtype) for dtype in ("bfloat16", "int8")] + [
        (other, "float32") for other in options.others
    ]
    rows = [[*rival, f"{similarity(own, fingerprint(*rival)):.4f}"] for rival in rivals]
    print_table(["Model", "Number type", f"Cosine (passes from {MIN_SIMILARITY})"], rows)


if __name__ == "__main__":
    main()
