/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

import executorch.moshi.AudioDevice;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/** Says a clip to one simulated device after another, and keeps what they play. */
final class Room {
  final List<Float> played = Collections.synchronizedList(new ArrayList<>());
  final AtomicInteger opened = new AtomicInteger();
  final AtomicInteger released = new AtomicInteger();

  /** The microphone hears the clip up to here, and then waits. */
  volatile int limit;

  private volatile int position;
  private volatile int queued;
  volatile boolean broken;

  private final float[] clip;

  Room(float[] clip) {
    this.clip = clip;
    limit = clip.length;
  }

  boolean wasHeard() {
    return queued == limit;
  }

  AudioDevice open(int sampleRate) {
    opened.incrementAndGet();
    return new AudioDevice() {
      private volatile boolean stopped;

      @Override
      public int record(float[] pcm) throws IOException {
        queued = position; // A pump queues each block before it asks for the next.
        pass(pcm.length);
        if (broken) {
          throw new IOException("the microphone broke.");
        }
        int count = stopped ? 0 : Math.min(pcm.length, limit - position);
        System.arraycopy(clip, position, pcm, 0, count);
        position += count;
        return count;
      }

      @Override
      public void play(float[] pcm) {
        pass(pcm.length);
        for (float sample : pcm) {
          played.add(sample);
        }
      }

      @Override
      public void stop() {
        stopped = true;
      }

      @Override
      public void release() {
        Check.that(stopped, "released before it was stopped");
        released.incrementAndGet();
      }

      private void pass(int samples) {
        LockSupport.parkNanos(1_000_000_000L * samples / sampleRate);
      }
    };
  }

  /** Without the silence that fills gaps. */
  static List<Float> sounding(List<Float> pcm) {
    List<Float> kept = new ArrayList<>(pcm);
    kept.removeIf(sample -> sample == 0);
    return kept;
  }
}
