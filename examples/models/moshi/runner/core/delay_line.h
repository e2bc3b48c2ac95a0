/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "bundle/manifest.h"

namespace moshi {

/// The token that embeds as zero.
constexpr int32_t kNoToken = -1;

/// The model sees each stream some frames late. This staggers the tokens on
/// their way in, and lines the generated ones up again on their way out.
class DelayLine {
 public:
  DelayLine(const Manifest& manifest, int codebooks)
      : manifest_(manifest),
        generated_(1 + codebooks),
        longest_(
            *std::max_element(manifest.delays.begin(), manifest.delays.end())),
        ring_(manifest.delays.size() * (longest_ + 2)) {}

  int longest() const {
    return longest_;
  }

  /// Takes the user's codes, if any, and gives every stream's token for this
  /// step.
  void begin(int64_t step, const int32_t* input_codes, int64_t* tokens) {
    for (size_t stream = 0; stream < manifest_.delays.size(); ++stream) {
      const int delay = manifest_.delays[stream];
      if (stream >= generated_) {
        at(stream, step + delay) =
            input_codes ? input_codes[stream - generated_] : kNoToken;
      }
      // One past the vocabulary is the token that starts a stream.
      const int start = stream == 0 ? manifest_.text_card : manifest_.card;
      tokens[stream] = step <= delay ? start : at(stream, step);
    }
  }

  /// Takes what this step sampled. False while no whole frame is ready.
  bool end(int64_t step, const int32_t* sampled, int32_t* frame) {
    const bool ready = step >= longest_;
    for (size_t stream = 0; stream < generated_; ++stream) {
      at(stream, step + 1) = sampled[stream];
      if (ready) {
        frame[stream] =
            at(stream, step + 1 - longest_ + manifest_.delays[stream]);
      }
    }
    return ready;
  }

 private:
  int32_t& at(size_t stream, int64_t step) {
    return ring_[stream * (longest_ + 2) + step % (longest_ + 2)];
  }

  const Manifest& manifest_;
  size_t generated_;
  int longest_;
  std::vector<int32_t> ring_;
};

} // namespace moshi
