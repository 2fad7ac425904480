import json
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx
import pytest
from support import running, wait_until

from grm_rerank.files.queries import scan_queries
from grm_rerank.review.app import review_app
from grm_rerank.review.marks import Marks
from grm_rerank.review.session import Review


def staff(number):
    """Every fourth answer has the wrong number."""
    days = 20 + number
    return {
        "id": f"q{number}",
        "question": f"How much leave does grade {number} get?",
        "context": [
            f"Holidays in year {number} are requested ahead.",
            f"Grade {number} staff get {days} days of leave.",
        ],
        "response": f"Staff get {days if number % 4 else 900 + number} days of leave. Let me know!",
    }


@pytest.fixture
def log(tmp_path):
    def write(rows, name="log.jsonl"):
        with (tmp_path / name).open("a") as file:
            file.writelines(
                json.dumps(staff(each) if isinstance(each, int) else each) + "\n" for each in rows
            )
        return tmp_path / name

    return write


class Page(httpx.Client):
    """The page's side of the routes."""

    def ask(self, method, path, body=None, **params):
        return self.request(method, path, json=body, params=params).raise_for_status().json()

    def status(self):
        return self.ask("GET", "status")

    def rows(self, **params):
        return self.ask("GET", "rows", **params)["rows"]

    def mark(self, row, label, *spans):
        return self.ask("PUT", f"rows/{row['key']}/mark", {"label": label, "wrong_spans": spans})

    def settle(self):
        wait_until(lambda: (now := self.status())["failure"] or not (now["progress"] or now["is_adapting"]))
        return self


@pytest.fixture
def reviewing(reranker):
    @contextmanager
    def start(path, load=lambda _: reranker, *, waits=True, flags=None, **options):
        marks = Marks(path.with_name(f"{path.name}.marks"))
        review = Review(lambda: [path], partial(scan_queries, **options), marks)
        threading.Thread(target=review.work, args=[load], daemon=True).start()
        with ExitStack() as stack:
            stack.callback(review.close)
            url = stack.enter_context(running(review_app(review, "token", flags or {})))
            page = stack.enter_context(Page(base_url=f"{url}/token/api/", timeout=60))
            page.address = f"{url}/token/"
            yield page.settle() if waits else page

    return start
