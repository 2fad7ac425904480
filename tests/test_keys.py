"""Each server gets its own key and no other, and no error quotes one."""

import traceback

import httpx
import pytest
from support import completion, serving, stand_in

from grm_rerank import GrmError, Reranker
from grm_rerank.generators import OpenAIGenerator

KEY = "sk-proj-0123456789wxyz"
ASK = [{"role": "user", "content": "Item?"}]


@pytest.fixture
def _openai_environment(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer private-0\nX-Team: private-1")
    for number, name in enumerate(["API_KEY", "ORG_ID", "PROJECT_ID"], 2):
        monkeypatch.setenv(f"OPENAI_{name}", f"private-{number}")


@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize(
    "call",
    [
        lambda url: OpenAIGenerator("m", base_url=url, api_key=KEY, max_retries=0)(ASK, 1),
        lambda url: Reranker.from_server(url, api_key=KEY),
    ],
    ids=["generator", "scorer"],
)
def test_no_error_or_traceback_quotes_a_key(call, status):
    error = {"error": {"message": f"Incorrect key {KEY}, or sk-proj-01***wxyz."}}
    with stand_in(lambda _: (status, error)) as (url, _), pytest.raises(GrmError) as caught:
        call(url)
    printed = "".join(traceback.format_exception(caught.value))
    assert [piece for piece in ("sk-proj", "0123456789", "wxyz") if piece in printed] == []


@pytest.mark.usefixtures("_openai_environment")
def test_openais_credentials_go_to_no_other_server(tiny_reranker):
    heard = []
    with stand_in(lambda _: (200, completion("2 yes")), headers=heard) as (url, _):
        OpenAIGenerator("m", base_url=url)(ASK, 1)
        with pytest.raises(GrmError):
            Reranker.from_server(url)
        with serving(tiny_reranker, upstream=url, upstream_api_key="its own", n=1) as proxy:
            httpx.post(f"{proxy}/v1/chat/completions", json={"model": "m", "messages": ASK})
    assert [each["authorization"] for each in heard] == ["Bearer none", "Bearer none", "Bearer its own"]
    assert "private" not in str([each.items() for each in heard])


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"OPENAI_BASE_URL": "{url}"}, "openai's"),
        ({"OPENAI_BASE_URL": "{url}/another/provider"}, "none"),
        ({"GRM_RERANK_GENERATOR_API_KEY": "its own"}, "its own"),
    ],
)
def test_the_key_that_is_meant_for_a_server_reaches_it(monkeypatch, settings, sent):
    with stand_in(lambda _: (200, completion("x"))) as (url, requests):
        for name, value in ({"OPENAI_API_KEY": "openai's"} | settings).items():
            monkeypatch.setenv(name, value.format(url=url))
        OpenAIGenerator("m", base_url=url)(ASK, 1)
    assert requests[0]["authorization"] == f"Bearer {sent}"
