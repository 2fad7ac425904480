import asyncio

import pytest
from grm_rerank.integrations.llama_index import GatedQueryEngine
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.llms import CompletionResponse, MockLLM
from support import BAD, HANDBOOK, INVENTED, LEAVE, PASSAGE, SOUND, WHEN


def engine_saying(text, streaming=False, document=None):
    class Scripted(MockLLM):
        def complete(self, *_, **__):
            return CompletionResponse(text=text)

        def stream_complete(self, *_, **__):
            yield CompletionResponse(text=text, delta=text)

    # LlamaIndex would otherwise call OpenAI.
    index = VectorStoreIndex.from_documents(
        [document or Document(text=PASSAGE)], embed_model=MockEmbedding(embed_dim=4)
    )
    return index.as_query_engine(llm=Scripted(), streaming=streaming)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(
    ("year", "expected"), [("1889", "1889"), ("1925", "I don't know."), ("<think>'1925'</think>1889", "1889")]
)
def test_it_passes_the_answer_or_the_fallback(grounded_reranker, between, streaming, year, expected):
    gated = GatedQueryEngine(engine_saying(year, streaming), grounded_reranker, threshold=between)
    for response in (gated.query(WHEN), asyncio.run(gated.aquery(WHEN))):
        assert (str(response), response.source_nodes[0].get_content()) == (expected, PASSAGE)
        assert response.metadata["grm_rerank"]["abstained"] == (year == "1925")
        assert "'1925'" not in repr(response)


def test_by_default_a_false_answer_is_stopped(grounded_reranker):
    response = GatedQueryEngine(engine_saying(BAD), grounded_reranker).query(WHEN)
    assert (str(response), response.metadata["grm_rerank"]["threshold"]) == ("I don't know.", 0.5)


def test_it_reads_a_nodes_metadata_as_the_llm_did_and_drops_the_rest(reranker):
    engine = engine_saying(
        f"{SOUND} {INVENTED}", document=Document(text=HANDBOOK[0], metadata={"rule": HANDBOOK[1]})
    )
    response = GatedQueryEngine(engine, reranker, threshold=0.5, unsupported="drop").query(LEAVE)
    assert (str(response), "voucher" in repr(response)) == (SOUND, False)
