/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

import java.io.ByteArrayOutputStream;
import java.io.File;
import java.util.Locale;
import java.util.function.DoublePredicate;

/**
 * One stream through a model. Audio is mono float at {@link #sampleRate}.
 *
 * <p>Any thread may call it, and all calls but {@link #cancel} wait for each other. Opening and
 * {@link #pull} take long, so keep them off the main thread. The runner's failures are {@link
 * MoshiException}s.
 */
public final class Session implements AutoCloseable {
  public enum Task {
    TRANSLATION,
    DIALOGUE,
    TRANSCRIPTION,
    SYNTHESIS,
    CODEC
  }

  /** A negative value takes the bundle's own. */
  public static final class Options {
    /** For text and audio; 0 is greedy. */
    public float temperature = -1;

    /** For text and audio; 0 keeps every token. */
    public int topK = -1;

    public long seed = 0;

    /** The most that a translation may go on after its input ends. */
    public float maxTailSeconds = 20;

    /** 0 takes the fast cores. */
    public int threads = 0;

    /** The strength of guidance; 1 is none. */
    public float cfgCoef = -1;

    /** For synthesis and the codec: fewer codebooks. 0 takes all. */
    public int codebooks = 0;
  }

  /** In the order of moshi_status. */
  public enum Status {
    OK,
    NEED_INPUT,
    END
  }

  /** What one {@link #pull} gave. */
  public static final class Output {
    public final Status status;
    public final int samples;
    public final double frameMs;
    public final String text;

    private Output(byte[] text, double[] numbers) {
      this.status = Status.values()[(int) numbers[0]];
      this.samples = (int) numbers[1];
      this.frameMs = numbers[2];
      this.text = Native.text(text);
    }
  }

  public final Task task;
  public final int sampleRate;
  public final int frameSize;
  public final boolean givesAudio;
  public final boolean needsVoiceFiles;
  public final boolean takesPrompt;

  /** What the user should be told, such as that the bundle is newer than the runner. Often "". */
  public final String warning;

  /** The codes that {@link #encode} gives for a frame. */
  public final int inputCodebooks;

  /** The codes that {@link #decode} takes for a frame. */
  public final int outputCodebooks;

  // Either this lock or `this` keeps the handle open. Closing takes both.
  private final Object cancelling = new Object();
  private long handle;
  private volatile boolean closing;
  private volatile Live borrower;

  public Session(File bundle) {
    this(bundle, new Options());
  }

  /** Loads the bundle for this session alone. A {@link Model} loads it once for many. */
  public Session(File bundle, Options options) {
    this(0, Native.utf8(bundle), options);
  }

  Session(long model, byte[] bundle, Options options) {
    handle =
        Native.open(
            model,
            bundle,
            options.temperature,
            options.topK,
            options.seed,
            options.maxTailSeconds,
            options.threads,
            options.cfgCoef,
            options.codebooks);
    double[] numbers = new double[6];
    task = Task.valueOf(Native.text(Native.info(handle, numbers)).toUpperCase(Locale.ROOT));
    sampleRate = (int) numbers[0];
    frameSize = (int) numbers[1];
    outputCodebooks = (int) numbers[2];
    givesAudio = outputCodebooks > 0;
    needsVoiceFiles = numbers[3] != 0;
    takesPrompt = numbers[4] != 0;
    inputCodebooks = (int) numbers[5];
    warning = Native.text(Native.warning(handle));
  }

  public synchronized void push(float[] pcm, int count) {
    Native.push(handle(), pcm, Native.within(pcm, count));
  }

  /** For synthesis. A word ends at white space. */
  public synchronized void pushText(String text) {
    Native.pushText(handle(), Native.utf8(text));
  }

  /** Gives the text that follows to the other of two speakers. */
  public synchronized void nextSpeaker() {
    Native.nextSpeaker(handle());
  }

  /** Ends the input. */
  public synchronized void finish() {
    Native.finish(handle());
  }

  /** Runs at most one frame. Audio that does not fit {@code pcm} comes with the next calls. */
  public synchronized Output pull(float[] pcm) {
    if (pcm.length == 0) {
      throw new IndexOutOfBoundsException("pull needs room for a sample");
    }
    double[] numbers = new double[3];
    return new Output(Native.pull(handle(), pcm, numbers), numbers);
  }

