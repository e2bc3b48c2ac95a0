/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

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
