/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

import executorch.moshi.AudioPump;
import executorch.moshi.Live;
import executorch.moshi.ModelBundle;
import executorch.moshi.Session;
import executorch.moshi.demo.Screen.Phase;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.StandardCopyOption;
import java.util.concurrent.Callable;
import java.util.concurrent.CancellationException;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/**
 * All that the app does, with nothing of Android in it. Commands return at once and run in order on
 * one thread, which owns every field. A command that does not suit the phase is ignored.
 */
final class Controller {
  interface Platform {
    File storage();

    /** What apps/prepare.py wrote. */
    ModelBundle.Source selfTest();

    long availableMemory();

    String deviceName();

    AudioPump openAudio(Live live) throws IOException;
  }

  private interface Action {
    void run() throws Exception;
  }

  private static final int BENCHMARK_FRAMES = 250;
  private static final int TICK_MS = 50;

  private final ScheduledExecutorService thread = Executors.newSingleThreadScheduledExecutor();
  private final Platform platform;
  private final Screen screen = new Screen();
  private volatile Consumer<Screen> listener = ignored -> {};

  // A download or a benchmark holds the thread, so it is not stopped by a command.
  private volatile boolean stopsDownload;
  private volatile boolean stopsBenchmark;

  private ModelBundle bundle;
  private Session session;
  private Live live;
  private AudioPump pump;
  private boolean finished;

  /** Runs the self-test, and then takes the imported bundle if there is one. */
  Controller(Platform platform) {
    this.platform = platform;
    post(
        () -> {
          busy("Running the self-test…");
          File folder = new File(platform.storage(), "self-test");
          String result = ModelBundle.selfTest(platform.selfTest(), folder);
          select(new ModelBundle(folder));
          ready(result);
        });
    post(
        () -> {
          if (imported().exists()) {
            select(new ModelBundle(imported()));
          }
        });
  }

  /** The listener is called on the controller's thread: soon, and after each change. */
  void listen(Consumer<Screen> next) {
    listener = next;
    post(() -> {});
  }

  void importBundle(ModelBundle.Source source) {
    post(
        () -> {
          if (screen.phase == Phase.READY) {
            busy("Copying the bundle…");
            select(ModelBundle.install(source, imported()));
            ready("Imported.");
          }
        });
  }

  /** The app's only use of the network. */
  void download(String url) {
    stopsDownload = false;
    post(
        () -> {
          if (screen.phase != Phase.READY) {
            return;
          }
          screen.phase = Phase.DOWNLOADING;
          screen.message = "";
          try {
            select(ModelBundle.download(url, imported(), this::showDownload));
            ready("Downloaded.");
          } catch (CancellationException e) {
            ready("Stopped. Download it again to go on from here.");
          }
        });
  }

  /** Keeps the voice with the bundle, if the model accepts it. */
  void importVoice(Callable<InputStream> source) {
    post(
        () -> {
          if (!screen.canLoad()) {
            return;
          }
          load();
          File staged = new File(bundle.folder, "voice.importing");
          try (InputStream in = source.call()) {
            Files.copy(in, staged.toPath(), StandardCopyOption.REPLACE_EXISTING);
            session.setVoiceFiles(staged);
            Files.move(staged.toPath(), voice().toPath(), StandardCopyOption.ATOMIC_MOVE);
          } finally {
            Files.deleteIfExists(staged.toPath());
          }
          ready("The voice is set.");
        });
  }

  /** Starts or resumes. {@code text} is what to speak, or a dialogue's role. */
  void start(String text) {
    post(
        () -> {
          if (screen.canLoad()) {
            if (screen.speaksText && text.trim().isEmpty()) {
              ready("Type something to speak.");
              return;
            }
            openStream(text);
          }
          if (screen.phase == Phase.PAUSED) {
            openAudio();
          }
        });
  }

  /** Ends the input, so that a translation can finish its sentence. A second call cuts it off. */
  void stop() {
    stopsDownload = stopsBenchmark = true;
    post(
        () -> {
          if (screen.phase == Phase.RUNNING && !finished) {
            finishInput();
            screen.message = "Finishing…";
          } else if (screen.canStop()) {
            ready("Stopped.");
          }
        });
  }

  /** Lets go of the microphone until the next {@link #start}. It ends a benchmark. */
  void interrupt(String reason) {
    stopsBenchmark = true;
    post(
        () -> {
          if (screen.phase == Phase.RUNNING) {
            pause(reason);
          }
        });
  }

  /** Moves to the device that the platform now prefers, and keeps the stream. */
  void routeChanged() {
    post(
        () -> {
          if (screen.phase == Phase.RUNNING) {
            pause("the audio route changed.");
            openAudio();
          }
        });
  }