  /**
   * The encoder alone, on {@link #frameSize} samples. Like {@link #decode}, it advances the stream's
   * state, so give it the frames in order, and reset between recordings.
   */
  public synchronized int[] encode(float[] frame) {
    requireLength("samples", frame.length, frameSize);
    int[] codes = new int[inputCodebooks];
    Native.encode(handle(), frame, codes);
    return codes;
  }

  /** The decoder alone, on one frame's {@link #outputCodebooks} codes. */
  public synchronized float[] decode(int[] codes) {
    if (givesAudio) { // Otherwise the runner says that there is no decoder.
      requireLength("codes", codes.length, outputCodebooks);
    }
    float[] frame = new float[frameSize];
    Native.decode(handle(), codes.clone(), frame);
    return frame;
  }

  /** For synthesis: from -4 to 4. 0 is the model's own pace, and more is faster. */
  public synchronized void setPace(float pace) {
    Native.setPace(handle(), pace);
  }

  /** Starts a new stream, with the same seed, voice and prompt. */
  public synchronized void reset() {
    Native.reset(handle());
  }

  /** The same with another seed, which later resets keep. */
  public synchronized void reset(long seed) {
    Native.resetSeed(handle(), seed);
  }

  /**
   * Ends the stream, without waiting for the frame in progress. Until a new stream starts, what
   * feeds or runs it throws an exception that {@code isCancelled}; a {@link Live} throws that from
   * {@link Live#poll} once it next does either. On a closed session this does nothing.
   */
  public void cancel() {
    synchronized (cancelling) {
      Native.cancel(handle);
    }
  }

  /** One .safetensors embedding for each speaker. This starts a new stream. */
  public synchronized void setVoiceFiles(File... files) {
    ByteArrayOutputStream paths = new ByteArrayOutputStream();
    for (File file : files) {
      byte[] path = Native.utf8(file);
      paths.write(path, 0, path.length);
    }
    Native.setVoiceFiles(handle(), paths.toByteArray(), files.length);
  }

  /** A recording to imitate, or an empty array for none. This starts a new stream. */
  public synchronized void setVoiceAudio(float[] pcm) {
    Native.setVoiceAudio(handle(), pcm.clone(), pcm.length);
  }

  /** PersonaPlex's role. This starts a new stream. */
  public synchronized void setPrompt(String text) {
    Native.setPrompt(handle(), Native.utf8(text));
  }

  /** With 60 ms of jitter buffer, and at most a second of lag. */
  public Live startLive() {
    return startLive(60, 1000);
  }

  /** Runs the stream in real time, from where it is. The session is lent until that is closed. */
  public synchronized Live startLive(int jitterMs, int maxLagMs) {
    Live live = new Live(this, Native.liveStart(handle(), jitterMs, maxLagMs));
    borrower = live;
    return live;
  }

  /**
   * Fills the attention window, times {@code frames} more, and returns a plain-text report. After
   * each frame {@code goesOn} gets the progress, from 0 to 1, and may end it early. Reset the
   * session before streaming again.
   */
  public synchronized String benchmark(int frames, DoublePredicate goesOn) {
    long bench = Native.benchOpen(handle(), frames);
    byte[] report;
    try {
      double progress;
      do {
        handle(); // throws once the session is closed
        progress = Native.benchStep(bench);
      } while (goesOn.test(progress) && progress < 1);
    } finally {
      report = Native.benchClose(bench);
    }
    return Native.text(report);
  }

  /** Waits for the frame in progress. Also closes an open {@link Live}. */
  @Override
  public void close() {
    // First, because monitors are not fair: a thread that pulls in a loop could keep its turn.
    closing = true;
    synchronized (this) {
      Live lent = borrower;
      if (lent != null) {
        lent.close();
      }
      long open;
      synchronized (cancelling) {
        open = handle;
        handle = 0;
      }
      Native.close(open);
    }
  }

  /** Takes no lock, because a borrower calls it while holding its own. */
  void takeBack() {
    borrower = null;
  }

  private static void requireLength(String unit, int length, int expected) {
    if (length != expected) {
      throw new MoshiException(
          MoshiException.Kind.ARGUMENT, "a frame is " + expected + " " + unit + ", not " + length);
    }
  }

  private long handle() {
    if (closing) {
      throw new IllegalStateException("the session is closed");
    }
    if (borrower != null) {
      throw new IllegalStateException("close the session's Live first");
    }
    return handle;
  }
}
