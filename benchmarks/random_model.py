"""Save random weights in a model's shape, to time it on a machine that cannot fetch its own.

Its shipped directions are copied to match, so that the same layers and texts are read. Give the folder as `--model`.
"""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from grm_rerank import Direction
from grm_rerank.backends.local.backend import LocalBackend
from grm_rerank.backends.local.hardware import choose_device
from grm_rerank.files.storage import shipped_folder
from grm_rerank.read.reader import Reader
from grm_rerank.records.defaults import DEFAULT_MODEL


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("folder", type=Path)
    arguments.add_argument("--model", default=DEFAULT_MODEL)
    options = arguments.parse_args()
    torch.manual_seed(0)
    with choose_device("auto"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(options.model))
    model.save_pretrained(options.folder)
    AutoTokenizer.from_pretrained(options.model).save_pretrained(options.folder)

    reader, copies = Reader(LocalBackend(str(options.folder))), options.folder / "directions"
    copies.mkdir(exist_ok=True)
    for path in (shipped_folder() / Path(options.model).name).glob("*.safetensors"):
        shipped = Direction.load(path)
        fingerprint = reader.fingerprint(max(shipped.layers))
        shipped.model_copy(update={"fingerprint": fingerprint}).save(copies / path.name)


if __name__ == "__main__":
    main()
