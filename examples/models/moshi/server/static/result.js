/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// What a run has made, on the page. Text from a model, a user or the server enters only as text nodes.

const PARAGRAPH = 2000; // characters. The browser lays out only the last one again
const RECENT = 25; // frames

export const $ = (id) => document.getElementById(id);
const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export class Result {
  text = "";
  #unshown = "";
  #cues = [];
  #recent = [];
  #at = null;
  #drawing = 0;

  // It replaces the last one. `name` is for the downloads, and `seconds` is a file's length.
  constructor(model, speaker, name, seconds) {
    Object.assign(this, { model, speaker, name, seconds });
    $("transcript").replaceChildren();
    $("transcript").hidden = model.task === "codec";
    $("replay").pause();
    for (const link of $("downloads").children) URL.revokeObjectURL(link.href);
    $("downloads").replaceChildren();
    $("downloads").hidden = $("replay").hidden = $("behind").hidden = $("notes").hidden = true;
  }

  add({ text, audio, ms, at, cues, first_cue }) {
    this.text += text;
    this.#unshown += text;
    this.#at = at ?? null;
    if (cues) this.#cues.splice(first_cue, Infinity, ...cues);
    if (audio) this.speaker.add(new Int16Array(Uint8Array.from(atob(audio), (c) => c.charCodeAt(0)).buffer));
    if (ms && this.#recent.push(ms) > RECENT) this.#recent.shift();
    this.#drawing ||= requestAnimationFrame(() => this.#draw());
  }

  // How far a file has got.
  get progress() {
    if (this.#at === null) return "";
    return clock(this.#at) + (this.seconds >= this.#at ? ` of ${clock(this.seconds)}` : "");
  }

  #draw() {
    cancelAnimationFrame(this.#drawing);
    this.#drawing = 0;
    const box = $("transcript"), budget = this.model.frame_ms;
    const following = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    for (const word of this.#unshown.match(/\s+\S*|\S+/g) ?? []) {
      const length = box.lastChild?.firstChild.length ?? Infinity;
      if (length > PARAGRAPH * (/^\s/.test(word) ? 1 : 2)) box.appendChild(document.createElement("p")).append(word);
      else box.lastChild.firstChild.appendData(word);
    }
    this.#unshown = "";
    if (following) box.scrollTop = box.scrollHeight;
    $("progress").textContent = this.progress;
    if (!this.#recent.length) return;
    const mean = this.#recent.reduce((a, b) => a + b) / this.#recent.length;
    $("frame-time").textContent = `${mean.toFixed(1)} ms of ${budget} ms`;
    $("load").value = mean / budget;
    $("behind").hidden = mean <= budget || this.#recent.length < RECENT;
  }

  // Offers what there is, whether or not the run came to its end.
  close(warnings = []) {
    this.#draw();
    $("progress").textContent = "";
    $("notes").textContent = warnings.map((line) => line[0].toUpperCase() + line.slice(1)).join("\n");
    $("notes").hidden = !warnings.length;
    const wav = this.speaker.wav();
    if (wav) {
      $("replay").src = this.#offer("Save audio", "wav", wav);
      $("replay").hidden = false;
    }
    if (this.text.trim()) this.#offer("Save text", "txt", `${this.text}\n`);
    if (this.#cues.length) {
      this.#offer("Save SRT", "srt", this.#cues.map(([srt], i) => `${i + 1}\n${srt}\n\n`).join(""));
      this.#offer("Save WebVTT", "vtt", `WEBVTT\n\n${this.#cues.map(([, vtt]) => `${vtt}\n\n`).join("")}`);
    }
  }

  #offer(label, extension, content) {
    const link = document.createElement("a");
    link.textContent = label;
    link.download = `${this.name}.${extension}`;
    link.href = URL.createObjectURL(content instanceof Blob ? content : new Blob([content], { type: "text/plain" }));
    $("downloads").append(link);
    $("downloads").hidden = false;
    return link.href;
  }
}
