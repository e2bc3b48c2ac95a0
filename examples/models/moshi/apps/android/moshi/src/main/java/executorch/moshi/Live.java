/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

/**
 * A session that runs in real time on a thread of its own. moshi_live.h has the policy for a slow
 * device.
 *
 * <p>Any thread may call it. {@link #write} and {@link #read} allocate nothing, and wait neither
 * for the model nor for each other.
 */
public final class Live implements AutoCloseable {
  /** In the order of moshi_live_event_type. */
  public enum Type {
    /** {@code text} is to be appended to the transcript. */
    TEXT,
    /** {@code text} is a whole word, from {@code start} to {@code end}. */
    WORD,
    END_OF_TURN,
    /** The input was finished, and all audio has been read. */
    END
  }

  public static final class Event {
    public final Type type;
    public final String text;

    /** In seconds. */
    public final double start;

    public final double end;

    private Event(byte[] text, double[] numbers) {
      this.type = Type.values()[(int) numbers[0] - 1];
      this.text = Native.text(text);
      this.start = numbers[1];
      this.end = numbers[2];
    }
  }

  public static final class Stats {
    public final long frames;
    public final double lastFrameMs;
    public final double meanFrameMs;
    public final double worstFrameMs;
    public final double lagMs;
    public final long underruns;
    public final long droppedInputFrames;
    public final long droppedOutputFrames;

    /** The above, for a label. */
    public final String summary;

    private Stats(byte[] summary, double[] numbers) {
      this.frames = (long) numbers[0];
      this.lastFrameMs = numbers[1];
      this.meanFrameMs = numbers[2];
      this.worstFrameMs = numbers[3];
      this.lagMs = numbers[4];
      this.underruns = (long) numbers[5];
      this.droppedInputFrames = (long) numbers[6];
      this.droppedOutputFrames = (long) numbers[7];
      this.summary = Native.text(summary);
    }
  }

  final Session session;

  // Any one of these two locks and `this` keeps the handle open. Closing takes all three.
  private final Object writing = new Object();
  private final Object reading = new Object();
  private long handle;

  Live(Session session, long handle) {
    this.session = session;
    this.handle = handle;
  }

  /** Queues input, and returns how many samples it took. */
  public int write(float[] pcm, int count) {
    synchronized (writing) {
      return Native.liveWrite(handle(), pcm, Native.within(pcm, count));
    }
  }

  /** Fills {@code count} samples, and returns how many are the model's. The rest are silence. */
  public int read(float[] pcm, int count) {
    synchronized (reading) {
      return Native.liveRead(handle(), pcm, Native.within(pcm, count));
    }
  }

  /** For synthesis. The last few words are spoken only after {@link #finish}. */
  public synchronized void pushText(String text) {
    Native.livePushText(handle(), Native.utf8(text));
  }

  public synchronized void nextSpeaker() {
    Native.liveNextSpeaker(handle());
  }

  /** Ends the input. Keep reading and polling until {@link Type#END}. */
  public synchronized void finish() {
    Native.liveFinish(handle());
  }

  /** The next event, or null if none is waiting. If the model has failed, this throws why, once. */
  public synchronized Event poll() {
    double[] numbers = new double[3];
    byte[] text = Native.livePoll(handle(), numbers);
    return text == null ? null : new Event(text, numbers);
  }

  /** As {@link #poll}, but it waits for an event. None comes after {@link Type#END}. */
  public Event take() throws InterruptedException {
    Event event;
    while ((event = poll()) == null) {
      Thread.sleep(10);
    }
    return event;
  }

  public synchronized Stats stats() {
    double budgetMs = 1000.0 * session.frameSize / session.sampleRate;
    double[] numbers = new double[8];
    return new Stats(Native.liveStats(handle(), budgetMs, numbers), numbers);
  }

  /** Waits for the frame in progress, and gives the session back. */
  @Override
  public synchronized void close() {
    long open;
    synchronized (writing) {
      synchronized (reading) {
        open = handle;
        handle = 0;
      }
    }
    if (open != 0) {
      Native.liveClose(open);
      session.takeBack();
    }
  }

  private long handle() {
    if (handle == 0) {
      throw new IllegalStateException("the live session is closed");
    }
    return handle;
  }
}
