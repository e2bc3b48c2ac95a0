# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Each route, through a client that we did not write, against a Session by itself."""

import asyncio
import base64
import io
import json
import sys
from functools import partial
from socket import SHUT_RDWR, create_connection
from unittest.mock import MagicMock

import aiohttp
import msgpack
import numpy as np
import openai
import pytest
import soundfile
from openai.types.audio import TranscriptionVerbose

from examples.models.moshi import Output, Session, load_audio, subtitles
from examples.models.moshi.runtime.bundle import read_manifest
from examples.models.moshi.server.opus import OpusReader, OpusWriter
from testbed import seeded, speech

from ..support import audio_forms, films
from .support import (
    CLIP,
    FRAME,
    PATIENCE,
    RATE,
    ROOMY,
    WORDS,
    Server,
    at_once,
    clip,
    closed_with,
    eventually,
    frames,
    named,
    opus,
    pack,
    receive,
    rest,
    unopus,
)

TEXT = 'A bad café: <break time="0.3s"/> each “decade” faded.'
SEED = {"extra_body": {"seed": 0}}
# All that Kyutai's web client sends.
WEB_CLIENT = {
    "text_temperature": 0.6,
    "text_topk": 20,
    "audio_temperature": 0.9,
    "audio_topk": 30,
    "pad_mult": 0,
    "text_seed": 7,
    "audio_seed": 8,
    "repetition_penalty_context": 64,
    "repetition_penalty": 1,
    "email": "",
}


@pytest.fixture(scope="module")
def voices(family, tmp_path_factory):
    folder = tmp_path_factory.mktemp("voices")
    (folder / "set").mkdir()
    soundfile.write(folder / "ann.wav", speech.seconds(1.6, 3), RATE)
    (folder / "set/notes.wav").write_text("not a recording")
    for name in ("web.webm", "raw.aac", "old.aif", "x.oga", "set/unnamed"):
        kind = {"webm": "browser.webm", "aac": "clip.aac"}.get(name.split(".")[-1])
        data = audio_forms.OTHER[kind or "clip.opus"](speech.seconds(1.6, 3))
        (folder / name).write_bytes(data)
    manifest = json.loads((family.tts_voices.bundle / "manifest.json").read_text())
    for seed, name in enumerate(("bob.wav", "cat.wav")):
        path = folder / "set" / f"{name}{manifest['voice']['suffix']}"
        seeded.write_voice(path, family.tts_voices.config, seed)
    return folder


@pytest.fixture(scope="module")
def server(demo, family, voices, tmp_path_factory):
    bundles = named(
        tmp_path_factory.mktemp("served"),
        demo=demo,
        stt=family.stt.bundle,
        tts=family.tts.bundle,
        duo=family.tts_voices.bundle,
        persona=family.personaplex.bundle,
    )
    flags = ("--voices", voices, "--max-streams", 8)
    with Server(*bundles, *flags, prelude=ROOMY) as server:
        yield server


def alone(bundle, given, voice=None, **options):
    with Session(bundle, **options) as session:
        if voice:
            session.set_voice(voice)
        return session.run(given)


def encoded(pcm):
    return [*map(OpusWriter(RATE).write, frames(pcm))]


def decoded(pieces):
    reader = OpusReader(RATE)
    return np.concatenate([pcm for piece in pieces for pcm in reader.read(piece)])


def decibels(reference, other, late=0):
    other = other[late:][: len(reference)]
    return 10 * np.log10(reference.var() / (reference[: len(other)] - other).var())


def test_our_opus_is_sphns_and_libsndfiles(tmp_path):
    pcm = frames(clip()).ravel()
    theirs, ours = opus(pcm), encoded(pcm)
    assert decibels(unopus(theirs), decoded(theirs), late=23) > 60
    assert decibels(pcm, unopus(ours), late=156) > 20 > decibels(pcm, unopus(ours))
    for count in (1, 9):  # nothing is held back
        assert (
            len(decoded(theirs[:count])) == len(unopus(ours[:count])) == count * FRAME
        )
    whole = b"".join(theirs)
    cut = [whole[at : at + 7] for at in range(0, len(whole), 7)]
    assert np.array_equal(decoded(cut), decoded(theirs))

    (tmp_path / "ours.opus").write_bytes(b"".join(ours))  # FFmpeg checks each CRC
    assert decibels(pcm, load_audio(tmp_path / "ours.opus")) > 10
    stereo = io.BytesIO()
    soundfile.write(stereo, np.c_[pcm, pcm], RATE, "OPUS", format="OGG")
    assert decibels(pcm, decoded([stereo.getvalue()]), late=156 + 23) > 10


