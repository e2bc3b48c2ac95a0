/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/error.h"

namespace moshi {

constexpr int kFormatVersion = 1;

struct ProgramSpec {
  std::string name;
  std::string path;
  int64_t bytes;
  int64_t bytes_per_frame;
  std::vector<std::string> inputs; // buffer names
  std::vector<std::string> outputs;
};

struct Sampling {
  float temperature;
  int top_k;
};

/// A bundle's manifest.json and vocabulary, checked. docs/bundle.md has the
/// format.
struct Manifest {
  std::string path;
  std::string task;
  int sample_rate;
  int frame_size;
  int input_codebooks;
  int output_codebooks;
  int card;
  int text_card;
  int end_of_text;
  int dim;
  int context;
  std::vector<int> delays; // text, output codebooks, input codebooks
  Sampling audio_sampling;
  Sampling text_sampling;
  std::vector<std::string> pieces; // the bytes that each text token stands for
  std::vector<ProgramSpec> programs;
  std::map<std::string, std::vector<std::string>> stages;

  double frame_seconds() const {
    return static_cast<double>(frame_size) / sample_rate;
  }
};

Result<Manifest> read_manifest(const std::string& folder);

} // namespace moshi
