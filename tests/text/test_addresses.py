import pytest

from grm_rerank.text.citations import held_by, invented, linked

SOURCES = [
    "Apply at https://hr.acme.example/leave. Or (https://en.wikipedia.org/wiki/A_(b)), or write to hr@acme.example.",
    r'{"source": "docs/leave.md", "url": "http:\/\/x.example\/z?a=1&b=2"}',
    "请访问https://a.example/c了解 [the form](https://q.example/s) intranet.acme.example/pay",
    "Call (800) 555-0142, or see www.shop.example/gift_cards and https://jp.example/faq/ for more.",
]


def invented_in(text):
    return set(invented(linked(text), held_by(SOURCES)))


@pytest.mark.parametrize(
    "text",
    [
        "[HR](https://HR.acme.example/leave/#days)",
        "- **https://hr.acme.example/leave**.",
        "See <https://hr.acme.example>, or https://intranet.acme.example/pay!",
        "[a](docs/leave.md) [b](mailto:hr@acme.example) [c](#top)",
        "https://en.wikipedia.org/wiki/A_(b) https://a.example/c https://q.example/s",
        '<a href="https://x.example/z?a=1&amp;b=2">',
        "Done. [guide.pdf]",
        r"[a](tel:+18005550142) [b](leave.md) https://shop.example/gift\_cards https://www.q.example/s",
        "詳細はhttps://jp.example/faq/をご覧ください。",
        "https://hr.acme.example/leave\u2014it has the form, https://hr.acme.example/leave에서",
        r'{"html": "<a href=\"https://hr.acme.example/leave\">"}',
        "Call handlers[0](event), and set src = 5 in Node.js/Deno.",
        "`https://other.example`\n```\ncurl https://other.example\n```",
    ],
)
def test_an_address_that_a_source_holds_or_that_is_code(text):
    assert not invented_in(text)


@pytest.mark.parametrize(
    "text",
    [
        "[HR](https://hr.acme.example/leaves)",
        "[HR](https://hr.acme.example/le)",
        "[HR](https://hr.acme.example/Leave)",
        "[HR](/yacht)",
        "[Call us](tel:+18005550199)",
        "Apply at other.co.uk/apply.",
        "[HR]( <https://other.example> 'title')",
        "![](https://hr.acme.example/leave?name=Dana)",
        "<IMG SRC=//other.example/a.png>",
        "[https://hr.acme.example/leave](https://other.example)",
        "https://hr.acme.example.other.example/leave",
        "[a](//other.example/https://hr.acme.example/leave)",
        "Done. [other.com]",
        "[1]: //other.example/x",
        "请访问www.other.example了解",
        "You get 25 days (Source: other.com).",
        "Sources:\n- hr.other.com/leave",
        "<hr@other.example>",
        "https://en.wikipedia.org/wiki/大阪",
        "1. ```sh\n   ls\n   ```\n2. See [this](https://other.example).",
    ],
)
def test_one_that_none_does(text):
    assert len(invented_in(text)) == 1