def test_each_ogg_page_has_one_packet():
    pages = b"".join(encoded(clip()[: 5 * FRAME])).split(b"OggS\0")[1:]
    assert len(pages) == 2 + 5 * 4
    assert all(sum(n < 255 for n in page[22 : 22 + page[21]]) == 1 for page in pages)


def test_kyutais_client_gets_the_translation_two_at_once(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "sounddevice", MagicMock())
    from moshi.client import Connection

    async def talk(http):
        printer, pcm = MagicMock(), frames(clip(silence=4))
        async with http.ws_connect(f"{server.url}/api/chat") as socket:
            client = Connection(printer, socket, asyncio.get_running_loop())
            running = asyncio.create_task(client.run())
            for frame in pcm:
                client._on_audio_input(frame[:, None], FRAME, None, None)
                await asyncio.sleep(0)
            while client._output_queue.qsize() < len(pcm) - 5:
                assert not running.done(), printer.log.call_args_list
                await asyncio.sleep(0.02)
        await running
        text = "".join(call.args[0] for call in printer.print_token.call_args_list)
        return text, np.concatenate(list(client._output_queue.queue))

    async def both():
        async with aiohttp.ClientSession() as http:
            talks = asyncio.gather(talk(http), talk(http))
            return await asyncio.wait_for(talks, PATIENCE)

    for text, audio in asyncio.run(both()):
        assert text == WORDS and audio.std() > 0.01


def chat(server, pages, query, count):
    """The text and the first `count` pages of Opus."""
    text, audio = "", []
    with server.socket("/api/chat", query) as socket:
        assert socket.recv(PATIENCE) == b"\0"
        for message in (b"", b"\6", "unknown kinds", *(b"\1" + p for p in pages)):
            socket.send(message)
        while len(audio) < count:
            message = socket.recv(PATIENCE)
            audio += [message[1:]] * (message[0] == 1)
            text += message[1:].decode() if message[0] == 2 else ""
    return text, unopus(audio)


def test_chat_takes_the_web_clients_options_and_a_persona(server, family, voices, pcm):
    pages = opus(pcm[: 2 * RATE])
    options = dict(temperature=0.9, top_k=30, text_temperature=0.6, text_top_k=20)
    with Session(family.personaplex.bundle, seed=7, **options) as session:
        session.set_voice(voices / "ann.wav")
        session.set_prompt("A chef")
        parts = [part for part in session.stream([decoded(pages)]) if part.frames]
    query = WEB_CLIENT | {"model": "persona"}
    query |= {"voice_prompt": "ann.pt", "text_prompt": "A chef"}
    changes = [{}, {"text_seed": 1}, {"text_topk": 1}, {"text_prompt": "A bee"}]
    (text, audio), *others = at_once(
        *(partial(chat, server, pages, query | change, 20) for change in changes)
    )
    assert len(text) > 10 and text == Output.join(parts[:19]).text
    assert np.array_equal(audio, unopus(encoded(Output.join(parts[:20]).audio)))
    assert all(other != text for other, _ in others)


def test_the_audios_sampling_leaves_the_texts_alone(server, family, pcm):
    pages, usual = opus(pcm[: 2 * RATE]), read_manifest(family.personaplex.bundle)
    text = {k: v for k, v in usual["sampling"].items() if k.startswith("text")}
    query = {"model": "persona", "seed": 5, "audio_temperature": 0, "audio_topk": 1}

    def expected(**options):
        with Session(family.personaplex.bundle, seed=5, temperature=0, **options) as s:
            return Output.join([p for p in s.stream([decoded(pages)]) if p.frames][:19])

    assert chat(server, pages, query, 20)[0] == expected(**text).text != expected().text


