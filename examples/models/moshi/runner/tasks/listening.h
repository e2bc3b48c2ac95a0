/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <vector>

#include "core/transcript.h"
#include "tasks/task.h"

namespace moshi {

/// A frame out for each frame of audio in, which is all that a dialogue needs.
class Listening : public Task {
 public:
  explicit Listening(Engine& engine);

  void reset() override;
  Error push(const float* pcm, size_t count) override;
  Error finish() override;
  Result<moshi_status> status() const override;
  Result<bool> run(moshi_output& output) override;

 protected:
  /// Whether there is a frame to run that needs no input.
  virtual bool has_own_frame() const {
    return false;
  }

  /// Sets the output's input_codes, and its tokens if there are any yet.
  virtual Error run_frame(moshi_output& output);

  /// Encodes the next frame of input, padded with silence, into `codes_`.
  Error encode(moshi_output& output);

  /// Steps the model on `codes_`.
  Error respond(moshi_output& output);

  size_t queued() const {
    return input_.size() - input_read_;
  }

  std::vector<float> input_;
  std::vector<int32_t> codes_;
  bool finished_ = false;
  int64_t frames_ = 0;

 private:
  void report(moshi_output& output) const;

  Transcript transcript_;
  size_t input_read_ = 0;
  int64_t output_frames_ = 0;
  bool over_ = false;
};

/// Hibiki goes on after its input, until it says that it is done.
class Translation : public Listening {
 public:
  using Listening::Listening;

  void reset() override;
  bool capped() const override;

 private:
  bool has_own_frame() const override;
  Error run_frame(moshi_output& output) override;
  bool lags() const;

  int64_t tail_frames_ = 0;
  bool done_ = false;
};

/// STT hears silence before the input, and after it until the text catches up.
class Transcription : public Listening {
 public:
  using Listening::Listening;

  void reset() override;
  Error finish() override;

 private:
  size_t samples(double seconds) const;
};

/// The codec alone: each frame is encoded, and decoded again.
class RoundTrip : public Listening {
 public:
  explicit RoundTrip(Engine& engine);

 private:
  Error run_frame(moshi_output& output) override;

  std::vector<int32_t> tokens_;
};

} // namespace moshi
