/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

package executorch.moshi.demo;

/** The end of what has been said, short enough to redraw on every word. */
final class Transcript {
  static final int LIMIT = 4000;

  private final StringBuilder text = new StringBuilder();

  void append(String piece) {
    // A word comes with the space before it.
    text.append(atLineStart() && piece.startsWith(" ") ? piece.substring(1) : piece);
    int extra = text.length() - LIMIT;
    if (extra > 0) {
      text.delete(0, Character.isLowSurrogate(text.charAt(extra)) ? extra + 1 : extra);
    }
  }

  void endLine() {
    if (!atLineStart()) {
      append("\n");
    }
  }

  @Override
  public String toString() {
    return text.toString();
  }

  private boolean atLineStart() {
    return text.length() == 0 || text.charAt(text.length() - 1) == '\n';
  }
}
