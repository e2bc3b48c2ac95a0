/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.util.Objects;

/** What is known of an exported bundle without loading it. */
public final class ModelBundle {
  /** A bundle that need not be in a folder: assets, a document tree, an archive. */
  public interface Source {
    InputStream open(String name) throws IOException;
  }

  public final File folder;
  public final String model;
  public final String task;
  public final String backend;
  public final String attribution;

  /** What the {@code info} verb predicts. */
  public final long memoryBytes;

  public ModelBundle(File folder) {
    byte[][] texts = new byte[4][];
    this.folder = folder;
    this.memoryBytes = Native.describe(Native.utf8(folder), texts);
    this.model = Native.text(texts[0]);
    this.task = Native.text(texts[1]);
    this.backend = Native.text(texts[2]);
    this.attribution = Native.text(texts[3]);
  }

  /** Copies a bundle to {@code folder}, in place of the one there, which a failure leaves alone. */
  public static ModelBundle install(Source source, File folder) throws IOException {
    Native.importBundle(Native.utf8(folder), Objects.requireNonNull(source));
    return new ModelBundle(folder);
  }

  /**
   * Installs what apps/prepare.py wrote, and translates its clip. Returns a line that says so, or
   * throws if the result is wrong.
   */
  public static String selfTest(Source source, File folder) throws IOException {
    install(source, folder);
    for (String name : new String[] {"clip.f32", "clip.txt"}) {
      Native.copy(source, Native.utf8(name), Native.utf8(new File(folder, name)));
    }
    return Native.text(Native.selfTest(Native.utf8(folder)));
  }

  /** Empty if the bundle should fit. */
  public String memoryWarning(long availableBytes) {
    return Native.text(Native.memoryWarning(memoryBytes, availableBytes));
  }
}
