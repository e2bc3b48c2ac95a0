/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/stream_programs.h"

#include <cstring>

namespace moshi {

TiedProgram::~TiedProgram() {
  if (program_ != nullptr) {
    model_.give_back(program_);
  }
}

Error TiedProgram::tie(size_t index, Buffers& buffers) {
  const Result<Program*> program = model_.borrow(index);
  MOSHI_TRY(program.error());
  program_ = *program;
  MOSHI_TRY(program_->tie(buffers, arguments_));
  if (spec().window && !window_.emplace(spec()).bind(buffers)) {
    return mismatch(spec(), "its attention window");
  }
  return Error::Ok;
}

Error TiedProgram::run() {
  const Result<Team*> team = model_.team();
  MOSHI_TRY(team.error());
  if (!window_) {
    const Recording recording(trace_.recording_folder(), spec());
    MOSHI_TRY(program_->run(arguments_, *team));
    return recording.error();
  }
  window_->before_run();
  MOSHI_TRY(trace_.write_inputs(spec(), window_->step()));
  MOSHI_TRY(program_->run(arguments_, *team));
  window_->after_run();
  return trace_.write_rows(spec());
}

Error Stage::run() const {
  for (TiedProgram* program : programs_) {
    MOSHI_TRY(program->run());
  }
  return Error::Ok;
}

int64_t Stage::bytes() const {
  int64_t total = 0;
  for (const TiedProgram* program : programs_) {
    total += program->spec().bytes_per_frame;
  }
  return total;
}

Error Programs::tie(Model& model) {
  manifest_ = &model.manifest;
  MOSHI_TRY(trace_.open(buffers_));
  for (size_t i = 0; i < manifest_->programs.size(); ++i) {
    auto& program = programs_[manifest_->programs[i].name];
    program = std::make_unique<TiedProgram>(model, trace_);
    MOSHI_TRY(program->tie(i, buffers_));
  }
  return Error::Ok;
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

void Programs::reset() {
  for (const auto& [name, buffer] : buffers_) {
    if (name.rfind("voice_", 0) != 0) {
      std::memset(buffer->data(), 0, buffer->bytes());
    }
  }
}

} // namespace moshi
