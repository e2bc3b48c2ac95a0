/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// How well a model runs here: the self-test, the status line and the benchmark.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "common/frame_times.h"
#include "support.h"

using namespace moshi;
using namespace moshi::app;

struct moshi_app_bench {
  moshi_session* session;
  moshi_info info;
  double load_ms;
  size_t frames; // in all, those that fill the window too
  std::vector<moshi_times> times;
  std::vector<float> pcm;
};

namespace {

std::string self_test(const std::filesystem::path& folder) {
  const std::string expected = trimmed(read_file(folder / "clip.txt"));
  const std::string bytes = read_file(folder / "clip.f32");
  std::vector<float> pcm(bytes.size() / sizeof(float));
  if (pcm.empty()) {
    throw Failure{MOSHI_ERROR_BUNDLE, "the self-test's clip.f32 is empty"};
  }
  std::memcpy(pcm.data(), bytes.data(), pcm.size() * sizeof(float));

  moshi_options options = moshi_default_options();
  options.temperature = options.text_temperature = 0;
  moshi_session* session = nullptr;
  checked(moshi_open(folder.c_str(), &options, &session));
  const std::unique_ptr<moshi_session, void (*)(moshi_session*)> owner(
      session, moshi_close);
  checked(moshi_push(session, pcm.data(), pcm.size()));
  checked(moshi_finish(session));

  std::string text;
  float peak = 0;
  moshi_output output;
  while (checked(moshi_pull(session, pcm.data(), pcm.size(), &output)) ==
         MOSHI_OK) {
    text += output.text;
    for (size_t i = 0; i < output.samples; ++i) {
      peak = std::max(peak, std::abs(pcm[i]));
    }
  }
  text = trimmed(text);
  if (text != expected) {
    throw Failure{
        MOSHI_ERROR_RUNTIME,
        "the self-test gave \"" + text + "\", not \"" + expected + "\""};
  }
  if (peak < 0.01f) {
    throw Failure{MOSHI_ERROR_RUNTIME, "the self-test gave no speech"};
  }
  return "Self-test passed: the French clip gave \"" + text + "\".";
}

void feed(moshi_app_bench& bench) {
  if (std::strcmp(bench.info.task, "synthesis") == 0) {
    checked(moshi_push_text(bench.session, "This sentence is being timed. "));
    return;
  }
  // A rising tone, which starts again every 25 frames.
  size_t sample = bench.times.size() % 25 * bench.pcm.size();
  for (float& value : bench.pcm) {
    const auto time = static_cast<double>(sample++);
    value = 0.1f * static_cast<float>(std::sin(2e-6 * time * time));
  }
  checked(moshi_push(bench.session, bench.pcm.data(), bench.pcm.size()));
}

int64_t frames_counted(const moshi_session* session) {
  moshi_stats stats{};
  checked(moshi_get_stats(session, &stats));
  return stats.frames;
}

/// Passes over frames that are not part of the stream, such as a prompt's.
moshi_times run_frame(moshi_app_bench& bench) {
  const int64_t before = frames_counted(bench.session);
  while (true) {
    moshi_output output{};
    const moshi_status status = checked(
        moshi_pull(bench.session, bench.pcm.data(), bench.pcm.size(), &output));
    if (status == MOSHI_END) {
      throw Failure{MOSHI_ERROR_RUNTIME, "the model ended the benchmark early"};
    } else if (status == MOSHI_NEED_INPUT) {
      feed(bench);
    } else if (frames_counted(bench.session) > before) {
      return output.times;
    }
  }
}

std::string report(const moshi_app_bench& bench) {
  const std::vector<moshi_times>& times = bench.times;
  if (times.empty()) {
    return "No frame ran.\n";
  }
  const int context = bench.info.context;
  const bool full = times.size() > static_cast<size_t>(context);
  const auto first = times.begin() + (full ? context : 0), last = times.end();
  const FrameTimes timed(first, last);
  const double budget = 1000.0 * bench.info.frame_size / bench.info.sample_rate;
  std::string text = formatted(
      "%d threads, loaded in %.1f s\n%td frames, with the window of %d %s\n\n",
      bench.info.threads,
      bench.load_ms / 1000,
      last - first,
      context,
      full ? "full" : "NOT YET FULL");
  text += timed.table(10, 7, 1);
  text += formatted("\nOver %g ms: %lld frames\n", budget, timed.over(budget));

  // A phone slows as it warms, and attention as its window fills.
  text += formatted("\nThrough the run\n%-14s%7s\n", "frames", "p50");
  const size_t slice = (times.size() + 7) / 8;
  for (size_t start = 0; start < times.size(); start += slice) {
    const size_t end = std::min(start + slice, times.size());
    text += formatted(
        "%-14s%7.1f\n",
        formatted("%zu-%zu", start + 1, end).c_str(),
        FrameTimes(times.begin() + start, times.begin() + end).percentile(50));
  }
  return text;
}

} // namespace

moshi_status moshi_app_self_test(const char* folder, const char** report) {
  const Entered entered;
  return guarded(__func__, folder && report, [&] {
    thread_local std::string text;
    text = self_test(folder);
    *report = text.c_str();
  });
}

const char* moshi_app_status(const moshi_live_stats* stats, double budget_ms) {
  return lend(__func__, stats != nullptr, [&] {
    return formatted(
        "%.0f ms of %g a frame (mean %.0f, worst %.0f)\n"
        "Lag %.0f ms, %lld gaps, %lld frames dropped%s",
        stats->last_frame_ms,
        budget_ms,
        stats->mean_frame_ms,
        stats->worst_frame_ms,
        stats->lag_ms,
        static_cast<long long>(stats->underruns),
        static_cast<long long>(
            stats->dropped_input_frames + stats->dropped_output_frames),
        stats->mean_frame_ms > budget_ms
            ? "\nThis device is too slow for this model."
            : "");
  });
}

moshi_status moshi_app_bench_open(
    moshi_session* session,
    int32_t frames,
    moshi_app_bench** bench) {
  const Entered entered;
  return guarded(__func__, session && bench, [&] {
    *bench = nullptr;
    if (frames < 1) {
      throw Failure{MOSHI_ERROR_ARGUMENT, "a benchmark needs 1 or more frames"};
    }
    moshi_info info{};
    moshi_stats stats{};
    checked(moshi_get_info(session, &info));
    checked(moshi_get_stats(session, &stats));
    checked(moshi_reset(session));
    *bench = new moshi_app_bench{
        session,
        info,
        stats.load_ms,
        static_cast<size_t>(info.context) + frames,
        {},
        std::vector<float>(info.frame_size)};
  });
}

moshi_status moshi_app_bench_step(moshi_app_bench* bench, double* progress) {
  const Entered entered;
  return guarded(__func__, bench && progress, [&] {
    bench->times.push_back(run_frame(*bench));
    *progress = static_cast<double>(bench->times.size()) /
        static_cast<double>(bench->frames);
  });
}

const char* moshi_app_bench_close(moshi_app_bench* bench) {
  const std::unique_ptr<moshi_app_bench> owner(bench);
  return lend(__func__, bench != nullptr, [&] { return report(*bench); });
}
