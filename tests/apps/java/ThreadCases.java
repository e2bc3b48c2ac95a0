/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

import static executorch.moshi.demo.Check.*;
import static executorch.moshi.demo.LibraryCases.*;

import executorch.moshi.Live;
import executorch.moshi.Model;
import executorch.moshi.MoshiException;
import executorch.moshi.MoshiException.Kind;
import executorch.moshi.Session;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/** Shared models, cancelling, and calls that meet on different threads. */
public final class ThreadCases {
  private ThreadCases() {}

  public static void streamsTogetherGiveWhatTheyGiveAlone() throws Exception {
    List<Object> alone = new ArrayList<>();
    for (int seed = 0; seed < 3; seed++) {
      try (Session session = new Session(bundle, seeded(seed))) {
        alone.add(result(session));
      }
    }
    equal(3, new HashSet<>(alone).size());
    try (Model model = new Model(bundle)) {
      CyclicBarrier together = new CyclicBarrier(alone.size());
      List<Future<Object>> runs = new ArrayList<>();
      for (int seed = 0; seed < alone.size(); seed++) {
        Session.Options options = seeded(seed);
        runs.add(
            start(
                () -> {
                  try (Session session = model.session(options)) {
                    together.await();
                    return result(session);
                  }
                }));
      }
      for (int seed = 0; seed < alone.size(); seed++) {
        that(alone.get(seed).equals(join(runs.get(seed))), seed);
      }
      try (Session session = model.session(seeded(0))) {
        session.reset(2);
        that(alone.get(2).equals(result(session)), "reset(seed)");
        session.reset();
        that(alone.get(2).equals(result(session)), "a later reset lost the seed");
      }
    }
  }

  public static void aModelRefusesBadArguments() {
    refuses(Kind.BUNDLE, "manifest.json", () -> new Model(scratch));
    refuses(Kind.ARGUMENT, "threads", () -> new Model(bundle, -1));
    try (Model model = new Model(bundle, 1)) {
      Session.Options options = new Session.Options();
      options.threads = 2;
      refuses(Kind.ARGUMENT, "opened with 1", () -> model.session(options));
      fails(NullPointerException.class, "", () -> model.session(null));
    }
  }

  public static void closesInAnyOrder() throws Exception {
    for (String order : new String[] {"msl", "mls", "sml", "slm", "lms", "lsm"}) {
      Model model = new Model(bundle);
      Session session = model.session();
      Session.Options options = new Session.Options();
      options.temperature = 0;
      try (Session other = model.session(options)) {
        Live live = session.startLive(60, 120_000);
        live.write(clip(), clip().length);
        until(() -> live.stats().frames > 0);
        AutoCloseable[] all = {model, session, live};
        for (char which : (order + order).toCharArray()) {
          all["msl".indexOf(which)].close();
        }
        session.cancel();
        fails(IllegalStateException.class, "model is closed", model::session);
        fails(IllegalStateException.class, "closed", () -> session.reset(1));
        fails(IllegalStateException.class, "closed", live::finish);
        equal(clipText(), translate(other, new ArrayList<>()));
      }
    }
  }

  public static void cancelsFromAnotherThread() throws Exception {
    try (Session session = greedy(bundle)) {
      // A frame in progress holds this monitor.
      synchronized (session) {
        join(start(() -> done(session::cancel)));
      }
      cancelled(session::finish);
      session.reset();

      CountDownLatch running = new CountDownLatch(1);
      Body pulling = forever(running, () -> frame(session));
      Future<?> puller = start(() -> done(() -> cancelled(pulling)));
      until(() -> running.getCount() == 0);
      session.cancel();
      join(puller);
      session.reset();

      try (Live live = session.startLive()) {
        session.cancel();
        live.write(clip(), session.frameSize);
        cancelled(() -> until(() -> live.poll() != null));
      }
      session.reset();
      equal(clipText(), translate(session, new ArrayList<>()));
    }
  }

