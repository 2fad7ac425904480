"""The best of n, and a gated RAG chain, in LangChain. It needs the `langchain` extra.

python examples/langchain_chains.py [MODEL]
"""

import sys

from grm_rerank.integrations.langchain import AnswerGate, BestOfN
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

from grm_rerank import Reranker
from grm_rerank.generators import TransformersGenerator

model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct"

# Any chat model goes here. This local one needs no API key.
generate = TransformersGenerator(model, system="Reply with the answer alone.", max_tokens=16)
llm = RunnableLambda(lambda messages: AIMessage(generate(convert_to_openai_messages(messages), 1)[0].text))

best = BestOfN(llm=llm, reranker=Reranker.from_pretrained(model, task="open"), n=3)
reply = best.invoke("What is the capital of France?")
print(reply.text, f"(confidence {reply.response_metadata['grm_rerank']['confidence']:.2f})")

documents = [Document("The Eiffel Tower was finished in 1889. It stands in Paris, beside the Seine.")]
prompt = ChatPromptTemplate.from_template("Context: {context}\n\nQuestion: {question}")
gate = AnswerGate(Reranker.from_pretrained(model, task="grounded"), threshold=0.4)
chain = RunnablePassthrough.assign(context=lambda _: documents) | gate.around(prompt | llm)
for question in ("When was the Eiffel Tower finished?", "Who first repainted the Eiffel Tower?"):
    print(question, chain.invoke({"question": question}))
