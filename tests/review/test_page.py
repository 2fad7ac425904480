"""The page, in the system's Chromium. With GRM_RERANK_SCREENSHOTS set to a folder, each state is saved there."""

import os
import shutil
import threading

import pytest
from support import TOOLS, WHERE, as_message, call

from grm_rerank import ModelError

pytestmark = pytest.mark.browser

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = '<img src=x onerror="document.title=1"> 😀 </div>'


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert path, "install Chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def visit(browser):
    """Opens a tab. No script may fail, and nothing may be fetched from elsewhere."""
    faults, context = [], browser.new_context(viewport={"width": 1280, "height": 720})

    def open_tab(routes):
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on(
            "request", lambda request: request.url.startswith(routes.address) or faults.append(request.url)
        )
        tab.goto(routes.address)
        return tab

    yield open_tab
    context.close()
    assert not faults


def photograph(tab, name):
    if folder := os.environ.get("GRM_RERANK_SCREENSHOTS"):
        tab.screenshot(path=f"{folder}/{name}.png")


def test_marking_by_key_undoing_and_a_second_tab(log, reviewing, visit, expect):
    with reviewing(log(range(12))) as routes:
        other, tab = visit(routes), visit(routes)
        expect(tab.locator("#verdict")).to_contain_text("✕ Flagged")
        expect(tab.locator("#answer .unbacked mark")).to_contain_text("90")
        expect(tab.locator("#sources mark")).to_contain_text("days of leave")
        tab.keyboard.press("ArrowRight")
        expect(tab.locator("#part")).to_contain_text("No claim")
        expect(tab.locator("#sources mark")).to_have_count(0)
        for key in "wrr":  # Faster than the server answers.
            tab.keyboard.press(key)
        expect(other.locator("#progress")).to_contain_text("3 marked")
        tab.keyboard.press("u")
        expect(other.locator("#rows .tag")).to_have_count(2)
        other.get_by_role("button", name="Can't tell C").click()
        expect(tab.locator("#rows .tag").first).to_have_text("Can't tell")
        tab.keyboard.press("/")
        tab.keyboard.type("q7 wrong")  # Typing marks nothing.
        expect(tab.locator("#rows")).to_contain_text("No rows match")
        photograph(tab, "no-match")
        assert routes.status()["counts"]["marked"] == 2


def test_users_text_stays_text_and_selected_words_keep_their_place(log, reviewing, visit, expect):
    row = {
        "id": MARKUP,
        "question": MARKUP,
        "context": [MARKUP],
        "response": f"{MARKUP}\r\n\r\nIt costs 77 euros.",
    }
    with reviewing(log([row])) as routes:
        tab = visit(routes)
        expect(tab.locator("#answer")).to_contain_text(MARKUP)
        assert (tab.locator("main img").count(), tab.title()) == (0, "log.jsonl")
        tab.evaluate("""() => {
            const walker = document.createTreeWalker(document.getElementById("answer"), NodeFilter.SHOW_TEXT);
            while (!walker.nextNode().data.includes("77"));
            const [node, at] = [walker.currentNode, walker.currentNode.data.indexOf("77")];
            getSelection().setBaseAndExtent(node, at, node, at + 2);
        }""")
        tab.get_by_role("button", name="Mark words as wrong").click()
        expect(tab.locator("#answer s")).to_have_text("77")
        [[start, end]] = routes.ask("GET", f"rows/{routes.rows()[0]['key']}")["wrong_spans"]
        assert row["response"][start:end] == "77"


def test_a_call_is_shown_beside_its_conversation(log, reviewing, visit, expect):
    chat = [
        {"role": "user", "content": WHERE},
        {"role": "assistant"} | as_message(call("get_order", order_id=41)),
        {"role": "tool", "tool_call_id": "c0", "content": '{"order_id": 41, "status": "lost"}'},
        {"role": "assistant"} | as_message(call("get_order", order_id=987)),
    ]
    with reviewing(log([{"messages": chat, "tools": TOOLS}])) as routes:
        tab = visit(routes)
        expect(tab.locator("#part")).to_contain_text("/order_id")
        expect(tab.locator("#sources")).to_contain_text("get_order(order_id=41)")
        photograph(tab, "call")


def test_from_marks_to_a_saved_gate(log, reviewing, visit, expect):
    with reviewing(path := log(range(60))) as routes:
        tab = visit(routes)
        tab.get_by_role("link", name="Choose a threshold").click()
        expect(tab.locator("#advice")).to_contain_text("Too few marks")
        photograph(tab, "no-marks")
        for _ in range(55):
            row = routes.ask("POST", "next")
            routes.mark(row, "wrong" if row["number"] % 4 == 1 else "right")
        expect(tab.locator(".tile.wrong strong")).to_have_text("0%")
        tab.get_by_role("slider").press("End")
        expect(tab.locator(".tile.all strong")).to_have_text("100%")
        tab.keyboard.press("3")
        tab.get_by_role("button", name="Adapt and compare").click()
        expect(tab.locator("#comparison")).to_contain_text("Keep the gate as it is")
        tab.get_by_role("button", name="Save the gate as it is, at 1.00").click()
        expect(tab.locator("#saved")).to_contain_text(f"serve --direction {path.parent}/log-gate.safetensors")
        tab.get_by_role("button", name="Export the marks").click()
        expect(tab.locator("#exported")).to_contain_text("Wrote 55 marks")


def test_loading_failing_empty_and_stopped_each_say_so(log, reviewing, visit, expect):
    go_on = threading.Event()

    def load(_):
        go_on.wait()
        raise ModelError("there is no such model")

    with reviewing(log([0]), load, waits=False) as routes:
        tab = visit(routes)
        expect(tab.locator("#panes")).to_contain_text("Waiting for the first verdict")
        photograph(tab, "loading")
        go_on.set()
        expect(tab.get_by_role("alert")).to_contain_text("there is no such model")
        photograph(tab, "failed")
    expect(tab.get_by_role("alert")).to_contain_text("The review has stopped")
    with reviewing(log([], "empty.jsonl")) as routes:
        expect((tab := visit(routes)).locator("#rows")).to_contain_text("The log is empty")
        log([1], "empty.jsonl")
        tab.get_by_role("button", name="Read it again").click()
        expect(tab.locator("#verdict")).to_contain_text("✓ Passed")
