/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Stands in for Core ML's delegate, and computes nothing. With NO_STATE set it
// acts as one built without state does: it loads a program, and cannot run it.

#include <unistd.h>

#include <cstdlib>

#include <executorch/runtime/backend/interface.h>

using namespace executorch::runtime;

namespace {

struct StandIn final : BackendInterface {
  bool is_available() const override {
    return true;
  }

  Result<DelegateHandle*> init(
      BackendInitContext&,
      FreeableBuffer*,
      ArrayRef<CompileSpec>) const override {
    return const_cast<StandIn*>(this);
  }

  Error execute(BackendExecutionContext&, DelegateHandle*, Span<EValue*>)
      const override {
    return std::getenv("NO_STATE") ? Error::DelegateInvalidHandle : Error::Ok;
  }

  /// A real driver would wait for threads that a forked child lacks.
  void destroy(DelegateHandle*) const override {
    if (getpid() != process) {
      std::abort();
    }
  }

  const pid_t process = getpid();
} stand_in;

[[maybe_unused]] const Error registered =
    register_backend({"CoreMLBackend", &stand_in});

} // namespace
