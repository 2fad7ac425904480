"""A LlamaIndex query engine behind the gate. It needs the `llama-index` extra.

python examples/llama_index_gate.py [MODEL]
"""

import sys

from grm_rerank.integrations.llama_index import GatedQueryEngine
from llama_index.core import Document, SummaryIndex
from llama_index.core.llms import CompletionResponse, MockLLM

from grm_rerank import Reranker
from grm_rerank.generators import TransformersGenerator

model = sys.argv[1] if len(sys.argv) > 1 else "ibm-granite/granite-3.3-2b-instruct"
generate = TransformersGenerator(model, system="Reply with the answer alone.", temperature=0, max_tokens=16)


class LocalLLM(MockLLM):
    """Any LLM goes here. This local one needs no API key."""

    def complete(self, prompt, formatted=False, **kwargs):
        return CompletionResponse(text=generate([{"role": "user", "content": prompt}], 1)[0].text)


index = SummaryIndex.from_documents(
    [Document(text="The Eiffel Tower was finished in 1889. It stands in Paris.")]
)
engine = GatedQueryEngine(
    index.as_query_engine(llm=LocalLLM()), Reranker.from_pretrained(model), threshold=0.5
)
for question in ("When was the Eiffel Tower finished?", "Who first repainted the Eiffel Tower?"):
    response = engine.query(question)
    print(question, response, f"(confidence {response.metadata['grm_rerank']['confidence']:.2f})")
