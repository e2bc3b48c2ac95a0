# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""The page in Chromium, with a fake microphone. Screenshots go to build/server."""

import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from examples.models.moshi import Session, load_audio, subtitles

from .. import speech
from .support import CLIP, PATIENCE, RATE, ROOT, WORDS, Server, clip, eventually, named

MARKUP = '<img src="x" onerror="document.title=1"><b>bad</b>'
PHONE = {"width": 360, "height": 740}
expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def browser(work):
    soundfile.write(work / "microphone.wav", clip(silence=1), RATE)
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={work / 'microphone.wav'}",
        # A name that is not localhost, for a page that is not secure. No other resolves.
        "--host-resolver-rules=MAP moshi.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-quic",
    ]
    program = shutil.which("chromium")
    assert program, "Chromium is not on PATH; .ci/server installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture(scope="module")
def server(small, family, codec_bundle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    soundfile.write(folder / "<b>ann.wav", speech.seconds(1.6, 3), RATE)
    more = named(folder, persona=family.personaplex.bundle, mimi=codec_bundle)
    flags = ("--voices", folder, "--max-streams", 1, "--allow-host", "moshi.test")
    with Server(*small, *more, *flags) as server:
        yield server


@pytest.fixture
def visit(browser):
    @contextmanager
    def visit(url, **options):
        """No script fails, and nothing is asked of another host."""
        options = {"viewport": {"width": 900, "height": 700}} | options
        faults, requests = [], []
        with browser.new_context(**options) as context:
            context.set_default_timeout(1000 * PATIENCE)
            page = context.new_page()
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(url)
            yield page
        assert faults == []
        assert all(each.removeprefix("blob:").startswith(url) for each in requests)

    return visit


def press(page, name):
    page.get_by_role("button", name=name).click()


def done(page):
    expect(page.get_by_role("status")).to_have_text(re.compile("Done|Stopped"))
    assert page.locator("#problem").text_content() == ""


def saved(page, name):
    with page.expect_download() as download:
        page.get_by_role("link", name=name).click()
    return download.value.path()


def photograph(page, name):
    page.screenshot(path=ROOT / f"build/server/{name}.png", full_page=True)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_clip_is_translated_from_the_keyboard(server, visit, small):
    with visit(server.url) as page:
        page.get_by_role("heading", name="Translate speech").wait_for()
        for key in (*4 * ["Tab"], "Enter"):
            page.keyboard.press(key)
        done(page)
        expect(page.get_by_role("button", name="French clip")).to_be_focused()
        assert page.get_by_role("log").text_content() == WORDS
        assert re.fullmatch(r"[\d.]+ ms of 80 ms", page.text_content("#frame-time"))
        assert "the work of Kyutai" in page.text_content("footer")
        photograph(page, "desktop")
        page.set_viewport_size(PHONE)
        photograph(page, "phone")

        audio = load_audio(saved(page, "Save audio"))
        assert saved(page, "Save text").read_text() == f"{WORDS}\n"
        assert WORDS.split()[-1] in saved(page, "Save SRT").read_text()
        assert saved(page, "Save WebVTT").read_text().startswith("WEBVTT")
    with Session(small[0]) as session:
        expected = session.run(clip()).audio
    assert len(audio) == pytest.approx(len(expected), abs=RATE)
    assert audio.std() == pytest.approx(expected.std(), rel=0.3)


def test_the_microphone_is_translated_as_it_speaks(server, visit):
    with visit(server.url, permissions=["microphone"]) as page:
        press(page, "microphone")
        # A busy machine can drop some of what the fake microphone says.
        some = re.compile(rf"({WORDS.replace(' ', '|')}).*" * 3)
        expect(page.get_by_role("log")).to_have_text(some)
        expect(page.get_by_role("status")).to_have_text("Listening…")
        press(page, "Stop")
        done(page)
        assert load_audio(saved(page, "Save audio")).std() > 0.01


def test_a_dropped_file_is_transcribed(server, visit, small, wav, pcm):
    with Session(small[1]) as session:
        expected = session.run(pcm)
    drop = """bytes => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>talk.wav"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    with visit(server.url) as page:
        page.select_option("#model", index=1)
        page.evaluate(drop, [1, 2, 3])
        expect(page.get_by_role("alert")).to_contain_text("cannot read <b>talk.wav")
        page.set_input_files("#file", wav)
        expect(page.get_by_role("link", name="Save SRT")).to_be_visible()
        assert page.get_by_role("log").text_content() == expected.text
        srt = saved(page, "Save SRT").read_bytes().decode()
        assert srt == subtitles.srt(expected.words)
        assert not page.get_by_role("link", name="Save audio").count()
        done(page)
        eventually(lambda: server.streams() == 0)
        page.evaluate(drop, list(CLIP.read_bytes()[:40_000]))
        done(page)
        assert page.get_by_role("log").text_content() not in ("", expected.text)


def test_text_is_spoken_and_stays_text(server, visit, small):
    with visit(server.url, viewport=PHONE, color_scheme="dark") as page:
        page.select_option("#model", index=2)
        assert not page.get_by_role("button", name="microphone").is_visible()
        page.get_by_label("Voice").select_option("<b>ann.wav")
        page.get_by_label("Pace").fill("2")
        page.fill("#text", MARKUP)
        page.press("#text", "Control+Enter")
        audio = load_audio(saved(page, "Save audio"))
        assert page.get_by_role("log").text_content() == MARKUP
        assert not page.locator("main b, #transcript *").count()
        photograph(page, "speech")
    with Session(small[2], pace=2) as session:
        arguments = server.process.args
        session.set_voice(f"{arguments[arguments.index('--voices') + 1]}/<b>ann.wav")
        expected = session.run(MARKUP).audio
    assert np.allclose(audio, expected.clip(-1, 1), atol=1e-4)


@pytest.mark.parametrize(("index", "has_role"), [(3, True), (4, False)])
def test_a_dialogue_and_the_codec_answer_a_file(
    server, visit, tmp_path, index, has_role
):
    soundfile.write(tmp_path / "short.wav", speech.seconds(0.8, 1), RATE)
    with visit(server.url) as page:
        page.select_option("#model", index=index)
        assert page.get_by_label("Role").is_visible() == has_role
        page.set_input_files("#file", tmp_path / "short.wav")
        assert len(load_audio(saved(page, "Save audio"))) > 0.5 * RATE
        done(page)


def test_each_fault_says_what_to_do(server, visit):
    with visit(server.url, permissions=[], viewport=PHONE) as page:
        press(page, "microphone")
        expect(page.get_by_role("alert")).to_contain_text("Allow it in this site's")
        photograph(page, "refused")
        eventually(lambda: server.streams() == 0)
        with server.socket("/api/chat") as other:
            other.recv(PATIENCE)
            press(page, "clip")
            expect(page.get_by_role("alert")).to_contain_text("full. Try again")
    with visit(f"http://moshi.test:{server.port}") as page:
        press(page, "microphone")
        expect(page.get_by_role("alert")).to_contain_text("--tls-cert")


def test_a_key_is_asked_for_and_a_lost_connection_keeps_the_result(small, visit):
    with Server(small[0], "--api-key", "se&same") as server, visit(server.url) as page:
        for key in ("wrong", "se&same"):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            if key == "wrong":
                expect(page.get_by_role("alert")).to_contain_text(
                    "not the server's key"
                )
                photograph(page, "key")
        page.context.grant_permissions(["microphone"])
        press(page, "microphone")
        expect(page.get_by_role("log")).not_to_be_empty()
        server.process.kill()
        expect(page.get_by_role("alert")).to_contain_text("was lost. Check that")
        assert len(load_audio(saved(page, "Save audio"))) > 0
        expect(page.get_by_role("button", name="microphone")).to_be_enabled()
