"""Choose among worked solutions. Those that reach the same value vote together, however they write it.

python examples/worked_solutions.py [MODEL]
"""

import sys

from grm_rerank import Reranker

QUESTION = "A box holds 12 apples. How many apples are in 6 boxes?"
# From your own model. `reranker.answer(QUESTION, generator)` would sample them for you.
SOLUTIONS = [
    "There are 12 apples and 6 boxes, so 12 + 6 = 18. The answer is 18.",
    "Each box holds 12, so 6 boxes hold 6 * 12 = 72 apples. #### 72",
    "Half a box is 6 apples, and 6 * 6 = 36. The answer is 36.",
    r"We multiply: $12 \times 6 = 72$, so $\boxed{72}$.",
    "Five boxes hold 5 * 12 = 60, and one more makes 60 + 12 = 72.0 apples.",
]

pick = Reranker.from_pretrained(*sys.argv[1:2]).pick(QUESTION, SOLUTIONS)
for answer in pick.ranking:
    print(f"{answer.votes} vote(s), probability {answer.probability:.2f}: {answer.text}")
print(f"Picked by the {pick.task} task: {pick.answer}")
