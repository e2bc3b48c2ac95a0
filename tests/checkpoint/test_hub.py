# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The download path, with the real hub client talking to a small server on loopback."""

import hashlib
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ..conftest import call
from ..support.processes import small_disk

COMMITS = {"main": 40 * "a", "v2": 40 * "b"}
# Prints the text of a file, "None" if there is no such file, or the error.
FIND = """
import sys
from examples.models.moshi import MoshiError
from examples.models.moshi.common.source import Source
try:
    path = Source(sys.argv[1], sys.argv[3] or None).find(sys.argv[2])
    print(path and path.read_text())
except MoshiError as error:
    print(error)
"""


class Hub(BaseHTTPRequestHandler):
    files = {}

    def do_GET(self):
        _, _, name, _, revision, file = self.path.split("?")[0].split("/", 5)
        revision = {v: k for k, v in COMMITS.items()}.get(revision, revision)
        body = self.files.get(file, b"").replace(b"@revision@", revision.encode())
        error = (
            {"gated": "GatedRepo", "model": None}.get(name, "RepoNotFound")
            or (revision not in COMMITS and "RevisionNotFound")
            or (not body and "EntryNotFound")
        )
        self.send_response({"GatedRepo": 403, False: 200}.get(error, 404))
        if error:
            self.send_header("X-Error-Code", error)
        if revision in COMMITS:
            self.send_header("X-Repo-Commit", COMMITS[revision])
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def environment(tmp_path, hibiki_checkpoint):
    Hub.files = {path.name: path.read_bytes() for path in hibiki_checkpoint.iterdir()}
    Hub.files["README.md"] = b"---\nlicense: cc-by-4.0\n---\n@revision@"
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {
            **{k: v for k, v in os.environ.items() if not k.startswith("HF_")},
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }
        server.shutdown()


def find(environment, name, file, revision=""):
    result = call(sys.executable, "-c", FIND, name, file, revision, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().strip()


def test_a_checkpoint_downloads_and_then_opens_offline(environment, tmp_path):
    script = f"""
from pathlib import Path
from examples.models.moshi.checkpoint import reader as checkpoint
from examples.models.moshi.pipeline import manifest
from examples.models.moshi.programs import schemes as presets
opened = checkpoint.open_model("owner/model")
manifest.write_attribution(Path({str(tmp_path)!r}), opened, presets.PRESETS["int4"])
print(opened.config.model_type, list(opened.lm_tensors["text_linear.weight"].shape))
"""
    for offline in ("0", "1"):
        result = call(
            sys.executable, "-c", script, env=environment | {"HF_HUB_OFFLINE": offline}
        )
        assert result.stdout == b"hibiki [300, 64]\n", result.stderr
        attribution = (tmp_path / "ATTRIBUTION.md").read_text()
        assert "owner/model" in attribution and "cc-by-4.0" in attribution


def test_a_revision_is_honoured(environment):
    assert find(environment, "owner/model", "README.md").endswith("main")
    assert find(environment, "owner/model", "README.md", "v2").endswith("v2")


def test_offline_an_absent_file_is_told_from_one_never_asked_for(environment):
    offline = environment | {"HF_HUB_OFFLINE": "1"}
    assert "not cached" in find(offline, "owner/model", "absent.json")
    assert find(environment, "owner/model", "absent.json") == "None"
    assert find(offline, "owner/model", "absent.json") == "None"


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("owner/gated", "", "accept its terms"),
        ("owner/misspelt", "", "check the spelling"),
        ("owner/model", "v9", "no revision v9"),
    ],
)
def test_hub_failures_say_what_to_do(environment, name, revision, message):
    assert message in find(environment, name, "config.json", revision)


def test_an_unreachable_hub_is_named(environment):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        address = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        script = f"import time; time.sleep = lambda _: None  # between retries{FIND}"
        command = (sys.executable, "-c", script, "owner/model", "config.json", "")
        (message,) = call(*command, env=environment | address).stdout.splitlines()
    assert b"check the network" in message


def test_a_download_that_does_not_fit_blames_the_disk(environment):
    command = (sys.executable, "-c", FIND, "owner/model", "model.safetensors", "")
    result = call(*command, env=environment, preexec_fn=small_disk)
    assert b"File too large; make room, or set HF_HOME" in result.stdout
