/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "tasks/listening.h"

#include <algorithm>
#include <utility>

#include "common/stopwatch.h"

namespace moshi {
namespace {

constexpr double kQueueSeconds = 2; // that need no allocation
constexpr double kSettleSeconds = 1; // after STT's delay, as in Kyutai's code

size_t longest(const std::vector<std::string>& pieces) {
  size_t most = 0;
  for (const std::string& piece : pieces) {
    most = std::max(most, piece.size());
  }
  return most;
}

} // namespace

Listening::Listening(Engine& engine)
    : Task(engine),
      codes_(engine.codec.input_codebooks()),
      transcript_(longest(engine.shared->tokenizer.spellings)) {
  input_.reserve(static_cast<size_t>(kQueueSeconds * manifest_.sample_rate));
}

void Listening::reset() {
  transcript_.reset();
  input_.clear();
  input_read_ = 0;
  frames_ = output_frames_ = 0;
  finished_ = over_ = false;
}

Error Listening::push(const float* pcm, size_t count) {
  if (finished_) {
    return fail(
        Error::InvalidArgument,
        "the input has ended; reset the session to push more");
  }
  if (input_read_ >= queued() || count > input_.capacity() - input_.size()) {
    input_.erase(
        input_.begin(), input_.begin() + std::exchange(input_read_, 0));
  }
  input_.insert(input_.end(), pcm, pcm + count);
  return Error::Ok;
}

Error Listening::finish() {
  finished_ = true;
  return Error::Ok;
}

Result<moshi_status> Listening::status() const {
  const bool ready = finished_ || has_own_frame() ||
      queued() >= static_cast<size_t>(manifest_.frame_size);
  return over_ ? MOSHI_END : ready ? MOSHI_OK : MOSHI_NEED_INPUT;
}

Result<bool> Listening::run(moshi_output& output) {
  const double time =
      static_cast<double>(output_frames_ * manifest_.frame_size) /
      manifest_.sample_rate;
  if (queued() == 0 && !has_own_frame()) {
    transcript_.finish(time);
    report(output);
    over_ = true;
    return false;
  }
  MOSHI_TRY(run_frame(output));
  if (output.tokens != nullptr && engine_.model) {
    const int32_t text = output.tokens[0];
    transcript_.add(
        engine_.shared->tokenizer.spellings[text],
        time,
        text == manifest_.word_boundary);
    report(output);
    output.end_of_turn = engine_.model->end_of_turn();
    ++output_frames_;
  }
  frames_ += output.input_codes != nullptr;
  return output.input_codes != nullptr;
}

void Listening::report(moshi_output& output) const {
  const double late = manifest_.silence_seconds + manifest_.delay_seconds;
  output.text = transcript_.text();
  output.word = transcript_.word();
  output.word_start = std::max(0.0, transcript_.word_start() - late);
  output.word_end = std::max(0.0, transcript_.word_end() - late);
}

Error Listening::run_frame(moshi_output& output) {
  MOSHI_TRY(encode(output));
  return respond(output);
}

Error Listening::encode(moshi_output& output) {
  Stopwatch watch;
  const size_t count = std::min<size_t>(queued(), manifest_.frame_size);
  MOSHI_TRY(
      engine_.codec.encode(input_.data() + input_read_, count, codes_.data()));
  input_read_ += count;
  output.input_codes = codes_.data();
  output.times.encode = watch.lap();
  return Error::Ok;
}

Error Listening::respond(moshi_output& output) {
  // Step 0 reads only start tokens, so the first frame would go unheard.
  for (int steps = frames_ == 0 ? 2 : 1; steps > 0; --steps) {
    const Result<int32_t> text =
        engine_.model->think(codes_.data(), output.times);
    MOSHI_TRY(text.error());
    const Result<const int32_t*> tokens =
        engine_.model->speak(*text, nullptr, output.times);
    MOSHI_TRY(tokens.error());
    output.tokens = *tokens;
  }
  return Error::Ok;
}

void Translation::reset() {
  Listening::reset();
  tail_frames_ = 0;
  done_ = false;
}

bool Translation::lags() const {
  return finished_ && queued() == 0 && frames_ > 0 && !done_;
}

bool Translation::has_own_frame() const {
  // The margin keeps a whole number of frames from rounding down.
  const double allowed =
      engine_.options.max_tail_seconds / manifest_.frame_seconds() + 1e-3;
  return lags() && static_cast<double>(tail_frames_ + 1) <= allowed;
}

bool Translation::capped() const {
  return lags() && !has_own_frame();
}

Error Translation::run_frame(moshi_output& output) {
  const bool tail = lags();
  if (tail && tail_frames_++ == 0) {
    // Hibiki's sign that the input has ended. The encoder never sees it.
    std::fill(codes_.begin(), codes_.end(), manifest_.card);
    output.input_codes = codes_.data();
  } else {
    MOSHI_TRY(encode(output));
  }
  MOSHI_TRY(respond(output));
  done_ = tail && output.tokens != nullptr &&
      output.tokens[0] == manifest_.end_of_text;
  return Error::Ok;
}

size_t Transcription::samples(double seconds) const {
  return static_cast<size_t>(seconds * manifest_.sample_rate);
}

void Transcription::reset() {
  Listening::reset();
  input_.reserve(samples(
      manifest_.silence_seconds + 2 * kQueueSeconds + manifest_.delay_seconds +
      kSettleSeconds));
  input_.resize(samples(manifest_.silence_seconds));
}

Error Transcription::finish() {
  if (!finished_) {
    input_.resize(
        input_.size() + samples(manifest_.delay_seconds + kSettleSeconds));
  }
  return Listening::finish();
}

RoundTrip::RoundTrip(Engine& engine)
    : Listening(engine), tokens_(1 + codes_.size(), kNoToken) {}

Error RoundTrip::run_frame(moshi_output& output) {
  MOSHI_TRY(encode(output));
  std::copy(codes_.begin(), codes_.end(), tokens_.begin() + 1);
  output.tokens = tokens_.data();
  return Error::Ok;
}

} // namespace moshi
