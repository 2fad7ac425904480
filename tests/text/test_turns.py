import pytest

from grm_rerank.text.turns import asks_nothing


@pytest.mark.parametrize(
    "turn",
    [
        *[
            "Hello",
            "Hi there!",
            "Thanks, that's all!",
            "OK, thank you so much for your help. Bye 👋",
            "No thanks.",
        ],
        *[
            "Good morning, how are you?",
            "Danke schön, das war's!",
            "Tschüss",
            "你好",
            "好的\uff0c谢谢你\uff01",
        ],
    ],
)
def test_asks_nothing(turn: str) -> None:
    assert asks_nothing(turn)


@pytest.mark.parametrize(
    "turn",
    [
        *["", "?", "Yes", "OK", "Yes, thanks", "Hi, who founded it?", "Thanks! And the fee?", "Hello Kitty"],
        *["Thanks, and?", "Hello in French", "History", "Danke, und wann?", "你好\uff0c谁创立了它\uff1f"],
    ],
)
def test_asks_something(turn: str) -> None:
    assert not asks_nothing(turn)
