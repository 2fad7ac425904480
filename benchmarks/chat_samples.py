"""Sample TriviaQA answers from a chat model with no prompt but the question, on vLLM, and label them by matching."""

from pathlib import Path

from splits import CHAT_QUESTIONS, parser

from grm_rerank import Reranker
from grm_rerank.fit.sampling import with_samples
from grm_rerank.generators import VLLMGenerator


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("out", type=Path, help="the samples file; an interrupted run goes on from it")
    options = arguments.parse_args()
    taken = {example.question for example in options.data.trivia()}
    questions = [
        each for each in options.data.read("triviaqa/triviaqa_sm_sub.jsonl") if each.question not in taken
    ]
    engine = {
        "seed": 0,
        "max_model_len": 512,
        "max_num_seqs": 128,
        "enforce_eager": True,
        "kv_cache_memory_bytes": 3 * 2**30,
    }
    generator = VLLMGenerator(options.model, max_tokens=48, engine_options=engine | {"dtype": options.dtype})
    with_samples(
        questions[:CHAT_QUESTIONS],
        generator,
        Reranker.from_pretrained(task="open").pipeline.reader,
        n=8,
        judge=None,
        key=None,
        samples=options.out,
        progress=print,
    )


if __name__ == "__main__":
    main()
