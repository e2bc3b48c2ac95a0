# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The `pull` command, against servers on loopback."""

import base64
import json
import os
import signal
import sys
import time
from types import SimpleNamespace

import pytest

from examples.models.moshi import MoshiError, Session, load_audio
from examples.models.moshi.common.bundle import download as module
from examples.models.moshi.common.source import EMBEDDED

from ..conftest import ROOT, assert_clean_failure, cli
from ..support import delivery
from ..support.processes import started


@pytest.fixture
def waits(monkeypatch):
    waits = []
    clock = SimpleNamespace(sleep=waits.append, time=time.time)
    monkeypatch.setattr(module, "time", clock)
    return waits


@pytest.fixture
def server(demo, waits, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with delivery.serving(demo) as server:
        yield server


def pull(url, folder, stall=60):
    try:
        module.download(url, folder, timeout=stall)
    except MoshiError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("case", delivery.CASES, ids=lambda case: case.__name__)
def test_delivery(case, server, tmp_path):
    case(pull, server, tmp_path / "model")


@pytest.mark.parametrize("case", delivery.UNHURRIED_CASES, ids=lambda c: c.__name__)
def test_unhurried(case, waits, server, tmp_path):
    case(pull, waits, server, tmp_path / "model")


def test_a_password_goes_to_its_server_alone(server, demo, tmp_path):
    with delivery.serving(demo) as storage:
        server.behave(big=lambda r: r.head(302, Location=f"{storage.url}/{r.name}"))
        url = server.url.replace("//", "//me:a%2Fb@é@")
        delivery.arrives(pull, server, tmp_path / "model", url)
    sent = {reply.handler.headers["Authorization"] for reply in server.log}
    assert sent == {"Basic " + base64.b64encode("me:a/b@é".encode()).decode()}
    assert [reply.handler.headers["Authorization"] for reply in storage.log] == [None]


def test_a_long_wait_is_explained_and_ctrl_c_ends_it(server, tmp_path):
    server.behave(big=delivery.answer(429, Retry_After="200"))
    url = server.url.replace("//", "//name:secret@")
    command = [sys.executable, "-m", "examples.models.moshi", "pull", url]
    command += ["--output-dir", tmp_path / "model"]
    with started(*command) as verb:
        said = verb.stderr.readline()
        verb.send_signal(signal.SIGINT)
        said += verb.stderr.read()
    assert f"{server.big}: HTTP 429; trying again in 200 s" in said
    assert "Traceback" not in said and "secret" not in said
    assert verb.returncode and server.counts[server.big] == 1


def test_a_download_killed_halfway_resumes_and_runs(server, tmp_path):
    folder = tmp_path / "model"
    command = [sys.executable, "-m", "examples.models.moshi", "pull", server.url]
    command += ["--output-dir", folder]
    delivery.killed_halfway(command, pull, server, folder, cwd=ROOT)
    with Session(folder, temperature=0) as session:
        text = session.run(load_audio(EMBEDDED / "clip.wav")).text
    assert text == (EMBEDDED / "clip.txt").read_text().strip()


def test_progress_ends_at_the_total_and_the_users_files_stay(server, tmp_path):
    folder, seen = tmp_path / "model", []
    delivery.with_an_old_bundle(server, folder)
    (folder / "notes.txt").write_text("mine")
    assert module.download(server.url, folder, progress=lambda *two: seen.append(two))
    total = sum(map(len, server.files.values())) - len(server.files["manifest.json"])
    assert seen == sorted(seen) and seen[0][0] < total and seen[-1] == (total, total)
    assert delivery.contents(folder) == server.files | {"notes.txt": b"mine"}


def test_no_manifest_gives_pull_a_traceback(server, tmp_path):
    whole = json.loads(server.files["manifest.json"]) | {"checksum": None}
    for key in ("format_version", "programs", "files", "checksums"):
        for wrong in (None, True, "x", [], [[]], {"a": []}, float("nan")):
            server.files["manifest.json"] = json.dumps(whole | {key: wrong}).encode()
            if (key, wrong) != ("programs", [[]]):  # left to the runner
                assert "export the bundle again" in pull(server.url, tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_a_dead_end_is_named_without_the_query(server, tmp_path):
    folder, url = tmp_path / "model", f"{server.url}?sig=secret"
    server.behave(every=lambda reply: reply.head(302, Location=reply.handler.path))
    assert "redirects without end" in pull(url, folder)
    server.behave(every=lambda reply: None)
    message = pull(url, folder)
    assert "closed connection" in message and "secret" not in message
    assert "bad host" in pull("http://", folder)
    assert "timeout" in pull(url, folder, stall=0)


@pytest.fixture
def hub(server, tmp_path):
    """Calls the verb with the server as the hub."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
        "HF_ENDPOINT": server.root,
        "HF_HOME": str(tmp_path / "home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_TOKEN": "made-up",
        "EXECUTORCH_MOSHI_RUNNER": str(tmp_path / "none"),  # `pull` needs no runner
    }
    return lambda *flags, **more: cli(
        "pull", *flags, "--output-dir", tmp_path / "model", env=environment | more
    )


def test_a_hub_id_downloads_and_its_token_stays_with_the_hub(
    hub, server, demo, tmp_path
):
    with delivery.serving(demo) as storage:
        server.behave(big=lambda r: r.head(302, Location=f"{storage.url}/{r.name}"))
        result = hub("owner/model", "--revision", "v2")
    assert result.returncode == 0, result.stderr
    assert delivery.contents(tmp_path / "model") == server.files
    asked = [reply.handler for reply in server.log if reply.body]
    assert {each.path.rpartition("/")[0] for each in asked} == {
        "/owner/model/resolve/v2"
    }
    assert {each.headers["Authorization"] for each in asked} == {"Bearer made-up"}
    assert [reply.handler.headers["Authorization"] for reply in storage.log] == [None]
    assert "is up to date" in hub("owner/model").stderr


def test_the_verb_says_what_is_wrong(hub, server):
    assert_clean_failure(hub("no such thing"), "nor a hub id")
    assert_clean_failure(hub(server.url, "--revision", "v2"), "--revision is for hub")
    assert_clean_failure(hub("owner/model", HF_HUB_OFFLINE="1"), "HF_HUB_OFFLINE")
    for status, words in [(401, "hf auth login"), (404, "a checkpoint needs `export`")]:
        server.behave(manifest=lambda reply, status=status: reply.head(status))
        assert_clean_failure(hub("owner/model"), words)
