/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "common/error.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include <executorch/runtime/platform/platform.h>
#include <executorch/runtime/platform/runtime.h>

namespace moshi {
namespace {

thread_local char message[1024];
thread_local char captured[256];
thread_local bool capturing = false;
pal_emit_log_message_method host_log = nullptr;

void log_or_capture(
    et_timestamp_t time,
    et_pal_log_level_t level,
    const char* file,
    const char* function,
    size_t line,
    const char* text,
    size_t length) {
  if (!capturing || level == et_pal_log_level_t::kFatal) {
    host_log(time, level, file, function, line, text, length);
  } else if (level == et_pal_log_level_t::kError && captured[0] == '\0') {
    std::snprintf(captured, sizeof(captured), "%s", text);
  }
}

bool install_log() {
  namespace runtime = executorch::runtime;
  runtime::runtime_init();
  host_log = runtime::get_pal_impl()->emit_log_message;
  return runtime::register_pal(
      runtime::PalImpl::create(log_or_capture, __FILE__));
}

} // namespace

Error fail(Error error, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  return error;
}

Error fail_to_read(const char* path, const char* advice) {
  const int number = errno;
  Error error = Error::InvalidProgram;
  if (number == EMFILE || number == ENFILE) {
    error = Error::Internal;
    advice = "close some, or raise the limit with `ulimit -n`";
  } else if (number == ENOMEM) {
    error = Error::MemoryAllocationFailed;
    advice = "`info` gives the memory needed";
  } else if (number == EACCES) {
    advice = "check its permissions, and its folder's";
  }
  return fail(
      error, "cannot read %s: %s; %s", path, std::strerror(number), advice);
}

const char* last_error() {
  return message;
}

LogCapture::LogCapture() : nested_(capturing) {
  capturing = true;
  [[maybe_unused]] static const bool installed = install_log();
  captured[0] = '\0';
}

LogCapture::~LogCapture() {
  capturing = nested_;
}

void LogCapture::forget() {
  captured[0] = '\0';
}

const char* LogCapture::reason(Error error) {
  return captured[0] != '\0' ? captured : executorch::runtime::to_string(error);
}

} // namespace moshi
