/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <executorch/runtime/core/error.h>
#include <executorch/runtime/core/result.h>

namespace moshi {

using executorch::runtime::Error;
using executorch::runtime::Result;

/// ExecuTorch has no error of its own for this.
constexpr Error kCancelled = Error::EndOfMethod;

/// Returns `error`, and keeps the message for this thread's last_error().
ET_PRINTFLIKE(2, 3) Error fail(Error error, const char* format, ...);

/// For a bundle's file, by errno. `advice` is given only if the file is at
/// fault.
Error fail_to_read(const char* path, const char* advice);

const char* last_error();

/// While one lives, ExecuTorch's log from this thread is not printed. Its first
/// error is kept instead, to explain a failure in our own message.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;

  /// Call it before a step that may fail: what came earlier was harmless.
  static void forget();

  /// That error, or else the name of `error`.
  static const char* reason(Error error);

 private:
  const bool nested_;
};

} // namespace moshi

/// Passes a failure up. Unlike ExecuTorch's macros, it logs nothing.
#define MOSHI_TRY(expression)                      \
  do {                                             \
    const ::moshi::Error try_error = (expression); \
    if (try_error != ::moshi::Error::Ok) {         \
      return try_error;                            \
    }                                              \
  } while (false)