def test_a_take_is_new_unless_it_has_a_seed(server):
    create = partial(
        server.openai().audio.speech.create,
        **dict(model="tts", voice="alloy", input="A bee", response_format="pcm"),
    )
    seeds = [None, None, -1, -1, 0, 7, 7]
    takes = [create(extra_body={"seed": seed}).content for seed in seeds]
    assert len(set(takes)) == 6 and takes[-1] == takes[-2]
    assert say(server, {"format": "Pcm"}) != say(server, {"format": "Pcm"})


def test_the_end_of_a_turn_brings_the_rest_of_a_translation(server):
    with server.socket("/api/chat") as socket:
        socket.send(b"\1" + b"".join(opus(clip())))
        socket.send(b"\3\1")
        assert b"".join(m[1:] for m in rest(socket) if m[0] == 2).decode() == WORDS
        assert socket.close_code == 1000


def listen(server, messages):
    """As Kyutai's script does: audio, a marker, and silence until the marker is back."""
    silence = pack("Audio", pcm=RATE * [0.0])
    with server.socket("/api/asr-streaming") as socket:
        for message in (*messages, pack("Marker", id=5), silence):
            socket.send(message)
        got = [receive(socket)]
        while got[-1]["type"] != "Marker":
            got.append(receive(socket))
    return got


def of(kind, messages):
    return [message for message in messages if message["type"] == kind]


def test_asr_gives_words_times_steps_and_markers_two_at_once(server, family, pcm):
    pages = opus(pcm[::-1].copy())
    inputs = [frames(pcm).ravel(), decoded(pages)]
    results = at_once(
        lambda: listen(server, [pack("Audio", pcm=f.tolist()) for f in frames(pcm)]),
        lambda: listen(server, [pack("OggOpus", data=list(page)) for page in pages]),
    )
    assert of("Word", results[0]) != of("Word", results[1])
    for got, heard in zip(results, inputs, strict=True):
        assert (got[0], got[-1]) == ({"type": "Ready"}, {"type": "Marker", "id": 5})
        expected = alone(family.stt.bundle, heard)
        words, ends, steps = (of(kind, got) for kind in ("Word", "EndWord", "Step"))
        assert len(ends) > 5
        whole = expected.words[: len(ends)]
        assert [end["stop_time"] for end in ends] == [word.end for word in whole]
        assert "".join(w["text"] for w in words).startswith(
            "".join(word.word for word in whole)
        )
        starts = {round(word["start_time"], 4) for word in words}
        assert {round(word.start, 4) for word in whole} <= starts
        # The marker waits for the model's delay, after 12.5 frames of its own silence.
        assert len(steps) == np.ceil((len(heard) / RATE + 1.5) / 0.08) - 12
        assert [step["step_idx"] for step in steps] == [*range(1, len(steps) + 1)]
        assert [step["prs"][2] for step in steps] == pytest.approx(
            expected.end_of_turn[12 : 12 + len(steps)], abs=1e-6
        )


def say(server, query, as_text=False):
    with server.socket("/api/tts_streaming", query) as socket:
        for word in TEXT.split():
            socket.send(word if as_text else pack("Text", text=word))
        socket.send(b"\0" if as_text else pack("Eos"))
        messages = rest(socket)
        assert socket.close_code == 1000, socket.close_reason
    packed = query.get("format", "").endswith("MessagePack")
    return [msgpack.unpackb(m) for m in messages] if packed else messages