  void benchmark() {
    stopsBenchmark = false;
    post(
        () -> {
          if (screen.canLoad()) {
            loadWithVoice();
            screen.phase = Phase.BENCHMARK;
            String report = session.benchmark(BENCHMARK_FRAMES, this::showBenchmark);
            screen.report = screen.model + "\n" + platform.deviceName() + "\n" + report;
            ready(stopsBenchmark ? "The benchmark was stopped." : "The benchmark is done.");
          }
        });
  }

  private void showDownload(long done, long total) {
    // At the end the new bundle is in place, and it is too late.
    if (stopsDownload && (done < total || total == 0)) {
      throw new CancellationException();
    }
    String message =
        total == 0
            ? "Connecting…"
            : "Downloading: " + 100 * done / total + "% of " + (total + 999_999) / 1_000_000 + " MB";
    if (!message.equals(screen.message)) {
      screen.message = message;
      publish();
    }
  }

  private boolean showBenchmark(double progress) {
    screen.message = "Benchmark: " + (int) (100 * progress) + "%";
    publish();
    return !stopsBenchmark;
  }

  private File imported() {
    return new File(platform.storage(), "model");
  }

  private File voice() {
    return new File(bundle.folder, "voice.safetensors");
  }

  /** Does not load it, so that the warning comes before the system can end the app. */
  private void select(ModelBundle next) {
    if (session != null) {
      session.close();
      session = null;
    }
    bundle = next;
    screen.model = next.model + " (" + next.task + ", " + next.backend + ")";
    screen.attribution = next.attribution;
    screen.warning = next.memoryWarning(platform.availableMemory());
    screen.speaksText = next.task.equals("synthesis");
    screen.takesText = screen.speaksText || next.task.equals("dialogue");
    screen.timing = "";
  }

  private void load() {
    if (session == null) {
      screen.warning = bundle.memoryWarning(platform.availableMemory());
      busy("Loading the model…");
      session = new Session(bundle.folder);
      screen.warning = (screen.warning + "\n" + session.warning).trim();
      screen.takesText = screen.speaksText || session.takesPrompt;
    }
  }

  private void loadWithVoice() throws IOException {
    load();
    if (session.needsVoiceFiles) {
      if (!voice().exists()) {
        throw new IOException("this model needs a voice; choose a .safetensors file with Voice");
      }
      session.setVoiceFiles(voice());
    }
  }

  private void openStream(String text) throws IOException {
    loadWithVoice();
    busy("Starting…");
    if (session.takesPrompt) {
      session.setPrompt(text);
    } else {
      session.reset();
    }
    live = session.startLive();
    finished = false;
    if (screen.speaksText) {
      live.pushText(text);
      finishInput();
    }
    screen.endLine();
    screen.phase = Phase.PAUSED;
    tickLater(live);
  }

  private void finishInput() {
    live.finish();
    finished = true;
  }

  private void openAudio() {
    try {
      pump = platform.openAudio(live);
      screen.phase = Phase.RUNNING;
      screen.message = screen.speaksText ? "Speaking…" : finished ? "Finishing…" : "Listening…";
    } catch (IOException e) {
      pause(describe(e));
    }
  }

  private void pause(String reason) {
    closeAudio();
    screen.phase = Phase.PAUSED;
    screen.message = "Paused: " + reason;
  }

  private void closeAudio() {
    if (pump != null) {
      pump.close();
    }
    pump = null;
  }

  private void tickLater(Live stream) {
    thread.schedule(() -> perform(() -> tick(stream)), TICK_MS, TimeUnit.MILLISECONDS);
  }

  private void tick(Live stream) {
    if (stream != live) {
      return;
    }
    screen.timing = live.stats().summary;
    for (Live.Event event = live.poll(); event != null; event = live.poll()) {
      if (event.type == Live.Type.TEXT) {
        screen.append(event.text);
      } else if (event.type == Live.Type.END_OF_TURN) {
        screen.endLine();
      } else if (event.type == Live.Type.END) {
        ready("Done.");
        return;
      }
    }
    if (pump != null && pump.failure() != null) {
      pause(describe(pump.failure()));
    }
    tickLater(stream);
  }

  private void busy(String message) {
    screen.phase = Phase.BUSY;
    screen.message = message;
    publish();
  }

  /** Ends whatever is running. */
  private void ready(String message) {
    closeAudio();
    if (live != null) {
      live.close();
      live = null;
    }
    screen.phase = Phase.READY;
    screen.message = message;
  }

  private void post(Action action) {
    thread.execute(() -> perform(action));
  }

  private void perform(Action action) {
    try {
      action.run();
    } catch (Exception | LinkageError | OutOfMemoryError e) {
      ready("Error: " + describe(e));
    }
    publish();
  }

  private void publish() {
    listener.accept(screen.copy());
  }

  private static String describe(Throwable error) {
    return error.getMessage() != null ? error.getMessage() : error.toString();
  }
}
