/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import executorch.moshi.ModelBundle;
import executorch.moshi.Moshi;
import executorch.moshi.MoshiException;
import executorch.moshi.Session;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.Objects;
import java.util.function.BooleanSupplier;

/** Runs one case: {@code Check Class.method BUNDLE SCRATCH}. */
public final class Check {
  interface Body {
    void run() throws Exception;
  }

  static File bundle;
  static File scratch;

  private Check() {}

  public static void main(String[] arguments) throws Exception {
    String[] name = arguments[0].split("\\.");
    bundle = new File(arguments[1]);
    scratch = new File(arguments[2]);
    try {
      Class.forName("executorch.moshi.demo." + name[0]).getMethod(name[1]).invoke(null);
    } catch (InvocationTargetException e) {
      e.getCause().printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    System.out.println("passed");
    if (name[0].equals("AppCases")) {
      System.exit(0); // A controller's thread lasts as long as the app.
    }
  }

  /** What Python can compare. The scratch folder is a TTS bundle here. */
  public static void printReport() throws IOException {
    ModelBundle model = new ModelBundle(bundle);
    System.out.printf(
        "%s %d %d %d%n", Moshi.version(), model.memoryBytes, model.mappedBytes, model.privateBytes);
    try (Session session = new Session(bundle)) {
      for (int start = 0; start < 10 * session.frameSize; start += session.frameSize) {
        int[] codes = session.encode(Arrays.copyOfRange(clip(), start, start + session.frameSize));
        Arrays.stream(codes).forEach(code -> System.out.print(code + " "));
        System.out.println(session.decode(codes)[1000]);
      }
    }
    Session.Options options = new Session.Options();
    options.codebooks = 2;
    try (Session speaker = new Session(scratch, options)) {
      speaker.setPace(2);
      fails(MoshiException.class, "pace", () -> speaker.setPace(5));
      System.out.println(speaker.outputCodebooks);
    }
  }

  static float[] clip() throws IOException {
    byte[] bytes = Files.readAllBytes(new File(bundle, "clip.f32").toPath());
    float[] pcm = new float[bytes.length / Float.BYTES];
    ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asFloatBuffer().get(pcm);
    return pcm;
  }

  static String clipText() throws IOException {
    return read(new File(bundle, "clip.txt")).trim();
  }

  static ModelBundle.Source from(File folder) {
    return name -> new FileInputStream(new File(folder, name));
  }

  /** A copy of the bundle, with {@code before} replaced in one of its files, and no checksums. */
  static File edited(String folder, String file, String before, String after) throws IOException {
    File copy = Files.createDirectory(new File(scratch, folder).toPath()).toFile();
    for (File source : bundle.listFiles()) {
      Files.copy(source.toPath(), new File(copy, source.getName()).toPath());
    }
    File manifest = new File(copy, "manifest.json");
    Files.write(manifest.toPath(), read(manifest).replace("\"checksum", "\"was").getBytes(UTF_8));
    String text = new String(Files.readAllBytes(new File(copy, file).toPath()), ISO_8859_1);
    contains(text, before);
    Files.write(new File(copy, file).toPath(), text.replace(before, after).getBytes(ISO_8859_1));
    return copy;
  }

  /** A copy of the bundle, whose tokenizer spells one word another way. */
  static File respelled(String folder, String before, String after) throws IOException {
    return edited(folder, "tokenizer.model", piece(before), piece(after));
  }

  /** The bytes of a word's entry in a SentencePiece model, up to its score of five bytes. */
  private static String piece(String word) {
    String text = new String(("\u2581" + word).getBytes(UTF_8), ISO_8859_1);
    return "\n" + (char) (2 + text.length() + 5) + "\n" + (char) text.length() + text;
  }

  static void that(boolean condition, Object context) {
    if (!condition) {
      throw new AssertionError(context);
    }
  }

  static void equal(Object expected, Object actual) {
    that(Objects.equals(expected, actual), "expected \"" + expected + "\", got \"" + actual + "\"");
  }

  static void contains(String text, String part) {
    that(text.contains(part), "no \"" + part + "\" in \"" + text + "\"");
  }

  static <T extends Exception> T fails(Class<T> type, String words, Body body) {
    try {
      body.run();
    } catch (Exception e) {
      that(type.isInstance(e), e);
      contains(String.valueOf(e.getMessage()), words);
      return type.cast(e);
    }
    throw new AssertionError("nothing was thrown for \"" + words + "\"");
  }

  /** The limit only turns a hang into a failure. */
  static void until(BooleanSupplier condition) throws InterruptedException {
    for (int tries = 0; !condition.getAsBoolean(); tries++) {
      that(tries < 20_000, "it never happened");
      Thread.sleep(5);
    }
  }

  private static String read(File file) throws IOException {
    return new String(Files.readAllBytes(file.toPath()), UTF_8);
  }
}
