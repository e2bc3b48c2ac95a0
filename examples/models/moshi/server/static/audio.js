/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

const CUSHION_SECONDS = 0.15; // against a late frame
const AHEAD_SECONDS = 3; // a file's speech may arrive hours before it is played
const MICROPHONE_FAULTS = {
  NotAllowedError: "The microphone was refused. Allow it in this site's settings, beside the address bar, and try again; or choose a file.",
  NotFoundError: "No microphone was found. Plug one in and try again, or choose a file.",
  NotReadableError: "The microphone could not be opened. Close the program that is using it, and try again.",
};

// It is on from now until `stop`.
export async function microphone(echoCancellation) {
  if (!window.isSecureContext) {
    throw new Error("Browsers give the microphone only to a secure page. Open this one as localhost, or start the server with --tls-cert and --tls-key and use https. Files work as it is.");
  }
  let media, context, capture;
  function stop() {
    if (capture) capture.port.onmessage = null;
    media?.getTracks().forEach((track) => track.stop());
    context?.close();
    context = null;
  }
  try {
    media = await navigator.mediaDevices.getUserMedia({
      audio: { echoCancellation, noiseSuppression: false, autoGainControl: false },
    });
    context = new AudioContext();
    await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
    capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
    const input = context.createMediaStreamSource(media);
    const start = (send, unplugged) => {
      capture.port.onmessage = ({ data }) => send(data);
      media.getAudioTracks()[0].onended = unplugged;
      input.connect(capture);
    };
    return { rate: context.sampleRate, start, stop };
  } catch (error) {
    stop();
    const fault = !media && MICROPHONE_FAULTS[error.name];
    throw new Error(fault || `The microphone could not start (${error.message}). Check that the server is still running, and try again.`);
  }
}

// Plays frames of 16-bit samples in turn, and keeps them for a WAV file.
export class Speaker {
  #context;
  #next = 0;
  #kept = [];
  #started = 0;
  #ended = 0;
  #whenOver;

  constructor(rate) {
    this.rate = rate;
    this.#context = new AudioContext({ sampleRate: rate });
  }

  add(samples) {
    this.#kept.push(samples);
    this.#schedule();
  }

  #schedule() {
    const context = this.#context;
    if (context.state === "closed") return;
    while (this.#started < this.#kept.length && this.#next < context.currentTime + AHEAD_SECONDS) {
      const samples = this.#kept[this.#started++], node = context.createBufferSource();
      node.buffer = context.createBuffer(1, samples.length, this.rate);
      node.buffer.copyToChannel(Float32Array.from(samples, (x) => x / 32768), 0);
      node.connect(context.destination);
      node.onended = () => {
        this.#ended++;
        this.#schedule();
      };
      if (this.#next < context.currentTime + 0.01) {
        this.#next = Math.ceil((context.currentTime + CUSHION_SECONDS) * this.rate) / this.rate;
      }
      node.start(this.#next);
      this.#next += samples.length / this.rate;
    }
    if (this.#ended === this.#kept.length || context.state !== "running") this.#whenOver?.();
  }

  whenOver(call) {
    this.#whenOver = call;
    this.#schedule();
  }

  silence() {
    this.#whenOver = null;
    if (this.#context.state !== "closed") this.#context.close();
  }

  wav() {
    const bytes = this.#kept.reduce((sum, block) => sum + block.byteLength, 0);
    if (!bytes) return null;
    const [u32, u16] = [Uint32Array, Uint16Array].map((type) => (...values) => type.of(...values));
    const format = [u32(16), u16(1, 1), u32(this.rate, 2 * this.rate), u16(2, 16)];
    return new Blob(["RIFF", u32(36 + bytes), "WAVEfmt ", ...format, "data", u32(bytes), ...this.#kept], { type: "audio/wav" });
  }
}
