/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Text from a model, a user or the server enters the page only as text nodes.

import { microphone, recording, script } from "./sources.js";
import { Speaker } from "./speaker.js";
import { Stream } from "./stream.js";

const TASKS = {
  translation: ["Translate speech", "Speak, or drop an audio file here. Headphones keep the translation out of the microphone."],
  dialogue: ["Have a conversation", "Speak, or drop an audio file here. Headphones keep the answer out of the microphone."],
  transcription: ["Transcribe speech", "Speak, or drop an audio file here."],
  synthesis: ["Read text aloud", "Type something. Ctrl+Enter speaks it."],
  codec: ["Hear the codec", "Speak, or drop an audio file here, to hear it encoded and decoded. Use headphones."],
};
const DEMO_HINT = "This tiny model knows only the French digits, zéro to neuf. Try its clip, speak, or drop an audio file here.";
const INPUTS = ["model", "speak", "microphone", "choose", "clip"];

const $ = (id) => document.getElementById(id);
let models = [], model, stream, speaker, busy = false, playingOut, startedBy;

function complain(problem) {
  $("problem").textContent = problem ?? "";
  $("problem").hidden = !problem;
  if (problem) $("problem").scrollIntoView({ block: "nearest" });
}

function setStatus(text) {
  $("status").textContent = text;
}

async function load() {
  const key = $("key").value.trim();
  let response, info;
  try {
    response = await fetch(`page/info?${new URLSearchParams({ auth_id: key })}`);
    info = await response.json();
  } catch {
    return complain("The server cannot be reached. Check that it is still running, and reload this page.");
  }
  $("unlock").hidden = response.status !== 401;
  if (response.status === 401) {
    $("key").focus();
    return complain(key ? "That is not the server's key. Enter the one that it was started with (--api-key)." : null);
  }
  if (!response.ok) return complain(`The server says: ${info.error.message}.`);
  models = info.models;
  $("model").replaceChildren(...models.map(({ name, task }) => new Option(`${name} (${task})`)));
  $("model-field").hidden = $("app").hidden = false;
  $("text").maxLength = info.max_text;
  chooseModel();
}

