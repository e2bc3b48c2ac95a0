/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

const FAULTS = {
  busy: "The server is full. Try again in a moment, or start it with a larger --max-streams.",
  shutting_down: "The server was stopped. Start it again, and then try again.",
};
const DROPPED = "The connection to the server was lost. Check that it is still running, and try again. What had arrived is kept below.";
const UNREACHED = "The server cannot be reached. Check that it is still running, and reload this page.";

// One run through the socket of server/page.py. `on` has status, audio, frame and end.
export class Stream {
  #socket;
  #source;
  #on;
  #sent = 0;
  #heard = 0;
  #feeding = true;
  #opened = false;
  #over = false;

  constructor(query, source, on) {
    this.#source = source;
    this.#on = on;
    const url = new URL("page/stream", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    url.search = new URLSearchParams({ ...query, rate: source.rate ?? "" });
    this.#socket = new WebSocket(url);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onopen = () => (this.#opened = true);
    this.#socket.onmessage = ({ data }) => this.#receive(data);
    this.#socket.onclose = () => this.#end({ problem: this.#opened ? DROPPED : UNREACHED });
  }

  // Seconds of audio that were sent, and that the model has yet to hear.
  get behind() {
    return this.#sent - this.#heard;
  }

  sendAudio(pcm) {
    this.#socket.send(pcm);
    this.#sent += pcm.length / this.#source.rate;
  }

  sendText(text) {
    this.#socket.send(JSON.stringify({ type: "text", text }));
  }

  // Ends the input, and lets the model say the rest.
  finish() {
    if (!this.#stopFeeding()) return;
    this.#socket.send(JSON.stringify({ type: "end" }));
    if (this.#source.rate) this.#on.status("Finishing…");
  }

  // Finishes; or, if there is no input to end, leaves at once.
  stop() {
    if (this.#feeding && this.#sent) this.finish();
    else this.#end({ stopped: true });
  }

  #stopFeeding() {
    if (!this.#feeding) return false;
    this.#feeding = false;
    this.#source.stop();
    return true;
  }

  #receive(data) {
    if (this.#over) return;
    if (data instanceof ArrayBuffer) return this.#on.audio(new Float32Array(data));
    const event = JSON.parse(data);
    if (event.type === "ready") {
      this.#on.status(this.#source.status);
      this.#source.start(this);
    } else if (event.type === "frame") {
      this.#heard = event.heard;
      this.#on.frame(event);
    } else if (event.type === "done") {
      this.#end(event);
    } else if (event.type === "error") {
      this.#end({ problem: FAULTS[event.reason] ?? `The server says: ${event.message}.` });
    }
  }

  #end(result) {
    if (this.#over) return;
    this.#over = true;
    this.#stopFeeding();
    this.#socket.close();
    this.#on.end(result);
  }
}
