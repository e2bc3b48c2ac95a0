/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <vector>

#include "support.h"

namespace moshi::app {
namespace {

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \r\n");
  return first == text.npos
      ? ""
      : text.substr(first, text.find_last_not_of(" \r\n") + 1 - first);
}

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

} // namespace
} // namespace moshi::app

moshi_status moshi_app_self_test(const char* folder, const char** report) {
  const moshi::app::Entered entered;
  return moshi::app::guarded(__func__, folder && report, [&] {
    thread_local std::string text;
    text = moshi::app::self_test(folder);
    *report = text.c_str();
  });
}
