import pytest
from engines import ENGINE, IN_PIECES, vllm_serve
from support import SMALL


@pytest.fixture(scope="package")
def llm():
    import vllm

    return vllm.LLM(SMALL, enforce_eager=True, **ENGINE | IN_PIECES)


@pytest.fixture(scope="package")
def scoring_server():
    with vllm_serve(SMALL, "--enforce-eager", api_key="secret", **IN_PIECES) as url:
        yield url


@pytest.fixture(scope="package")
def plain_server():
    """Without our plugin."""
    with vllm_serve(SMALL, "--enforce-eager", plugins="") as url:
        yield url
