/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bundle/manifest.h"
#include "core/buffer.h"

namespace moshi {

/// Counts for a program with static attention: gives it the angles and masks
/// of each step, and files the step's keys and values in their rings.
/// programs/window.py is the same in Python.
class Window {
 public:
  /// `program` must have a window, and outlive this object.
  explicit Window(const ProgramSpec& program)
      : program_(program), spec_(*program.window) {}

  /// False if the program's buffers do not fit the manifest.
  bool bind(Buffers& buffers);

  void before_run();
  void after_run();

  int64_t step() const {
    return *step_;
  }

 private:
  /// [rows, slots, width] and [rows, tokens, width], with the width in bytes.
  struct Ring {
    char* all;
    const char* fresh;
    size_t rows;
    size_t width;
  };

  bool bind_ring(Buffer& all, Buffer& fresh);
  void write_mask();
  void write_angles();

  int slots() const;
  int keys() const;

  const ProgramSpec& program_;
  const WindowSpec& spec_;
  int64_t* step_ = nullptr;
  float* mask_ = nullptr;
  float* cos_ = nullptr;
  float* sin_ = nullptr;
  int32_t* slot_ = nullptr;
  int32_t* last_ = nullptr; // the last slot that is filled
  int64_t* voice_length_ = nullptr;
  float* voice_mask_ = nullptr;
  std::vector<Ring> rings_;
};

/// Whether this output holds a step's rows for the ring of the same name.
bool is_new_rows(const std::string& name);

} // namespace moshi
