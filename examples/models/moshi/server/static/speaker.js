/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

const CUSHION_SECONDS = 0.15; // against a late frame

// Plays frames as they come, and keeps them for a WAV file.
export class Speaker {
  #context;
  #next = 0;
  #kept = [];

  constructor(rate) {
    this.rate = rate;
    this.#context = new AudioContext({ sampleRate: rate });
  }

  play(pcm) {
    this.#kept.push(Int16Array.from(pcm, (x) => Math.max(-32768, Math.min(32767, Math.round(32768 * x)))));
    const context = this.#context;
    if (context.state === "closed") return;
    const node = context.createBufferSource();
    node.buffer = context.createBuffer(1, pcm.length, this.rate);
    node.buffer.copyToChannel(pcm, 0);
    node.connect(context.destination);
    if (this.#next < context.currentTime + 0.01) {
      this.#next = Math.ceil((context.currentTime + CUSHION_SECONDS) * this.rate) / this.rate;
    }
    node.start(this.#next);
    this.#next += pcm.length / this.rate;
  }

  get secondsLeft() {
    return this.#context.state === "running" ? Math.max(0, this.#next - this.#context.currentTime) : 0;
  }

  silence() {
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
