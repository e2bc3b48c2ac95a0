# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""A bundle's server on loopback that misbehaves, and what every client must make of it.

A client is `pull(url, folder)`, which gives its error message, or "" on success.
test_pull.py holds Python to these cases, and the apps' job holds Java and Swift.
"""

import json
import re
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from examples.models.moshi.common.bundle.manifest import manifest_checksum

MANIFEST = "manifest.json"


class Reply:
    """One request, which a fault may answer in its own way."""

    def __init__(self, handler, name, body, count):
        self.handler, self.name, self.body, self.count = handler, name, body, count
        asked = re.fullmatch(r"bytes=(\d+)-", handler.headers.get("Range", ""))
        self.start = int(asked[1]) if asked else 0

    def head(self, status, length=0, **headers):
        self.handler.send_response(status)
        if length is not None:
            self.handler.send_header("Content-Length", str(length))
        for key, value in headers.items():
            self.handler.send_header(key.replace("_", "-"), value)
        self.handler.end_headers()

    def send(self, body=None, start=None, most=None):
        body = self.body if body is None else body
        start = self.start if start is None else start
        part = f"bytes {start}-{len(body) - 1}/{len(body)}"
        if start:
            self.head(206, len(body) - start, Content_Range=part)
        else:
            self.head(200, len(body))
        self.handler.wfile.write(body[start:][:most])

    def stall(self):
        """Until the client goes."""
        self.handler.server.stalled.set()
        self.handler.rfile.read(1)


class Handler(BaseHTTPRequestHandler):
    timeout = 120

    def do_GET(self):
        server = self.server
        name = unquote(self.path.partition("?")[0].rpartition("/")[2])
        server.counts[name] += 1
        reply = Reply(self, name, server.files.get(name), server.counts[name])
        server.log.append(reply)
        with suppress(OSError):
            if reply.body is None:
                reply.head(404)
            else:
                server.faults.get(name, server.faults.get("*", Reply.send))(reply)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, bundle):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/bundle"
        self.files = {name: (bundle / name).read_bytes() for name in listed(bundle)}
        self.big = max(self.files, key=lambda name: len(self.files[name]))
        self.half = len(self.files[self.big]) // 2
        self.stalled = threading.Event()
        self.behave()

    def behave(self, **faults):
        """`big` is the largest file, `manifest` the manifest, and `every` all others."""
        names = {"big": self.big, "manifest": MANIFEST, "every": "*"}
        self.faults = {names[key]: fault for key, fault in faults.items()}
        self.counts, self.log = Counter(), []

    def starts(self):
        return [reply.start for reply in self.log if reply.name == self.big]

    def edit(self, change, signed=True):
        manifest = json.loads(self.files[MANIFEST])
        change(manifest)
        if signed:
            manifest["checksum"] = manifest_checksum(manifest)
        self.files[MANIFEST] = json.dumps(manifest).encode()


@contextmanager
def serving(bundle):
    with Server(bundle) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def listed(bundle):
    return [MANIFEST, *json.loads((bundle / MANIFEST).read_text())["files"]]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def arrives(pull, server, folder, url=None, **options):
    assert pull(url or server.url, folder, **options) == ""
    assert contents(folder) == server.files
    assert list(folder.parent.iterdir()) == [folder]


def with_an_old_bundle(server, folder):
    folder.mkdir()
    for name, body in server.files.items():
        (folder / name).write_bytes(body)
    server.edit(lambda manifest: manifest.update(model="newer"))
    return contents(folder)


def first(fault, times=1):
    return lambda reply: fault(reply) if reply.count <= times else reply.send()


def answer(status, **headers):
    return lambda reply: reply.head(status, **headers)


def flipped(body):
    return bytes([body[0] ^ 1]) + body[1:]


def a_new_bundle_replaces_the_old_and_is_then_left_alone(pull, server, folder):
    with_an_old_bundle(server, folder)
    arrives(pull, server, folder)
    assert set(server.counts.values()) == {1}
    server.behave()
    arrives(pull, server, folder)
    assert server.counts == {MANIFEST: 1}
    (folder / server.big).write_bytes(flipped(server.files[server.big]))
    arrives(pull, server, folder)


def an_address_may_be_pasted_in_any_form(pull, server, folder):
    def add(manifest):
        manifest["files"].append(name)
        manifest["checksums"][name] = manifest["checksums"]["ATTRIBUTION.md"]

    name = "é 100%?#.md"
    server.files[name] = server.files["ATTRIBUTION.md"]
    server.edit(add)
    arrives(pull, server, folder, f"{server.url}/{MANIFEST}?sig=a%2Fb#top")
    assert all(reply.handler.path.endswith("?sig=a%2Fb") for reply in server.log)
    arrives(pull, server, folder, f" {server.url}/\n")
    assert server.log[-1].handler.path == f"/bundle/{MANIFEST}"


def dropped_connections_go_on_from_where_they_were(pull, server, folder):
    server.behave(
        manifest=first(lambda reply: reply.send(most=100)),
        big=lambda reply: reply.send(most=len(reply.body) // 6),
    )
    arrives(pull, server, folder)
    starts = server.starts()
    assert len(starts) > 5 and starts == sorted(starts) and starts[-1] > server.half


def a_stalled_connection_is_made_again(pull, server, folder):
    def stall(reply):
        reply.send(most=server.half)
        reply.handler.connection.settimeout(25)  # before any client's default
        reply.stall()
        left.set()

    left = threading.Event()
    server.behave(big=first(stall))
    arrives(pull, server, folder, stall=1)
    assert left.wait(25) and server.starts()[-1] > 0


def redirects_are_followed_and_keep_the_range(pull, server, folder):
    def redirect(reply):
        path = reply.handler.path
        if path.startswith("/bundle"):
            reply.head(307, Location=f"/moved{path}")
        elif path.startswith("/moved"):
            reply.head(302, Location=f"{server.root}/cdn{path}")
        elif reply.name == server.big and not reply.start:
            reply.send(most=server.half)
        else:
            reply.send()

    server.behave(every=redirect)
    arrives(pull, server, folder)
    assert server.starts()[-1] > 0


def a_server_may_be_busy_or_get_ranges_wrong(pull, server, folder):
    answers = [
        lambda reply: reply.head(503),
        lambda reply: reply.send(most=server.half // 2),
        lambda reply: reply.send(start=1),
        lambda reply: reply.send(most=server.half),
        lambda reply: reply.head(416),
        lambda reply: reply.send(most=server.half * 3 // 2),
        lambda reply: reply.send(start=0),
    ]
    server.behave(big=lambda reply: answers[reply.count - 1](reply))
    arrives(pull, server, folder)
    assert [bool(start) for start in server.starts()] == [0, 0, 1, 0, 1, 0, 1]


def it_gives_up_and_a_later_call_goes_on(pull, server, folder):
    old = with_an_old_bundle(server, folder)
    closed = answer(503, Retry_After="3600")
    server.behave(big=lambda r: closed(r) if r.start else r.send(most=server.half))
    assert f"{server.big}: HTTP 503; try again in 60 min" in pull(server.url, folder)
    assert len(server.starts()) == 2 and contents(folder) == old
    server.behave()
    arrives(pull, server, folder)
    assert server.starts()[0] > 0


def the_start_of_another_bundles_file_is_not_kept(pull, server, folder):
    def other(reply):
        if reply.start:
            reply.head(404)
        else:
            reply.send(flipped(reply.body), most=server.half)

    server.behave(big=other)
    assert "404" in pull(server.url, folder) and not folder.exists()
    server.behave()
    arrives(pull, server, folder)
    assert [bool(start) for start in server.starts()] == [True, False]


def a_server_that_lies_leaves_the_old_bundle(pull, server, folder):
    old = with_an_old_bundle(server, folder)

    def unbounded(reply):
        reply.head(200, None)
        reply.handler.wfile.write(reply.body * 3)

    for faults, words in [
        ({"big": lambda r: r.send(flipped(r.body))}, "does not match its checksum"),
        ({"big": unbounded}, "sends more than"),
        ({"big": lambda r: r.head(404)}, f"{server.big}: HTTP 404; publish the whole"),
        ({"big": lambda r: r.head(403)}, "HTTP 403; it is private"),
        ({"manifest": lambda r: r.head(404)}, "the folder that holds manifest.json"),
        ({"manifest": lambda r: r.send(b"<html>Log in</html>")}, "is no manifest"),
        ({"manifest": lambda r: r.send(b" " * (17 << 20))}, "sends more than"),
    ]:
        server.behave(**faults)
        assert words in pull(server.url, folder)
        assert contents(folder) == old
    server.behave()
    arrives(pull, server, folder)


def a_manifest_is_refused_before_any_other_file(pull, server, folder):
    def released(manifest):
        del manifest["checksums"], manifest["checksum"]

    def outside(manifest):
        manifest["files"].append("../outside")
        manifest["checksums"]["../outside"] = manifest["checksums"][server.big]

    def huge(manifest):
        for number in range(200):
            manifest["files"].append(f"{number}.bin")
            entry = manifest["checksums"][server.big] | {"bytes": 9 * 10**11}
            manifest["checksums"][f"{number}.bin"] = entry

    served = server.files[MANIFEST]
    for change, signed, words in [
        (released, False, "no checksum; export the bundle again"),
        (
            lambda manifest: manifest["checksums"].pop("decoder.pte"),
            True,
            "decoder.pte",
        ),
        (lambda manifest: manifest.update(card=7), False, "checksum"),
        (lambda manifest: manifest.update(format_version=99), True, "version 99"),
        (outside, True, "the bundle again"),
        (lambda m: m["programs"][0].update(file="other.pte"), True, "other.pte"),
        (huge, True, "is free; make room first"),
    ]:
        server.files[MANIFEST] = served
        server.edit(change, signed)
        assert words in pull(server.url, folder)
        assert set(server.counts) == {MANIFEST} and not any(folder.parent.iterdir())


def a_wrong_address_or_folder_is_named(pull, server, folder):
    assert "https:// address" in pull(f"file://{folder}", folder)
    folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    assert str(folder) in pull(server.url, folder)
    assert contents(folder) == {"notes.txt": b"mine"} and not server.starts()


def no_message_or_file_holds_a_password(pull, server, folder):
    host = server.root.removeprefix("http://")
    url = f"http://name:secret@secret@{host}/bundle?sig=secret"
    server.behave(manifest=lambda reply: reply.send(b'{"programs": [{}]}'))
    messages = [pull(url, folder)]
    for fault in (answer(403), answer(503, Retry_After="3600")):
        server.behave(big=fault)
        messages.append(pull(url, folder))
    assert all(f"{server.url}/" in message for message in messages)
    for wrong, words in [
        (f"htp://name:secret@{host}/bundle", "https:// address"),
        (f"name:secret@{host}/bundle", "https:// address"),
        (
            f"http://{host}/secret@{host}/bundle",
            "%2F",
        ),  # the port may be a password's start
    ]:
        messages.append(pull(wrong, folder))
        assert words in messages[-1]
    assert not re.search("secret|name:", "".join(messages))
    for path in folder.parent.rglob("*"):
        assert path.is_dir() or b"secret" not in path.read_bytes()
    server.behave()
    arrives(pull, server, folder, url)


CASES = [
    a_new_bundle_replaces_the_old_and_is_then_left_alone,
    an_address_may_be_pasted_in_any_form,
    dropped_connections_go_on_from_where_they_were,
    a_stalled_connection_is_made_again,
    redirects_are_followed_and_keep_the_range,
    a_server_may_be_busy_or_get_ranges_wrong,
    it_gives_up_and_a_later_call_goes_on,
    the_start_of_another_bundles_file_is_not_kept,
    a_server_that_lies_leaves_the_old_bundle,
    a_manifest_is_refused_before_any_other_file,
    a_wrong_address_or_folder_is_named,
    no_message_or_file_holds_a_password,
]


def an_outage_of_minutes_is_sat_out(pull, waits, server, folder):
    def tunnel(reply):
        if reply.count % 20 == 0:
            reply.send(most=None if reply.start else server.half)

    server.behave(big=tunnel)
    arrives(pull, server, folder)
    assert waits[:8] == [0.25, 0.5, 1, 2, 4, 8, 15, 15] and waits[:19] == waits[19:]


def patience_ends_after_five_minutes(pull, waits, server, folder):
    for fault in (answer(503), answer(429, Retry_After="0"), lambda reply: None):
        server.behave(big=fault)
        assert "; try again, and it goes on" in pull(server.url, folder)
        assert 300 <= sum(waits) < 315
        waits.clear()


def a_fault_that_will_last_is_reported_soon(pull, waits, server, folder):
    server.behave(every=lambda reply: None)
    message = pull(server.url.replace("//", "//name:secret@") + "?sig=secret", folder)
    assert "try again" in message and "secret" not in message and sum(waits) == 15.75
    # The server's copy is cut short, and each round of tries fetches all of it.
    server.behave(big=lambda r: r.head(416) if r.start else r.send(r.body[:-1]))
    assert "another part" in pull(server.url, folder)
    assert server.starts().count(0) <= 4


def retry_after_is_honoured(pull, waits, server, folder):
    for header, wait in [
        ("7", 7),
        ("300", 300),
        (formatdate(time.time() + 280, usegmt=True), pytest.approx(200, abs=81)),
        (formatdate(0, usegmt=True), 0.25),
        *[(nonsense, 0.25) for nonsense in ("soon", "-5", "nan", "1e3", "")],
    ]:
        server.behave(manifest=first(answer(429, Retry_After=header)))
        arrives(pull, server, folder)
        assert waits == [wait]
        waits.clear()
    for header, expected in [("100", [100] * 3), ("301", []), ("9" * 5000, [])]:
        server.behave(manifest=answer(503, Retry_After=header))
        assert "HTTP 503; try again in " in pull(server.url, folder)
        assert waits == expected
        waits.clear()


def a_password_that_breaks_the_address_is_not_shown(pull, waits, server, folder):
    for password in ("secret/secret", "secret?secret", "secret#secret", "/secret"):
        message = pull(server.url.replace("//", f"//127.0.0.1:{password}@"), folder)
        assert "%2F" in message and "secret" not in message
    assert not waits and not server.log


# For Python and C++ themselves, whose waits are put in `waits` and not waited for.
UNHURRIED_CASES = [
    an_outage_of_minutes_is_sat_out,
    patience_ends_after_five_minutes,
    a_fault_that_will_last_is_reported_soon,
    retry_after_is_honoured,
    a_password_that_breaks_the_address_is_not_shown,
]


def killed_halfway(command, pull, server, folder, **options):
    """`command` is the client as a process. Afterwards `folder` has the bundle."""
    old = with_an_old_bundle(server, folder)
    server.behave(big=lambda r: (r.send(most=server.half), r.stall()))

    def begun():
        parts = folder.parent.glob(f".{folder.name}.partial/*/{server.big}")
        return any(part.stat().st_size > server.half // 2 for part in parts)

    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            while not (server.stalled.is_set() and begun()):
                with suppress(subprocess.TimeoutExpired):
                    assert process.wait(0.02) is None
            assert "is writing" in pull(server.url, folder)
        finally:
            process.kill()
    assert contents(folder) == old
    whole = set(server.counts) - {MANIFEST, server.big}
    server.behave()
    arrives(pull, server, folder)
    assert server.half // 2 < server.starts()[0] <= server.half
    assert whole and not whole & set(server.counts)