  public static void closesUnderThreadsThatUseIt() throws Exception {
    Model model = new Model(bundle);
    float[] pcm = new float[1920];
    for (int round = 0; round < 5; round++) {
      Session pulled = model.session();
      closeUnder(pulled, () -> frame(pulled), () -> frame(pulled), pulled::reset);

      Session cancelled = model.session();
      closeUnder(
          cancelled,
          () -> {
            cancelled.cancel();
            cancelled.reset();
            cancelled.cancel();
          },
          cancelled::reset);

      Session lent = model.session();
      Live live = lent.startLive();
      Body write = () -> live.write(pcm, pcm.length);
      Body read = () -> live.read(new float[480], 480);
      closeUnder(lent, write, write, read, read, live::poll, live::poll, live::stats);

      Session timed = model.session();
      closeUnder(timed, () -> timed.benchmark(Integer.MAX_VALUE, progress -> true));
    }
    closeUnder(model, () -> model.session().close(), () -> model.session().close());
  }

  public static void oneOfManyLivesGetsTheSession() throws Exception {
    try (Session session = greedy(bundle)) {
      CyclicBarrier together = new CyclicBarrier(4);
      AtomicInteger refused = new AtomicInteger();
      List<Future<?>> runs = new ArrayList<>();
      for (int i = 0; i < 4; i++) {
        runs.add(
            start(
                () -> {
                  together.await();
                  try {
                    return session.startLive();
                  } catch (IllegalStateException e) {
                    contains(e.getMessage(), "Live");
                    return refused.incrementAndGet();
                  }
                }));
      }
      for (Future<?> run : runs) {
        join(run);
      }
      equal(3, refused.get());
    }
  }

  public static void refusesBadRanges() {
    try (Session session = greedy(bundle)) {
      float[] pcm = new float[4];
      int[] counts = {Integer.MIN_VALUE, -1, 5, Integer.MAX_VALUE};
      Class<IndexOutOfBoundsException> range = IndexOutOfBoundsException.class;
      fails(range, "room", () -> session.pull(new float[0]));
      fails(NullPointerException.class, "", () -> session.push(null, 0));
      for (int count : counts) {
        fails(range, count + " samples", () -> session.push(pcm, count));
      }
      Live live = session.startLive();
      for (int count : counts) {
        fails(range, count + " samples", () -> live.write(pcm, count));
        fails(range, count + " samples", () -> live.read(pcm, count));
      }
      fails(NullPointerException.class, "", () -> live.write(null, 0));
      fails(NullPointerException.class, "", () -> live.read(null, 0));
      equal(0, live.write(new float[0], 0) + live.read(new float[0], 0));
    }
  }

  /** Two threads close it, while a thread repeats each call until it hears of that. */
  private static void closeUnder(AutoCloseable target, Body... calls) throws Exception {
    List<Future<?>> users = new ArrayList<>();
    for (Body call : calls) {
      CountDownLatch running = new CountDownLatch(1);
      users.add(start(() -> fails(IllegalStateException.class, "closed", forever(running, call))));
      until(() -> running.getCount() == 0);
    }
    users.add(start(() -> done(target::close)));
    target.close();
    for (Future<?> user : users) {
      join(user);
    }
  }

  private static Body forever(CountDownLatch running, Body call) {
    return () -> {
      while (true) {
        running.countDown();
        call.run();
        Thread.yield();
      }
    };
  }

  private static void frame(Session session) {
    float[] pcm = new float[session.frameSize];
    session.push(pcm, pcm.length);
    session.pull(pcm);
  }

  private static Session.Options seeded(long seed) {
    Session.Options options = new Session.Options();
    options.temperature = 2;
    options.seed = seed;
    return options;
  }

  private static Object result(Session session) throws Exception {
    List<Float> audio = new ArrayList<>();
    return Arrays.<Object>asList(translate(session, audio), audio);
  }

  private static Object done(Body body) throws Exception {
    body.run();
    return null;
  }

  private static <T> Future<T> start(Callable<T> body) {
    FutureTask<T> task = new FutureTask<>(body);
    new Thread(task).start();
    return task;
  }

  /** The limit only turns a hang into a failure. */
  private static <T> T join(Future<T> task) throws Exception {
    return task.get(5, TimeUnit.MINUTES);
  }

  private static void cancelled(Body body) {
    equal(true, fails(MoshiException.class, "cancelled", body).isCancelled());
  }
}
