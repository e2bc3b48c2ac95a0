/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "cli/stream.h"

#include <optional>
#include <vector>

#include "cli/audio_reader.h"
#include "cli/output_file.h"
#include "cli/text.h"

namespace moshi::cli {
namespace {

/// What --json_path writes: the same object as the `run` verb's --json.
class Record {
 public:
  void add(const moshi_output& output, const moshi_info& info) {
    text_ += output.text;
    if (output.word != nullptr) {
      append_item(
          words_,
          formatted(
              R"({"word": %s, "start": %.10g})",
              json_string(output.word).c_str(),
              output.word_start));
    }
    append_row(input_codes_, output.input_codes, info.input_codebooks);
    append_row(frames_, output.tokens, 1 + info.output_codebooks);
  }

  std::string json(const moshi_stats& stats) const {
    return "{\"text\": " + json_string(text_) + ", \"words\": [" + words_ +
        "], \"input_codes\": [" + input_codes_ + "], \"frames\": [" + frames_ +
        "], \"tail_capped\": " + (stats.tail_capped ? "true" : "false") + "}\n";
  }

 private:
  static void append_row(std::string& rows, const int32_t* values, int count) {
    if (values != nullptr) {
      std::string row;
      for (int i = 0; i < count; ++i) {
        append_item(row, std::to_string(values[i]));
      }
      append_item(rows, "[" + row + "]");
    }
  }

  std::string text_, words_, input_codes_, frames_;
};

void report(const moshi_stats& stats, const Flags& flags) {
  if (stats.tail_capped) {
    std::fprintf(
        stderr,
        "The model had not finished %g s after the input ended; --max_tail "
        "allows more.\n",
        flags.options.max_tail_seconds);
  }
  if (stats.frames == 0) {
    std::fputs("The input has no audio.\n", stderr);
    return;
  }
  const auto frames = static_cast<double>(stats.frames);
  std::fprintf(
      stderr,
      "%.0f frames, %.1f ms each (encode %.1f, temporal %.1f, depth %.1f, "
      "decode %.1f), worst %.1f ms\n",
      frames,
      stats.sum.total / frames,
      stats.sum.encode / frames,
      stats.sum.temporal / frames,
      stats.sum.depth / frames,
      stats.sum.decode / frames,
      stats.worst_frame_ms);
}

} // namespace

SessionPtr open_session(const Flags& flags, moshi_info& info) {
  moshi_session* opened = nullptr;
  checked(moshi_open(flags.model_path.c_str(), &flags.options, &opened));
  SessionPtr session(opened, moshi_close);
  checked(moshi_get_info(opened, &info));
  return session;
}

void run_stream(const Flags& flags) {
  // Files first, so that a wrong path does not wait for the model to load.
  AudioReader reader(flags.audio_path, flags.input_format);
  std::optional<AudioWriter> writer;
  std::optional<OutputFile> json;
  if (!flags.output_path.empty()) {
    writer.emplace(flags.output_path, flags.output_format);
  }
  if (!flags.json_path.empty()) {
    json.emplace(flags.json_path);
  }
  FILE* const text =
      flags.output_path == "-" || flags.json_path == "-" ? stderr : stdout;

  moshi_info info;
  const SessionPtr owner = open_session(flags, info);
  moshi_session* const session = owner.get();
  reader.require_rate(info.sample_rate);
  if (writer) {
    writer->start(info.sample_rate);
  }

  Record record;
  std::vector<float> pcm(info.frame_size);
  moshi_output output;
  moshi_status status;
  while ((status = checked(moshi_pull(
              session, pcm.data(), pcm.size(), &output))) != MOSHI_END) {
    stop_if_interrupted();
    if (status == MOSHI_NEED_INPUT) {
      const size_t count = reader.read(pcm.data(), pcm.size());
      checked(
          count > 0 ? moshi_push(session, pcm.data(), count)
                    : moshi_finish(session));
      continue;
    }
    std::fputs(output.text, text);
    std::fflush(text);
    if (writer) {
      writer->write(pcm.data(), output.samples);
    }
    if (json) {
      record.add(output, info);
    }
  }
  std::fputs("\n", text);
  std::fflush(text);

  moshi_stats stats;
  checked(moshi_get_stats(session, &stats));
  if (json) {
    json->write(record.json(stats));
    json->commit();
  }
  if (writer) {
    writer->commit();
  }
  if (reader.truncated()) {
    std::fprintf(
        stderr,
        "%s is shorter than its header says.\n",
        flags.audio_path.c_str());
  }
  report(stats, flags);
}

} // namespace moshi::cli
