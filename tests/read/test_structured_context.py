import datetime
import json

import httpx
import numpy as np
import pytest
from support import serving

from grm_rerank import Example, InputError, Query, load_examples, load_queries
from grm_rerank.read.case import Background

ORDER = {"name": "Zoë", "total": 19.5, "refunded": False, "lines": [{"sku": 7}]}
AS_TEXT = '{"name": "Zoë", "total": 19.5, "refunded": false, "lines": [{"sku": 7}]}'
ASK = {"question": "Item?", "candidates": ["1 no", "2 yes"]}


@pytest.mark.parametrize(
    ("context", "read"),
    [
        (ORDER, AS_TEXT),
        (["A note.", ORDER, [1, 2]], ["A note.", AS_TEXT, "[1, 2]"]),
        ({"due": datetime.date(2027, 1, 5)}, '{"due": "2027-01-05"}'),
        ({"ids": np.arange(2000)}, json.dumps({"ids": list(range(2000))})),
        ({}, []),
    ],
)
def test_structured_data_is_read_as_json(context, read):
    assert (
        Query(**ASK, context=context).context == Example(**ASK, correct=[1], context=context).context == read
    )


def test_what_cannot_be_written_as_json_is_a_clear_error():
    circle = {}
    circle["itself"] = circle
    for context in (circle, {(1, 2): "pair"}):
        with pytest.raises(InputError, match="context: cannot be written as JSON"):
            Query(**ASK, context=context)


def test_a_file_the_server_and_python_read_it_alike(tiny_reranker, tmp_path):
    (path := tmp_path / "log.jsonl").write_text(json.dumps(ASK | {"context": [ORDER], "correct": [1]}))
    assert next(load_queries(path)).context == load_examples(path)[0].context == [AS_TEXT]
    with serving(tiny_reranker) as url:
        served = httpx.post(f"{url}/v1/pick", json=ASK | {"context": ORDER}).json()
    assert served == tiny_reranker.pick(**ASK, context=AS_TEXT).model_dump()


def test_a_tools_escaped_letters_are_read_as_letters_and_prose_about_escapes_is_not_touched():
    result, prose = {"role": "tool", "content": json.dumps(ORDER)}, r"[1] Write \u00eb in JSON."
    chat = [result, {"role": "user", "content": "Whose?"}, result]
    background = Background.of(Query(question=chat, candidates=["Zoë's"], context=[json.dumps(ORDER), prose]))
    assert background.sources == [AS_TEXT, AS_TEXT, prose, AS_TEXT]
    assert background.text.count(AS_TEXT) == 3
