# Copyright (c) the executorch-moshi authors.
#
# This source code is licensed under the BSD-style license found in the
# LICENSE file in the root directory of this source tree.

"""Stands in for sounddevice. FAKE_DEVICE is a JSON object that says how it behaves.

The microphone plays the file `hears` and then does `then`. The loudspeaker's samples
go to the file `plays`. Unless told to `rush`, the clock waits for the model.
"""

import json
import os
import signal
import threading
import time

import numpy as np

PLAN = json.loads(os.environ["FAKE_DEVICE"])
if PLAN.get("no_portaudio"):
    raise OSError("PortAudio library not found")


class PortAudioError(Exception):
    pass


def query_devices(kind):
    if kind == PLAN.get("missing"):
        raise PortAudioError("Error querying device -1")
    return {"default_samplerate": float(PLAN.get("only_rate", 44100))}


class _Stream:
    def __init__(self, *, samplerate, channels, dtype, blocksize=0, callback=None):
        if PLAN.get("busy"):
            raise PortAudioError("Device unavailable")
        if samplerate != PLAN.get("only_rate", samplerate):
            raise PortAudioError("Invalid sample rate")
        assert (channels, dtype) == (1, "float32")
        self.size, self.callback, self.active = blocksize, callback, False
        self.thread = threading.Thread(target=self.run)

    def start(self):
        self.active = True
        self.thread.start()

    def stop(self):
        self.active = False
        self.thread.join()

    def close(self):
        assert not self.active


class InputStream(_Stream):
    def run(self):
        live = self.callback.__self__._live
        for block in np.load(PLAN["hears"]).reshape(-1, self.size, 1):
            while self.active and not PLAN.get("rush"):
                stats = live.stats()
                if stats.lag_ms + stats.buffered_ms < 300:
                    break
                time.sleep(0.001)
            self.callback(block, self.size, None, False)
        while PLAN.get("rush") and live.stats().lag_ms >= 80:
            time.sleep(0.001)
        for step in PLAN.get("then", ["SIGINT"]):
            if step == "unplug":
                self.active = False
            else:
                os.kill(os.getpid(), getattr(signal, step))
                time.sleep(0.2)  # two at once would count as one


class OutputStream(_Stream):
    def __enter__(self):
        self.written = []
        return self

    def write(self, pcm):
        self.written.append(pcm)

    def __exit__(self, *_):
        np.save(PLAN["plays"], np.concatenate(self.written))

    def run(self):
        blocks = [np.zeros((0, 1), np.float32)]
        while self.active:
            time.sleep(0.002)
            if not PLAN.get("stalled"):
                blocks.append(np.full((self.size, 1), np.nan, np.float32))
                self.callback(blocks[-1], self.size, None, False)
        np.save(PLAN["plays"], np.concatenate(blocks)[:, 0])
