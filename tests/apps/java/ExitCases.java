/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

import static executorch.moshi.demo.Check.*;

import executorch.moshi.Live;
import executorch.moshi.Session;
import java.util.concurrent.CountDownLatch;

/** The JVM ends while other threads are in the library. A crash or a hang fails the case. */
public final class ExitCases {
  private ExitCases() {}

  public static void returnsDuringAFrame() throws Exception {
    keepPulling();
  }

  public static void exitsDuringAFrame() throws Exception {
    keepPulling();
    System.out.println("passed");
    System.exit(0);
  }

  /** This runs no shutdown hook. */
  public static void haltsDuringAFrame() throws Exception {
    keepPulling();
    System.out.println("passed");
    Runtime.getRuntime().halt(0);
  }

  public static void returnsDuringALoad() throws Exception {
    keepDoing(() -> open().close());
  }

  public static void exitsDuringTheFirstLoad() throws Exception {
    Thread loader = daemon(() -> open().close());
    until(() -> isIn(loader, "open"));
    System.out.println("passed");
    System.exit(0);
  }

  public static void returnsDuringABenchmark() throws Exception {
    Thread timer = daemon(() -> open().benchmark(Integer.MAX_VALUE, progress -> true));
    until(() -> isIn(timer, "benchStep"));
  }

  public static void returnsWhileALiveRuns() throws Exception {
    Live live = open().startLive(60, 120_000);
    float[] pcm = new float[100 * 24000];
    equal(pcm.length, live.write(pcm, pcm.length));
    until(() -> live.stats().frames > 0);
  }

  public static void aShutdownHookCanUseASession() throws Exception {
    Session session = open();
    session.push(new float[session.frameSize], session.frameSize);
    Thread hook =
        new Thread(
            () -> {
              equal(Session.Status.OK, session.pull(new float[1]).status);
              session.close();
              System.out.println("passed");
            });
    Runtime.getRuntime().addShutdownHook(hook);
    System.exit(0);
  }

  /** With one thread, nothing would use the pool. */
  private static Session open() {
    Session.Options options = new Session.Options();
    options.threads = 2;
    return new Session(bundle, options);
  }

  private static void keepPulling() throws Exception {
    Session session = open();
    float[] pcm = new float[session.frameSize];
    keepDoing(
        () -> {
          session.push(pcm, pcm.length);
          session.pull(pcm);
        });
  }

  private static void keepDoing(Body body) throws Exception {
    CountDownLatch once = new CountDownLatch(1);
    Thread thread =
        daemon(
            () -> {
              body.run();
              once.countDown();
            });
    until(() -> once.getCount() == 0);
    that(thread.isAlive(), "the thread has ended");
  }

  private static Thread daemon(Body body) {
    Thread thread =
        new Thread(
            () -> {
              try {
                while (true) {
                  body.run();
                }
              } catch (Exception e) {
                e.printStackTrace();
              }
            });
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  private static boolean isIn(Thread thread, String method) {
    StackTraceElement[] stack = thread.getStackTrace();
    return stack.length > 0 && stack[0].isNativeMethod() && stack[0].getMethodName().equals(method);
  }
}
