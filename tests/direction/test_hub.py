"""Directions from the Hub, through the real client and a stand-in for the Hub on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants
from support import ROOT

from grm_rerank import Direction, DirectionError, Reranker
from grm_rerank.direction.hub import _Reference

OPTIONS, SAMPLES = (ROOT / f"tests/fixtures/release-1/{name}.safetensors" for name in ("options", "samples"))
HUGE = None  # A file that only has a size.
REPOS = {
    "ann/one@main": {"gates/rag.safetensors": OPTIONS, "README.md": ROOT / "README.md"},
    "ann/one@v1": {"gates/rag.safetensors": SAMPLES},
    "ann/one@refs/pr/3": {"new.safetensors": SAMPLES},
    "ann/one@try/2": {"new.safetensors": SAMPLES},
    "ann/usual-1.7B@main": {"direction.safetensors": OPTIONS, "other.safetensors": SAMPLES},
    "ann/several@main": {"a.safetensors": OPTIONS, "b.safetensors": SAMPLES},
    "ann/beside@main": {"model-00001-of-00002.safetensors": HUGE, "gate.safetensors": OPTIONS},
    "ann/model@main": {"model.safetensors": HUGE, "adapter_model.safetensors": HUGE},
    "ann/odd@main": {"llama.safetensors": HUGE},
    "ann/gated@main": {"direction.safetensors": OPTIONS},
    "ann/damaged@main": {"direction.safetensors": ROOT / "README.md"},
    "datasets/ann/data@main": {"direction.safetensors": SAMPLES},
}


def sha(text):
    return hashlib.sha1(str(text).encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append((self.command, path))
        if self.server.is_down:
            return None
        asked = re.fullmatch(r"/api/(?:models/)?(.+?)(?:/revision/(.+))?()", path) or re.fullmatch(
            r"/(.+?)/resolve/([^/]+)/(.+)", path
        )
        repo, revision, name = (unquote(part) for part in asked.groups("main"))
        if f"{repo}@main" not in self.server.repos:
            return self.reply(401, {"X-Error-Code": "RepoNotFound"})
        commits = {sha(files): files for files in self.server.repos.values()}
        if (files := self.server.repos.get(f"{repo}@{revision}", commits.get(revision))) is None:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if not name:
            listing = {"id": repo, "sha": sha(files), "siblings": [{"rfilename": each} for each in files]}
            return self.reply(200, {}, json.dumps(listing).encode())
        if repo == "ann/gated":
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        headers = {"X-Repo-Commit": sha(files), "ETag": sha(files[name])}
        if files[name] is HUGE:
            return self.reply(200, headers | {"X-Linked-Size": "4000000000"})
        return self.reply(200, headers, files[name].read_bytes())

    def do_HEAD(self):
        self.do_GET()

    def reply(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.repos, server.requests, server.is_down = dict(REPOS), [], False
        url = f"http://127.0.0.1:{server.server_port}"
        settings = {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def downloads(hub):
    return [path for method, path in hub.requests if method == "GET" and "/resolve/" in path]


FOUND = {
    "hf://ann/one/gates/rag.safetensors": OPTIONS,
    "hf://ann/one": OPTIONS,
    "hf://models/ann/one/": OPTIONS,
    "hf://ann/one@v1": SAMPLES,
    "hf://ann/one@v1/gates/rag.safetensors": SAMPLES,
    f"hf://ann/one@{sha(REPOS['ann/one@v1'])}": SAMPLES,
    "hf://ann/one@refs/pr/3/new.safetensors": SAMPLES,
    "hf://ann/one@try%2F2": SAMPLES,
    "hf://ann/usual-1.7B/other.safetensors": SAMPLES,
    "hf://ann/beside": OPTIONS,
    "hf://datasets/ann/data": SAMPLES,
    "ann/usual-1.7B": OPTIONS,
}


@pytest.mark.parametrize("reference", FOUND)
def test_it_is_downloaded_once_and_then_loads_without_the_hub(hub, monkeypatch, reference):
    expected = Direction.load(FOUND[reference])
    assert Direction.load(reference) == Direction.load(reference) == expected
    assert len(downloads(hub)) == 1
    hub.is_down = True
    assert Direction.load(reference) == expected
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert Direction.load(reference) == expected
    assert hub.requests == []


@pytest.mark.skipif(not hasattr(huggingface_hub, "parse_hf_uri"), reason="this client has no parser")
@pytest.mark.parametrize("uri", [each for each in FOUND if each.startswith("hf://")])
def test_a_uri_means_what_it_means_to_the_hub(uri):
    ours, theirs = _Reference.parse(uri), huggingface_hub.parse_hf_uri(uri)
    assert (ours.kind, ours.repo, ours.revision) == (theirs.type, theirs.id, theirs.revision)
    assert (ours.name or "") == theirs.path_in_repo


def test_a_branch_that_moves_is_followed(hub):
    Direction.load("ann/one")
    hub.repos["ann/one@main"] = {"renamed.safetensors": SAMPLES}
    assert Direction.load("ann/one") == Direction.load(SAMPLES)


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("hf://ann/absent", "no such repository; if it is private"),
        ("ann/absent", "no direction file at ann/absent; .* no such repository"),
        ("hf://ann/one@v9", "no revision v9"),
        ("hf://ann/one/rag.safetensors", "no file rag.safetensors; it has gates/rag.safetensors"),
        ("hf://ann/gated", "is gated"),
        (
            "hf://ann/several",
            r"several files \(a.safetensors, b.safetensors\).* hf://ann/several/a.safetensors",
        ),
        ("hf://ann/model", "no direction file; if it is a model"),
        ("hf://ann/model/model.safetensors", "4,000 MB"),
        ("hf://ann/odd", "4,000 MB"),
        ("hf://ann", "not of the form"),
        ("hf://ann/one@", "not of the form"),
        ("hf://ann/o--ne", "o--ne"),
    ],
)
def test_what_cannot_be_loaded_says_why_and_is_not_downloaded(hub, reference, cause):
    with pytest.raises(DirectionError, match=cause) as raised:
        Direction.load(reference)
    assert downloads(hub) == []
    assert "\n" not in str(raised.value)


def test_a_damaged_file_goes_by_its_reference(hub):
    with pytest.raises(DirectionError, match=r"^hf://ann/damaged is cut short"):
        Direction.load("hf://ann/damaged")


def test_without_the_hub_only_what_was_downloaded_loads(hub):
    Direction.load("hf://ann/several/b.safetensors")
    hub.is_down = True
    for reference in (
        "hf://ann/one",
        "hf://ann/several/a.safetensors",
        "hf://ann/several@v1",
        "hf://ann/several",
    ):
        with pytest.raises(DirectionError, match="not in the hub cache, and downloading it failed"):
            Direction.load(reference)


@pytest.mark.parametrize(
    "missing",
    [
        *("dir/my.safetensors", "dir/my.safetensor", "here/gate", "./gate", "../gate", "~/gate", "/gate"),
        *("gate", "a/b/c", "models/gate", Path("ann/one"), Path("hf://ann/one")),
    ],
    ids=repr,
)
def test_a_missing_file_is_not_looked_for_on_the_hub(hub, missing):
    Path("here").mkdir()
    with pytest.raises(DirectionError, match=r"^there is no direction file at \S+$"):
        Direction.load(missing)
    assert hub.requests == []


def test_a_local_file_wins_over_a_repository(hub):
    Path("ann").mkdir()
    shutil.copy(SAMPLES, "ann/one")
    assert Direction.load("ann/one") == Direction.load(SAMPLES)
    assert hub.requests == []


def test_the_reranker_and_the_commands_take_a_reference(tiny, tiny_direction, hub, command):
    hub.repos["ann/tiny@main"] = {"direction.safetensors": Path(tiny_direction)}
    assert Reranker.from_pretrained(direction="hf://ann/tiny").pick("Item?", ["1 no", "2 yes"]).index == 1
    assert command("directions", "show", "hf://ann/one")[:2] == command("directions", "show", OPTIONS)[:2]
    assert command("directions", "show", "hf://ann/absent")[0] == 2
    assert command("directions", "card", "hf://ann/one@v1")[0] == 0
    assert "direction='hf://ann/one@v1'" in Path("README.md").read_text()