def test_tts_gives_the_same_speech_in_each_format_at_once(server, family, voices):
    query = {"model": "duo", "voice": "set/cat.wav", "seed": 3}
    floats, raw, ogg, packed_ogg, other_voice = at_once(
        partial(say, server, query | {"format": "PcmMessagePack"}),
        partial(say, server, query | {"format": "Pcm"}, as_text=True),
        partial(say, server, query),
        partial(say, server, query | {"format": "OggOpusMessagePack"}),
        partial(say, server, query | {"format": "Pcm", "voice": "set/bob.wav"}),
    )
    (voice,) = voices.glob("set/cat*")
    expected = alone(family.tts_voices.bundle, TEXT, voice, seed=3)
    assert floats[0] == {"type": "Ready"} and len(expected.audio) > RATE
    audio = np.concatenate([message["pcm"] for message in of("Audio", floats)])
    assert np.array_equal(audio, expected.audio)
    assert b"".join(raw) == expected.audio.tobytes() != b"".join(other_voice)
    timed = [(m["text"], m["start_s"], m["stop_s"]) for m in of("Text", floats)]
    assert timed == [(word.word, word.start, word.end) for word in expected.words]
    for pages in (ogg, [bytes(m["data"]) for m in of("OggOpus", packed_ogg)]):
        assert np.array_equal(unopus(pages), unopus(encoded(expected.audio)))


def as_16_bits(pcm):
    return np.rint(np.clip(pcm * 32768, -32768, 32767)).astype("<i2")


def test_speed_and_the_padding_bonus_set_the_pace(server, family):
    slow, usual = (alone(family.tts.bundle, TEXT, pace=p).audio for p in (-4, 0))
    assert len(slow) > len(usual)
    raw = say(server, {"format": "Pcm", "padding_bonus": 4, "seed": 0})
    assert b"".join(raw) == slow.tobytes()
    reply = server.openai().audio.speech.create(
        model="tts-1",
        voice="alloy",
        input=TEXT,
        speed=0.25,
        response_format="pcm",
        **SEED,
    )
    assert reply.content == as_16_bits(slow).tobytes()


def test_openai_speech_in_each_format(server, family, voices, tmp_path):
    expected = alone(family.tts.bundle, TEXT, voices / "ann.wav").audio
    create = partial(
        server.openai().audio.speech.create,
        model="tts",
        voice="ann",
        input=TEXT,
        **SEED,
    )
    kinds = ("wav", "flac", "mp3", "opus", "aac")
    replies = at_once(*(partial(create, response_format=kind) for kind in kinds))
    for kind, reply in zip(kinds, replies, strict=True):
        (tmp_path / kind).write_bytes(reply.content)
        assert len(load_audio(tmp_path / kind)) == pytest.approx(
            len(expected), abs=2400
        )
    for reply in replies[:2]:
        samples, rate = soundfile.read(io.BytesIO(reply.content), dtype="int16")
        assert rate == RATE and abs(samples - as_16_bits(expected)).max() <= 1
    assert create().content == replies[2].content

    lines = create(response_format="pcm", stream_format="sse").text.split("\n\n")
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines[:-1])
    assert done["type"] == "speech.audio.done" and len(deltas) > 10
    audio = b"".join(base64.b64decode(delta["audio"]) for delta in deltas)
    assert audio == as_16_bits(expected).tobytes()


@pytest.mark.parametrize("kind", ["mp3", "opus", "aac", "flac", "wav"])
def test_a_text_with_nothing_to_say_gives_playable_silence(server, tmp_path, kind):
    server.openai().audio.speech.create(
        model="duo", voice="alloy", input=":)", response_format=kind
    ).write_to_file(tmp_path / "out")
    pcm = load_audio(tmp_path / "out")
    assert len(pcm) > 0.1 * RATE and abs(pcm).max() < 1e-3


def test_a_voice_is_any_file_that_holds_sound(server):
    client = server.openai()
    voices = client.models.retrieve("tts").voices
    assert voices == "ann.wav old.aif raw.aac set/unnamed web.webm x.oga".split()
    assert client.audio.speech.create(model="tts", voice="web", input="A bee").content


@pytest.mark.parametrize("name", films.FILES)
def test_an_uploads_words_are_on_its_clock(server, name):
    make, starts = films.FILES[name]
    reply = server.openai().audio.translations.create(
        model="demo",
        file=make(clip()),
        response_format="verbose_json",
        extra_body={"timestamp_granularities": ["word"], "seed": 0},
    )
    assert reply.text.split() == WORDS.split() * len(starts)
    assert [word["start"] for word in reply.words] == films.near(*starts)
    assert 5 < reply.duration - starts[-1] < 8.5


