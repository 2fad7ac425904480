from contextlib import contextmanager

import openai
import pytest
from support import serving, stand_in


@pytest.fixture
def proxy(tiny_reranker):
    @contextmanager
    def start(respond, reranker=tiny_reranker, **settings):
        with (
            stand_in(respond) as (upstream, requests),
            serving(reranker, upstream=upstream, **{"n": 3} | settings) as url,
        ):
            yield openai.OpenAI(base_url=f"{url}/v1", api_key="the client's", max_retries=0), requests

    return start
