/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

import { microphone, Speaker } from "./audio.js";
import { $, Result } from "./result.js";
import { FileRun, SocketRun, UNREACHED } from "./runs.js";

const TASKS = {
  translation: ["Translate speech", "Speak, or drop an audio file here. Headphones keep the translation out of the microphone."],
  dialogue: ["Have a conversation", "Speak, or drop an audio file here. Headphones keep the answer out of the microphone."],
  transcription: ["Transcribe speech", "Speak, or drop an audio file here."],
  synthesis: ["Read text aloud", "Type something. Ctrl+Enter speaks it."],
  codec: ["Hear the codec", "Speak, or drop an audio file here, to hear it encoded and decoded. Use headphones."],
};
const DEMO_HINT = "This tiny model knows only the French digits, zéro to neuf. Try its clip, speak, or drop an audio file here.";
const INPUTS = ["model", "speak", "microphone", "choose", "clip", "track"];
const MAX_ROLE = 800; // characters, which must fit in a socket's address

let served, model, busy = false, startedBy, lastFile;
let stop; // what the Stop button does now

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
  served = info;
  $("model").replaceChildren(...served.models.map(({ name, task }) => new Option(`${name} (${task})`)));
  $("model-field").hidden = $("app").hidden = false;
  chooseModel();
}

function chooseModel() {
  model = served.models[$("model").selectedIndex];
  const reads = model.task === "synthesis";
  const shown = {
    "text-field": reads, "pace-field": reads, speak: reads,
    microphone: !reads, choose: !reads, clip: model.has_clip,
    "voice-field": model.voices.length > 0, "prompt-field": model.takes_prompt,
    "track-field": false,
  };
  for (const [id, show] of Object.entries(shown)) $(id).hidden = !show;
  $("title").textContent = TASKS[model.task][0];
  $("hint").textContent = model.has_clip ? DEMO_HINT : TASKS[model.task][1];
  const own = model.needs_voice ? [] : [new Option("The model's choice", "")];
  $("voice").replaceChildren(...own, ...model.voices.map((name) => new Option(name, name)));
  $("attribution").textContent = model.attribution.replace(/^# .*\s+/, "").replaceAll("`", "").replaceAll("\n\n", " ");
  complain(null);
  if (!$("load").value) $("frame-time").textContent = `real time is ${model.frame_ms} ms or less`;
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

// The last result stays until the server is ready for this run. `begin(fields, on)` makes the run.
async function start(name, source, begin) {
  if (busy) return;
  const speaker = new Speaker(model.sample_rate);
  let status = $("status").textContent, result, given, stopped = false;
  const rest = () => {
    stopped = true;
    speaker.silence();
    setStatus(status);
    setBusy(false);
  };
  stop = rest;
  complain(null);
  setBusy(true);
  setStatus("Starting…");
  try {
    given = await source();
  } catch (error) {
    if (stopped) return;
    complain(error.message);
    return rest();
  }
  if (stopped) return given.stop?.();
  const seed = new URLSearchParams(location.search).get("seed") ?? "";
  const fields = { model: model.name, auth_id: $("key").value.trim(), voice: $("voice").value, seed };
  if (model.takes_prompt) fields.prompt = $("prompt").value;
  if (model.task === "synthesis") fields.pace = $("pace").value;
  const run = begin(fields, given, {
    status: setStatus,
    ready({ seconds, tracks }) {
      result = new Result(model, speaker, name, seconds);
      if (given instanceof File) setStatus(`Reading ${given.name}…`);
      offerTracks(given, tracks);
    },
    frame: (frame) => result.add(frame),
    end({ problem, whole, warnings, cut_off }) {
      complain(cut_off ? `The server says: ${cut_off}.` : problem);
      if (!result) return rest();
      result.close(warnings);
      const empty = model.task !== "codec" && !result.text.trim();
      if (!whole || cut_off) status = result.progress ? `Stopped at ${result.progress}` : "Stopped";
      else status = empty ? "Finished, with no words" : "Done";
      if (!whole) return rest();
      stop = rest;
      setStatus("Playing…");
      speaker.whenOver(rest);
    },
  });
  stop = () => run.stop();
}

function offerTracks(file, count = 0) {
  $("track-field").hidden = count < 2;
  if (file === lastFile) return;
  lastFile = file;
  const numbered = Array.from({ length: count }, (_, i) => new Option(i + 1));
  $("track").replaceChildren(new Option("The file's default", ""), ...numbered);
}

function tooLong(id, most) {
  const { length } = [...$(id).value];
  if (length <= most || $(`${id}-field`).hidden) return false;
  complain(`That is ${length.toLocaleString("en")} characters, and the limit is ${most.toLocaleString("en")}. Shorten it, or use it in parts.`);
  $(id).focus();
  return true;
}

function upload(name, source, track = "") {
  if (!tooLong("prompt", MAX_ROLE)) start(name, source, (fields, ...rest) => new FileRun({ ...fields, track }, ...rest));
}

function readFile(file, track) {
  if (!file) return;
  if (file.size <= served.max_upload * 1e6) return upload(file.name.replace(/(.)\.[^.]*$/, "$1"), () => file, track);
  complain(`${file.name} is larger than ${served.max_upload} MB. Start the server with a larger --max-upload, or choose the sound track alone.`);
}

function converse(source) {
  if (tooLong("prompt", MAX_ROLE) || tooLong("text", served.max_text)) return;
  start(model.name, source, (...all) => new SocketRun(...all));
}

function speak() {
  const text = $("text").value;
  if (text.trim()) return converse(() => text);
  complain("Type the text to speak first.");
  $("text").focus();
}

async function clip() {
  const response = await fetch("static/clip.wav").catch(() => {
    throw new Error(UNREACHED);
  });
  return new File([await response.blob()], "the clip");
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
$("microphone").onclick = () => converse(() => microphone(model.task !== "transcription"));
$("clip").onclick = () => upload("clip", clip);
$("track").onchange = () => readFile(lastFile, $("track").value);
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  readFile($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
$("stop").onclick = () => stop();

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
