/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/manifest.h"

#include <algorithm>
#include <cstring>

#include "harness.h"

namespace {

bool in_folder(const std::string& path) {
  return path.rfind("./", 0) == 0 && path.find('/', 2) == path.npos &&
      path.size() > 2 && path[2] != '.' &&
      std::strlen(path.c_str()) == path.size();
}

} // namespace

bool parse(std::string_view input) {
  write_file("manifest.json", input);
  const moshi::Result<moshi::Manifest> m = moshi::read_manifest(".");
  if (!m.ok()) {
    // One line, which names the file.
    REQUIRE(std::strstr(moshi::last_error(), "./") != nullptr);
    REQUIRE(std::strchr(moshi::last_error(), '\n') == nullptr);
    return false;
  }
  // What the engine relies on without checking again.
  REQUIRE(m->sample_rate > 0 && m->frame_size > 0 && m->card > 0);
  for (const moshi::ProgramSpec& program : m->programs) {
    REQUIRE(in_folder(program.path) && !program.outputs.empty());
  }
  if (m->task != moshi::TaskKind::Codec) {
    REQUIRE(in_folder(m->tokenizer_path));
    REQUIRE(m->text_logits <= m->text_card && m->pad < m->text_card);
    REQUIRE(m->delays.size() > static_cast<size_t>(m->output_codebooks));
    REQUIRE(*std::min_element(m->delays.begin(), m->delays.end()) >= 0);
  }
  if (m->voice) {
    REQUIRE(m->dim % m->voice->heads == 0);
  }
  return true;
}