def test_an_upload_needs_no_file_name(server):
    head = b'--a\r\nContent-Disposition: form-data; name="file"\r\n\r\n'
    body, kind = head + CLIP.read_bytes(), "multipart/form-data; boundary=a"
    response = server.request(
        "/v1/audio/translations", "POST", body + b"\r\n--a--", Content_Type=kind
    )
    assert json.loads(response.body)["text"] == WORDS


def test_openai_translations_two_at_once(server):
    create = partial(server.openai().audio.translations.create, file=CLIP)
    plain, verbose = at_once(
        partial(create, model="whisper-1"),
        partial(create, model="demo", response_format="verbose_json"),
    )
    assert plain.text == verbose.text == WORDS
    assert "".join(segment.text for segment in verbose.segments).strip() == WORDS


def test_openai_transcriptions_in_each_format(server, family, wav, pcm):
    expected = alone(family.stt.bundle, pcm)
    create = partial(server.openai().audio.transcriptions.create, model="stt", file=wav)
    plain, text, srt, vtt = at_once(
        *(partial(create, response_format=f) for f in ("json", "text", "srt", "vtt"))
    )
    assert plain.text == text.strip() == expected.text.strip() != ""
    assert (srt, vtt) == (
        subtitles.srt(expected.words),
        subtitles.webvtt(expected.words),
    )

    verbose = create(
        response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    TranscriptionVerbose.model_validate(verbose.to_dict())
    assert verbose.duration == len(pcm) / RATE and verbose.segments
    assert [w.to_dict() for w in verbose.words] == expected.to_json()["words"]
    *deltas, done = create(stream=True)
    assert "".join(event.delta for event in deltas) == done.text == expected.text


def test_what_is_odd_in_an_upload_is_told_to_its_client_and_not_logged(server):
    create = partial(server.openai().audio.translations.create, model="demo")
    two = films.film([(0, 0 * clip())], [(0, clip())])
    odd, chosen = create(file=two), create(file=two, extra_body={"track": "fre"})
    assert odd.text == "" and "1 (eng, in use), 2 (fre); track" in odd.warnings[0]
    assert chosen.text == WORDS and "warnings" not in chosen.to_dict()
    assert "tracks" not in server.log


def test_a_refusal_is_logged_in_one_line_without_the_users_text(server):
    speak = partial(server.openai().audio.speech.create, model="tts", voice="alloy")
    before = len(server.lines)
    for fields in (
        {"input": "A bee", "voice": "secret\nline"},
        {"input": '<break time="secret"/>'},
    ):
        with pytest.raises(openai.BadRequestError, match="secret"):
            speak(**fields)
    server.request("/secret")
    with server.socket("/api/chat") as socket:
        socket.recv(PATIENCE)  # and a proper close, which is not logged
    with server.socket("/api/chat") as socket:
        socket.recv(PATIENCE)
        socket.socket.shutdown(SHUT_RDWR)
    eventually(lambda: server.streams() == 0)
    with create_connection(("127.0.0.1", server.port)) as raw:
        raw.sendall(b"GET /secret HTTP/9\r\n\r\n")
        raw.recv(1)
    causes = [
        "/v1/audio/speech invalid_request: the voice ... is not in",
        "/v1/audio/speech invalid_request: the model cannot take the text",
        "- not_found: there is no route ...",
        "/api/chat lost: the client left without closing",
        "invalid_request: not HTTP",
    ]
    for line, cause in zip(server.lines[before:], causes, strict=True):
        assert cause in line and "secret" not in line


def test_models_health_and_metrics(server):
    client = server.openai()
    assert [m.id for m in client.models.list()] == "demo stt tts duo persona".split()
    assert client.models.retrieve("duo").voices == ["set/bob.wav", "set/cat.wav"]
    assert json.loads(server.request("/health").body)["status"] == "ok"

    def counts():
        return np.array(
            [
                server.metric("moshi_frame_seconds_count", model="stt"),
                server.metric("moshi_lag_seconds_count"),
                server.metric("moshi_refusals_total", reason="invalid_request"),
                server.metric("moshi_streams", kind="live"),
            ]
        )

    before = counts()
    with server.socket("/api/asr-streaming") as socket:
        socket.send(pack("Audio", pcm=3 * FRAME * [0.0]))
        socket.send(pack("Init"))
        while receive(socket)["type"] != "Step":
            pass
        while receive(socket)["type"] != "Ready":
            pass
        assert [*counts() - before] == [12 + 3, 1, 0, 1]
        socket.send(b"?")
        rest(socket)
    assert [*counts() - before] == [12 + 3, 1, 1, 0]


@pytest.mark.parametrize(
    ("route", "query", "message", "cause"),
    [
        ("chat", {"text_topk": "many"}, None, "text_topk must be a whole number"),
        ("chat", {"audio_temperature": "nan"}, None, "audio_temperature must be"),
        ("chat", {"model": "stt"}, None, "it has demo, persona"),
        ("chat", {}, b"\1" + CLIP.read_bytes()[:9000], "not Ogg Opus"),
        ("asr-streaming", {}, "text", "MessagePack map"),
        ("asr-streaming", {}, pack("Video"), "one of Audio"),
        ("asr-streaming", {}, pack("Audio", pcm=[[1, 2]]), "a list of numbers"),
        ("asr-streaming", {}, pack("OggOpus", data=[999]), "as bytes"),
        ("asr-streaming", {}, pack("Marker"), "needs id"),
        ("tts_streaming", {"format": "mp3"}, None, "one of OggOpus"),
        ("tts_streaming", {"voice": "dan"}, None, "--voices folder; try default, ann"),
        ("tts_streaming", {}, pack("Text", text=1), "as a string"),
        ("tts_streaming", {}, '<break time="900s"/>', "a break must last"),
        ("tts_streaming", {}, "a " * 10_001, "longer than 20,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_stream_is_closed_with_its_cause(server, route, query, message, cause):
    with server.socket(f"/api/{route}", query) as socket:
        if message is not None:
            socket.send(message)
        code, reason = closed_with(socket)
    assert code in (1008, 1009) and cause in reason


def test_a_bad_request_gets_openais_error(server, voices):
    audio = server.openai().audio
    speak = partial(audio.speech.create, model="tts", voice="alloy", input="A bee")
    hear = partial(audio.transcriptions.create, model="stt", file=CLIP)
    for call, status, param, cause in [
        (partial(speak, speed=9), 400, "speed", "from 0.25 to 4"),
        (partial(speak, input=" "), 400, "input", "no text"),
        (partial(speak, response_format="ra"), 400, "response_format", "mp3, opus"),
        (partial(speak, voice=str(voices / "ann.wav")), 400, "voice", "--voices"),
        (partial(speak, voice="set/../ann.wav"), 400, "voice", "--voices"),
        (partial(speak, model="stt"), 404, "model", "it has tts, duo"),
        (partial(hear, model="demo"), 404, "model", "use /v1/audio/translations"),
        (partial(hear, file=b"not audio"), 400, "file", "the file is"),
        (partial(hear, file=("a.wav", b"")), 400, "file", "the file is empty"),
        (partial(hear, stream=True, response_format="srt"), 400, "stream", "json"),
    ]:
        with pytest.raises(openai.APIStatusError, match=cause) as caught:
            call()
        assert (caught.value.status_code, caught.value.param) == (status, param)
    for path, body, kind in [
        ("speech", b"{", "application/json"),
        ("speech", b"[]", "application/json"),
        ("speech", b"[" * 100_000, "application/json"),
        ("transcriptions", b"{}", "application/json"),
        ("transcriptions", b"x", "multipart/form-data"),
        ("transcriptions", b"--a\r\n\r\nx\r\n--a--", "multipart/form-data; boundary=a"),
    ]:
        response = server.request(f"/v1/audio/{path}", "POST", body, Content_Type=kind)
        assert response.status == 400, response.body
        assert json.loads(response.body)["error"]["type"] == "invalid_request_error"
    assert server.request("/v1/audio/speech").status == 405
    assert server.request("/v1/chat/completions").status == 404
    assert server.streams() == 0
