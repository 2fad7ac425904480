import pytest

from grm_rerank.text.code import json_spans


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('It is {"days": [25, "}"]}, in short.', ['{"days": [25, "}"]}']),
        ("Send '{\"days\": 25}' to it.", ['{"days": 25}']),
        ('Type "{" to open a variable. Then press the "[" key.', []),
        ('Use `{"days": 25}` [1].', []),
    ],
)
def test_json_is_found_outside_code(text, found):
    assert [text[start:end] for start, end in json_spans(text)] == found
