/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// What a stream is fed from. A source has `start(stream)` and `stop()`, and audio has a `rate`.

const MICROPHONE_FAULTS = {
  NotAllowedError: "The microphone was refused. Allow it in this site's settings, beside the address bar, and try again; or choose a file.",
  NotFoundError: "No microphone was found. Plug one in and try again, or choose a file.",
  NotReadableError: "The microphone could not be opened. Close the program that is using it, and try again.",
};
const MOST_AHEAD_SECONDS = 4; // of a file, beyond what the server has heard

export async function microphone(echoCancellation) {
  if (!window.isSecureContext) {
    throw new Error("Browsers give the microphone only to a secure page. Open this one as localhost, or start the server with --tls-cert and --tls-key and use https. Files work as it is.");
  }
  let media;
  try {
    media = await navigator.mediaDevices.getUserMedia({
      audio: { echoCancellation, noiseSuppression: false, autoGainControl: false },
    });
  } catch (error) {
    throw new Error(MICROPHONE_FAULTS[error.name] ?? `The microphone failed (${error.message}). Try again, or choose a file.`);
  }
  const context = new AudioContext();
  await context.audioWorklet.addModule(new URL("capture.js", import.meta.url));
  const capture = new AudioWorkletNode(context, "capture", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  const input = context.createMediaStreamSource(media);
  return {
    rate: context.sampleRate,
    status: "Listening…",
    start(stream) {
      capture.port.onmessage = ({ data }) => stream.sendAudio(data);
      media.getAudioTracks()[0].onended = () => stream.finish();
      input.connect(capture);
    },
    stop() {
      capture.port.onmessage = null;
      media.getTracks().forEach((track) => track.stop());
      context.close();
    },
  };
}

// With `inRealTime` the text keeps step with the speech. Without, it goes as fast as the server.
export async function recording(file, rate, inRealTime) {
  let decoded;
  try {
    decoded = await new OfflineAudioContext(1, 1, rate).decodeAudioData(await file.arrayBuffer());
  } catch {
    throw new Error(`This browser cannot read ${file.name} as audio. Choose a WAV, MP3, FLAC, Ogg or m4a file.`);
  }
  const pcm = new Float32Array(decoded.length);
  for (let channel = 0; channel < decoded.numberOfChannels; channel++) {
    decoded.getChannelData(channel).forEach((sample, i) => (pcm[i] += sample / decoded.numberOfChannels));
  }
  let timer;
  return {
    rate,
    status: `Reading ${file.name}…`,
    start(stream) {
      const began = performance.now(), block = Math.round(0.08 * rate);
      let at = 0;
      timer = setInterval(() => {
        const due = inRealTime ? (performance.now() - began) / 1000 : Infinity;
        for (; at < pcm.length && at / rate <= due && stream.behind < MOST_AHEAD_SECONDS; at += block) {
          stream.sendAudio(pcm.subarray(at, at + block));
        }
        if (at >= pcm.length) stream.finish();
      }, 20);
    },
    stop: () => clearInterval(timer),
  };
}

export function script(text) {
  return {
    status: "Speaking…",
    start(stream) {
      stream.sendText(text);
      stream.finish();
    },
    stop() {},
  };
}