function chooseModel() {
  model = models[$("model").selectedIndex];
  const reads = model.task === "synthesis";
  const shown = {
    "text-field": reads, "pace-field": reads, speak: reads,
    microphone: !reads, choose: !reads, clip: model.has_clip,
    "voice-field": model.voices.length > 0, "prompt-field": model.takes_prompt,
    transcript: model.task !== "codec",
  };
  for (const [id, show] of Object.entries(shown)) $(id).hidden = !show;
  $("title").textContent = TASKS[model.task][0];
  $("hint").textContent = model.has_clip ? DEMO_HINT : TASKS[model.task][1];
  const own = model.needs_voice ? [] : [new Option("The model's choice", "")];
  $("voice").replaceChildren(...own, ...model.voices.map((name) => new Option(name, name)));
  $("attribution").textContent = model.attribution.replace(/^# .*\s+/, "").replaceAll("`", "").replaceAll("\n\n", " ");
  clearResult();
}

function clearResult() {
  complain(null);
  setStatus("Ready");
  $("transcript").replaceChildren();
  $("frame-time").textContent = `real time is ${model.frame_ms} ms or less`;
  $("load").value = 0;
  $("replay").pause();
  for (const link of $("downloads").children) URL.revokeObjectURL(link.href);
  $("downloads").replaceChildren();
  $("downloads").hidden = $("replay").hidden = $("behind").hidden = true;
}

// The focus follows, since a disabled button would lose it.
function setBusy(now) {
  busy = now;
  if (busy) startedBy = document.activeElement;
  const onStop = document.activeElement === $("stop");
  for (const id of INPUTS) $(id).disabled = busy;
  $("stop").disabled = !busy;
  if (busy) $("stop").focus();
  else if (onStop) startedBy.focus();
}

async function start(makeSource) {
  if (busy) return;
  clearResult();
  setBusy(true);
  setStatus("Starting…");
  const mine = (speaker = new Speaker(model.sample_rate));
  let source;
  try {
    source = await makeSource();
  } catch (error) {
    if (speaker === mine) end({ problem: error.message });
    return;
  }
  if (speaker !== mine) return source.stop(); // it was stopped meanwhile
  const query = { model: model.name, auth_id: $("key").value.trim(), voice: $("voice").value };
  if (model.takes_prompt) query.prompt = $("prompt").value;
  if (model.task === "synthesis") query.pace = $("pace").value;
  const recent = [];
  stream = new Stream(query, source, {
    status: setStatus,
    audio: (pcm) => mine.play(pcm),
    frame: (frame) => showFrame(frame, recent),
    end,
  });
}

function showFrame({ text, ms }, recent) {
  if (text) {
    const box = $("transcript");
    const following = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    box.append(text);
    if (following) box.scrollTop = box.scrollHeight;
  }
  if (recent.push(ms) > 25) recent.shift();
  const mean = recent.reduce((a, b) => a + b) / recent.length;
  $("frame-time").textContent = `${mean.toFixed(1)} ms of ${model.frame_ms} ms`;
  $("load").value = mean / model.frame_ms;
  $("behind").hidden = mean <= model.frame_ms || recent.length < 25;
  $("behind").textContent = "The server is slower than real time, so the result lags and speech has gaps. The download will have none.";
}

function offer(label, extension, content) {
  const link = document.createElement("a");
  link.textContent = label;
  link.download = `${model.name}.${extension}`;
  link.href = URL.createObjectURL(content instanceof Blob ? content : new Blob([content], { type: "text/plain" }));
  $("downloads").append(link);
  $("downloads").hidden = false;
  return link.href;
}

function end({ problem, stopped, srt, vtt }) {
  stream = null;
  const wav = speaker.wav(), text = $("transcript").textContent;
  if (wav) {
    $("replay").src = offer("Save audio", "wav", wav);
    $("replay").hidden = false;
  }
  if (text) offer("Save text", "txt", `${text}\n`);
  if (srt) {
    offer("Save SRT", "srt", srt);
    offer("Save WebVTT", "vtt", vtt);
  }
  complain(problem);
  if (problem || stopped) return rest("Stopped");
  if (wav) setStatus("Playing…");
  playingOut = setTimeout(() => rest("Done"), 1000 * speaker.secondsLeft + 200);
}

function rest(status) {
  clearTimeout(playingOut);
  speaker.silence();
  speaker = null;
  setStatus(status);
  setBusy(false);
}

function readFile(file) {
  if (file) start(() => recording(file, model.sample_rate, model.task !== "transcription"));
}

function speak() {
  const text = $("text").value;
  if (text.trim()) return start(() => script(text));
  complain("Type the text to speak first.");
  $("text").focus();
}

async function clip() {
  const response = await fetch("static/clip.wav").catch(() => {
    throw new Error("The server cannot be reached. Check that it is still running, and try again.");
  });
  return recording(new File([await response.blob()], "the clip"), model.sample_rate, true);
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  load();
};
$("model").onchange = chooseModel;
$("speak").onclick = speak;
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) speak();
};
$("microphone").onclick = () => start(() => microphone(model.task !== "transcription"));
$("clip").onclick = () => start(clip);
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  readFile($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
$("stop").onclick = () => (stream ? stream.stop() : rest("Stopped"));

document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  const [file] = event.dataTransfer.files;
  document.body.classList.remove("dropping");
  if (!file) return;
  event.preventDefault();
  if (!model) return;
  if (model.task === "synthesis") complain("This model reads text aloud, and takes no file. Type or paste the text.");
  else if (busy) complain("Press Stop before dropping another file.");
  else readFile(file);
};

load();
