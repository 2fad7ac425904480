"""Pick for every row of a Ray dataset, on two actors. It needs the `ray` extra.

    python examples/ray_batch.py [MODEL]

docs/reference/integrations.md says how to keep a local Ray from contacting outside hosts.
"""

import sys

import ray
from grm_rerank.integrations.ray import pick_dataset

ray.init(address="local", include_dashboard=False)
questions = ray.data.from_items(  # or ray.data.read_parquet(...)
    [
        {
            "question": "Which gas do plants take in for photosynthesis?",
            "candidates": ["helium", "carbon dioxide"],
        },
        {"question": "What is frozen water called?", "candidates": ["ice", "steam", "fog"]},
    ]
)
for row in pick_dataset(questions, *sys.argv[1:2], actors=2, num_cpus=0.5).iter_rows():
    print(row["question"], row["error"] or row["pick"]["answer"])
