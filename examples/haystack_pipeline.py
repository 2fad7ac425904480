"""A Haystack pipeline that retrieves, and then picks among replies. It needs the `haystack` extra.

HAYSTACK_TELEMETRY_ENABLED=False python examples/haystack_pipeline.py [MODEL]
"""

import sys

from grm_rerank.integrations.haystack import AnswerGate
from haystack import Document, Pipeline
from haystack.components.retrievers import InMemoryBM25Retriever
from haystack.dataclasses import ChatMessage
from haystack.document_stores.in_memory import InMemoryDocumentStore

store = InMemoryDocumentStore()
store.write_documents([Document(content="The Eiffel Tower was finished in 1889. It stands in Paris.")])

pipeline = Pipeline()
pipeline.add_component("retriever", InMemoryBM25Retriever(store))
pipeline.add_component("gate", AnswerGate(*sys.argv[1:2], threshold=0.5))
pipeline.connect("retriever.documents", "gate.documents")

# In a full pipeline, connect a chat generator's `replies` to the gate's.
replies = [ChatMessage.from_assistant(text) for text in ("1925", "1889")]
outputs = pipeline.run({"query": "When was the Eiffel Tower finished?", "replies": replies})
[reply] = outputs["gate"]["replies"]
print(reply.text, f"(confidence {reply.meta['grm_rerank']['confidence']:.2f})")
