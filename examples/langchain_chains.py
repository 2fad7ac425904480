"""The best of n, and a gated RAG chain, in LangChain. It needs the `langchain` extra.

python examples/langchain_chains.py [MODEL]
"""

import sys

from grm_rerank.integrations.langchain import AnswerGate, BestOfN
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from transformers import AutoModelForCausalLM

from grm_rerank import Reranker
from grm_rerank.generators import TransformersGenerator

model = sys.argv[1] if len(sys.argv) > 1 else "ibm-granite/granite-3.3-2b-instruct"
weights = AutoModelForCausalLM.from_pretrained(model, dtype="float32")


def chat_model(temperature):
    """Any chat model goes here. This local one needs no API key."""
    generate = TransformersGenerator(weights, temperature=temperature, max_tokens=24)
    return RunnableLambda(
        lambda messages: AIMessage(generate(convert_to_openai_messages(messages), 1)[0].text)
    )


reranker = Reranker.from_pretrained(weights)

best = BestOfN(llm=chat_model(0.3), reranker=reranker, n=5)
reply = best.invoke("What is the capital of France?")
print(reply.text, f"(confidence {reply.response_metadata['grm_rerank']['confidence']:.2f})")

documents = [Document("The Eiffel Tower was finished in 1889. It stands in Paris, beside the Seine.")]
prompt = ChatPromptTemplate.from_template("Context: {context}\n\nQuestion: {question}")
gate = AnswerGate(reranker, threshold=0.5)
chain = RunnablePassthrough.assign(context=lambda _: documents) | gate.around(prompt | chat_model(0))
for question in ("When was the Eiffel Tower finished?", "Who first repainted the Eiffel Tower?"):
    print(question, chain.invoke({"question": question}))
