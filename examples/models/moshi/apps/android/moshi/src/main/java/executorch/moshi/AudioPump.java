/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Moves audio between a device and a {@link Live}, with a thread for each direction that the task
 * has. Closing it releases the device and leaves the stream open, so another pump can go on.
 */
public final class AudioPump implements AutoCloseable {
  private static final int BLOCKS_A_SECOND = 50;

  private interface Step {
    void run(float[] block) throws IOException;
  }

  private final AudioDevice device;
  private final List<Thread> threads = new ArrayList<>();
  private volatile boolean open = true;
  private volatile Exception failure;

  public AudioPump(Live live, AudioDevice device) {
    this.device = device;
    int size = live.session.sampleRate / BLOCKS_A_SECOND;
    if (live.session.task != Session.Task.SYNTHESIS) {
      start("moshi-record", size, block -> live.write(block, device.record(block)));
    }
    if (live.session.givesAudio) {
      start(
          "moshi-play",
          size,
          block -> {
            live.read(block, block.length);
            device.play(block);
          });
    }
  }

  /** Why a direction has stopped by itself, or null. */
  public Exception failure() {
    return failure;
  }

  @Override
  public synchronized void close() {
    if (!open) {
      return;
    }
    open = false;
    device.stop();
    boolean interrupted = false;
    for (Thread thread : threads) {
      while (thread.isAlive()) {
        try {
          thread.join();
        } catch (InterruptedException e) {
          interrupted = true;
        }
      }
    }
    device.release();
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private void start(String name, int size, Step step) {
    Thread thread = new Thread(() -> repeat(step, new float[size]), name);
    threads.add(thread);
    thread.start();
  }

  private void repeat(Step step, float[] block) {
    try {
      device.prepareThread();
      while (open) {
        step.run(block);
      }
    } catch (IOException | RuntimeException e) {
      if (open) {
        failure = e;
      }
    }
  }
}
