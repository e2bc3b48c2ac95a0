/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// One run through the routes of server/page.py. `on` has status, ready, frame and end.

const LOST = "The connection to the server was lost. Check that it is still running, and try again. What had arrived is kept below.";
const FROZEN = "The server has stopped answering. Check on it, and try again. What had arrived is kept below.";
export const UNREACHED = "The server cannot be reached. Check that it is still running, and try again.";
const QUIET_MS = 3000, ANSWER_MS = 10000;

class Run {
  over = false;
  #began = false;
  #heardAt = performance.now();

  constructor(on) {
    this.on = on;
    this.#watch();
  }

  // A frozen server keeps its connections open, so it is asked whenever it is quiet.
  async #watch() {
    while (!this.over) {
      await new Promise((resolve) => setTimeout(resolve, QUIET_MS));
      const asked = performance.now();
      if (this.over || asked - this.#heardAt < QUIET_MS) continue;
      await fetch("health", { cache: "no-store", signal: AbortSignal.timeout(ANSWER_MS) }).catch(({ name }) => {
        if (name === "TimeoutError" && this.#heardAt < asked) this.end({ problem: FROZEN });
      });
    }
  }

  receive(event) {
    this.#heardAt = performance.now();
    if (this.over) return;
    if (event.error) return this.end({ problem: `The server says: ${event.error.message}.` });
    if (event.type === "done") return this.end({ ...event, whole: true });
    this.#began = true;
    this.on[event.type](event);
  }

  lost() {
    this.end({ problem: this.#began ? LOST : UNREACHED });
  }

  stop() {
    this.end({});
  }

  end(result) {
    if (this.over) return;
    this.over = true;
    this.leave();
    this.on.end(result);
  }
}

// The server decodes the file, as the command line does, and goes as fast as it can.
export class FileRun extends Run {
  #abort = new AbortController();

  constructor({ auth_id, ...fields }, file, on) {
    super(on);
    const body = new FormData();
    for (const entry of Object.entries({ ...fields, file })) body.append(...entry);
    on.status(`Sending ${file.name}…`);
    const request = fetch(`page/file?${new URLSearchParams({ auth_id })}`, { method: "POST", body, signal: this.#abort.signal });
    request.then((response) => this.#read(response)).then(() => this.lost(), () => this.lost());
  }

  async #read(response) {
    if (!response.ok) return this.receive(await response.json());
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", part; !(part = await reader.read()).done; ) {
      const events = (rest + part.value).split("\n\n");
      rest = events.pop();
      for (const event of events) this.receive(JSON.parse(event.slice("data: ".length)));
    }
  }

  leave() {
    this.#abort.abort();
  }
}

// `source` is a microphone, or a text to speak.
export class SocketRun extends Run {
  #socket;
  #microphone;
  #listening = false;

  constructor(fields, source, on) {
    super(on);
    const text = typeof source === "string" ? source : null;
    this.#microphone = text ? null : source;
    const url = new URL("page/stream", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    url.search = new URLSearchParams({ ...fields, rate: source.rate ?? "" });
    this.#socket = new WebSocket(url);
    this.#socket.onclose = () => this.lost();
    this.#socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      this.receive(event);
      if (event.type === "ready" && !this.over) this.#feed(text);
    };
  }

  #feed(text) {
    this.on.status(text ? "Speaking…" : "Listening…");
    this.#listening = !text;
    if (!text) return this.#microphone.start((pcm) => this.#socket.send(pcm), () => this.stop());
    this.#socket.send(JSON.stringify({ type: "text", text }));
    this.#socket.send(JSON.stringify({ type: "end" }));
  }

  // Ends the input, and lets the model say the rest; or, with no input to end, leaves at once.
  stop() {
    if (!this.#listening) return super.stop();
    this.#listening = false;
    this.#microphone.stop();
    this.#socket.send(JSON.stringify({ type: "end" }));
    this.on.status("Finishing…");
  }

  leave() {
    this.#microphone?.stop();
    this.#socket.close(1000);
  }
}
