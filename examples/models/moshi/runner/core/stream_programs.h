/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bundle/manifest.h"
#include "common/error.h"
#include "core/model.h"
#include "core/trace.h"
#include "core/window.h"

namespace moshi {

/// One of a model's programs, as one stream runs it.
class TiedProgram {
 public:
  TiedProgram(Model& model, Trace& trace) : model_(model), trace_(trace) {}
  TiedProgram(const TiedProgram&) = delete;
  TiedProgram& operator=(const TiedProgram&) = delete;
  ~TiedProgram();

  /// `index` is its place in the manifest.
  Error tie(size_t index, Buffers& buffers);

  Error run();

  const ProgramSpec& spec() const {
    return program_->spec();
  }

 private:
  Model& model_;
  Trace& trace_;
  Program* program_ = nullptr;
  Arguments arguments_;
  std::optional<Window> window_;
};

/// Programs that run one after another.
class Stage {
 public:
  Error run() const;

  /// Weights and caches read in one run, with a full window.
  int64_t bytes() const;

 private:
  friend class Programs;
  std::vector<TiedProgram*> programs_;
};

/// One stream's named buffers, and the model's programs tied to them. A program
/// reads its inputs from the buffers, and its outputs are copied back to them.
/// They hold all the state that a new stream could see.
class Programs {
 public:
  /// `model` must outlive this object.
  Error tie(Model& model);

  Error find(const std::string& name, Stage& stage) const;

  /// Fails unless the buffer holds `count` values of that type.
  template <typename T>
  Error find(const char* name, size_t count, T*& data) const {
    if (find_buffer(buffers_, name, count, data)) {
      return Error::Ok;
    }
    return fail(
        Error::InvalidProgram,
        "%s and its programs disagree on \"%s\"; export the bundle again",
        manifest_->path.c_str(),
        name);
  }

  bool has_buffer(const std::string& name) const {
    return buffers_.count(name) > 0;
  }

  /// Zeroes every buffer but the voice's, which is how a stream starts.
  void reset();

 private:
  const Manifest* manifest_ = nullptr;
  Buffers buffers_;
  Trace trace_;
  std::map<std::string, std::unique_ptr<TiedProgram>> programs_;
};

} // namespace moshi
