/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/session.h"

#include <algorithm>
#include <utility>

#include "core/stopwatch.h"

namespace moshi {
namespace {

size_t longest(const std::vector<std::string>& pieces) {
  size_t most = 0;
  for (const std::string& piece : pieces) {
    most = std::max(most, piece.size());
  }
  return most;
}

Error check_range(
    const char* name,
    const int32_t* values,
    int count,
    int limit) {
  for (int i = 0; i < count; ++i) {
    if (values[i] < 0 || values[i] >= limit) {
      return fail(
          Error::InvalidArgument,
          "%s holds %d, outside 0 to %d",
          name,
          values[i],
          limit - 1);
    }
  }
  return Error::Ok;
}

} // namespace

Session::Session(Manifest manifest, const moshi_options& options)
    : manifest_(std::move(manifest)),
      options_(options),
      codec_(manifest_),
      model_(manifest_, options),
      transcript_(longest(manifest_.pieces)),
      input_codes_(manifest_.input_codebooks) {
  input_.reserve(2 * manifest_.sample_rate);
}

Error Session::load() {
  Stopwatch watch;
  MOSHI_TRY(threads_.acquire(options_.threads));
  MOSHI_TRY(programs_.load(manifest_, threads_.count()));
  MOSHI_TRY(codec_.bind(programs_));
  MOSHI_TRY(model_.bind(programs_));
  stats_.load_ms = watch.lap();
  return Error::Ok;
}

Error Session::push(const float* pcm, size_t count) {
  if (phase_ != Phase::Listening) {
    return fail(
        Error::InvalidArgument,
        "the input has ended; reset the session to push more");
  }
  if (count > input_.capacity() - input_.size()) {
    input_.erase(
        input_.begin(), input_.begin() + std::exchange(input_read_, 0));
  }
  input_.insert(input_.end(), pcm, pcm + count);
  return Error::Ok;
}

void Session::finish() {
  if (phase_ == Phase::Listening) {
    phase_ = Phase::Draining;
  }
}

Result<moshi_status>
Session::pull(float* pcm, size_t capacity, moshi_output& output) {
  if (output_left_ == 0) {
    settle_phase();
    if (phase_ == Phase::Over) {
      return MOSHI_END;
    }
    if (phase_ == Phase::Listening &&
        queued() < static_cast<size_t>(manifest_.frame_size)) {
      return MOSHI_NEED_INPUT;
    }
    if (phase_ == Phase::Closing) {
      transcript_.finish();
      phase_ = Phase::Over;
    } else {
      MOSHI_TRY(run_frame(output));
    }
    if (output.tokens != nullptr || phase_ == Phase::Over) {
      output.text = transcript_.text();
      output.word = transcript_.word();
      output.word_start = transcript_.word_start();
    }
  }
  if (pcm == nullptr) {
    output_left_ = 0;
  }
  output.samples = std::min(capacity, output_left_);
  std::copy_n(output_, output.samples, pcm);
  output_ += output.samples;
  output_left_ -= output.samples;
  return MOSHI_OK;
}

/// What follows the input is all that sets the tasks apart: a dialogue stops
/// with it, and a translation goes on until it says that it is done.
void Session::settle_phase() {
  if (phase_ == Phase::Draining && queued() == 0) {
    const bool lags = manifest_.task == "translation" && stats_.frames > 0;
    phase_ = lags ? Phase::Tail : Phase::Closing;
  }
  // The margin keeps a whole number of frames from rounding down.
  const double allowed =
      options_.max_tail_seconds / manifest_.frame_seconds() + 1e-3;
  if (phase_ == Phase::Tail &&
      static_cast<double>(tail_frames_ + 1) > allowed) {
    stats_.tail_capped = 1;
    phase_ = Phase::Closing;
  }
}

Error Session::read_frame() {
  if (phase_ == Phase::Tail && tail_frames_++ == 0) {
    // Hibiki's sign that the input has ended. The encoder never sees it.
    std::fill(input_codes_.begin(), input_codes_.end(), manifest_.card);
    return Error::Ok;
  }
  const size_t count = std::min<size_t>(queued(), manifest_.frame_size);
  const float* const pcm = input_.data() + input_read_;
  input_read_ += count;
  return codec_.encode(pcm, count, input_codes_.data());
}

Error Session::run_frame(moshi_output& output) {
  moshi_times& times = output.times;
  Stopwatch whole, stage;
  MOSHI_TRY(read_frame());
  times.encode = stage.lap();
  output.input_codes = input_codes_.data();

  if (stats_.frames == 0) {
    // Step 0 reads only start tokens, so the first frame would go unheard.
    MOSHI_TRY(model_.step(input_codes_.data(), times).error());
  }
  const Result<const int32_t*> tokens = model_.step(input_codes_.data(), times);
  MOSHI_TRY(tokens.error());

  if ((output.tokens = *tokens) != nullptr) {
    stage.lap();
    const Result<const float*> pcm = codec_.decode(output.tokens + 1);
    MOSHI_TRY(pcm.error());
    times.decode = stage.lap();
    output_ = *pcm;
    output_left_ = manifest_.frame_size;

    const int32_t text = output.tokens[0];
    const double samples =
        static_cast<double>(output_frames_++ * manifest_.frame_size);
    transcript_.add(manifest_.pieces[text], samples / manifest_.sample_rate);
    if (phase_ == Phase::Tail && text == manifest_.end_of_text) {
      phase_ = Phase::Closing;
    }
  }
  times.total = whole.lap();
  count_frame(times);
  return Error::Ok;
}

void Session::count_frame(const moshi_times& times) {
  ++stats_.frames;
  stats_.sum.encode += times.encode;
  stats_.sum.temporal += times.temporal;
  stats_.sum.depth += times.depth;
  stats_.sum.decode += times.decode;
  stats_.sum.total += times.total;
  stats_.worst_frame_ms = std::max(stats_.worst_frame_ms, times.total);
}

void Session::reset() {
  programs_.reset();
  model_.reseed();
  transcript_.reset();
  input_.clear();
  input_read_ = output_left_ = 0;
  phase_ = Phase::Listening;
  tail_frames_ = output_frames_ = 0;
  stats_.load_ms = std::exchange(stats_, {}).load_ms;
}

Error Session::encode(const float* pcm, int32_t* codes) {
  return codec_.encode(pcm, manifest_.frame_size, codes);
}

Error Session::decode(const int32_t* codes, float* pcm) {
  MOSHI_TRY(
      check_range("codes", codes, manifest_.output_codebooks, manifest_.card));
  const Result<const float*> frame = codec_.decode(codes);
  MOSHI_TRY(frame.error());
  std::copy_n(*frame, manifest_.frame_size, pcm);
  return Error::Ok;
}

Error Session::score(
    const int32_t* input_codes,
    const LanguageModel::Forcing& forcing) {
  const Manifest& m = manifest_;
  MOSHI_TRY(
      check_range("input_codes", input_codes, m.input_codebooks, m.card + 1));
  MOSHI_TRY(check_range("the text token", forcing.chosen, 1, m.text_card));
  MOSHI_TRY(
      check_range("chosen", forcing.chosen + 1, m.output_codebooks, m.card));
  moshi_times unused{};
  return model_.step(input_codes, unused, &forcing).error();
}

moshi_info Session::info() const {
  moshi_info info{};
  info.task = manifest_.task.c_str();
  info.sample_rate = manifest_.sample_rate;
  info.frame_size = manifest_.frame_size;
  info.input_codebooks = manifest_.input_codebooks;
  info.output_codebooks = manifest_.output_codebooks;
  info.card = manifest_.card;
  info.text_card = manifest_.text_card;
  info.dim = manifest_.dim;
  info.context = manifest_.context;
  info.threads = threads_.count();
  for (const ProgramSpec& program : manifest_.programs) {
    info.bytes_per_frame += program.bytes_per_frame;
  }
  return info;
}

} // namespace moshi
