/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Runs on the audio thread, and hands the microphone over in blocks of about 20 ms.
registerProcessor("capture", class extends AudioWorkletProcessor {
  block = new Float32Array(1024);
  used = 0;

  process([[channel]]) {
    for (const sample of channel ?? []) {
      this.block[this.used++] = sample;
      if (this.used === this.block.length) {
        this.port.postMessage(this.block);
        this.used = 0;
      }
    }
    return true;
  }
});
