/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/programs.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <utility>

#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

#include "kernels/ring_attention.h"

namespace moshi {
namespace {

/// Not on ExecuTorch's pool: a program loaded there would run on one thread.
Error prepare_all(const std::vector<Program*>& programs, int threads) {
  std::atomic<size_t> next{0};
  const auto work = [&] {
    const LogCapture capture;
    Error error = Error::Ok;
    for (size_t i; error == Error::Ok && (i = next++) < programs.size();) {
      error = programs[i]->prepare();
    }
    return std::make_pair(error, std::string(last_error()));
  };
  std::vector<std::future<std::pair<Error, std::string>>> workers;
  // Each holds a layer's weights twice while it packs them.
  constexpr int kMostWorkers = 4;
  for (int i = 0; i < std::min(threads, kMostWorkers); ++i) {
    workers.push_back(std::async(std::launch::async, work));
  }
  for (auto& worker : workers) {
    if (const auto [error, message] = worker.get(); error != Error::Ok) {
      return fail(error, "%s", message.c_str());
    }
  }
  return Error::Ok;
}

} // namespace

Error Stage::run() const {
  for (Program* program : programs_) {
    MOSHI_TRY(program->run());
  }
  return Error::Ok;
}

int64_t Stage::bytes() const {
  int64_t total = 0;
  for (const Program* program : programs_) {
    total += program->spec().bytes_per_frame;
  }
  return total;
}

Error Programs::load(const Manifest& manifest, int threads) {
  manifest_ = &manifest;
  if (!register_ring_attention()) {
    return fail(Error::Internal, "ExecuTorch has no room for another kernel");
  }
  MOSHI_TRY(trace_.open(buffers_));
  std::vector<Program*> opened;
  for (const ProgramSpec& spec : manifest.programs) {
    if (programs_.count(spec.name) > 0) {
      return fail(
          Error::InvalidProgram,
          "%s lists \"%s\" twice",
          manifest.path.c_str(),
          spec.name.c_str());
    }
    Result<std::unique_ptr<Program>> program =
        Program::open(spec, buffers_, trace_);
    MOSHI_TRY(program.error());
    opened.push_back(program->get());
    programs_[spec.name] = std::move(*program);
  }
  return prepare_all(opened, threads);
}

Error Programs::find(const std::string& name, Stage& stage) const {
  const auto names = manifest_->stages.find(name);
  if (names != manifest_->stages.end()) {
    for (const std::string& program : names->second) {
      if (const auto found = programs_.find(program);
          found != programs_.end()) {
        stage.programs_.push_back(found->second.get());
      }
    }
    if (stage.programs_.size() == names->second.size()) {
      return Error::Ok;
    }
  }
  return fail(
      Error::InvalidProgram,
      "%s lacks a program for the stage \"%s\"; export the bundle again",
      manifest_->path.c_str(),
      name.c_str());
}

template <typename T>
Error Programs::find_buffer(const char* name, size_t count, T*& data) const {
  const auto found = buffers_.find(name);
  if (found == buffers_.end() ||
      !found->second->holds(
          executorch::runtime::CppTypeToScalarType<T>::value,
          count * sizeof(T))) {
    return fail(
        Error::InvalidProgram,
        "%s and its programs disagree on \"%s\"; export the bundle again",
        manifest_->path.c_str(),
        name);
  }
  data = static_cast<T*>(found->second->data());
  return Error::Ok;
}

Error Programs::find(const char* name, size_t count, float*& data) const {
  return find_buffer(name, count, data);
}

Error Programs::find(const char* name, size_t count, int64_t*& data) const {
  return find_buffer(name, count, data);
}

Error Programs::find(const char* name, size_t count, int8_t*& data) const {
  return find_buffer(name, count, data);
}

void Programs::reset() {
  for (const auto& [name, buffer] : buffers_) {
    if (name.rfind("voice_", 0) != 0) {
      std::memset(buffer->data(), 0, buffer->bytes());
    }
  }
}

} // namespace moshi
