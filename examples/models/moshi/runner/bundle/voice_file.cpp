/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/voice_file.h"

#include <cerrno>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <fstream>

#include <executorch/runtime/core/exec_aten/exec_aten.h>

#include "bundle/json.h"

namespace moshi {
namespace {

constexpr uint64_t kMaxHeaderBytes = 1 << 20;

Error refuse(const std::string& path, const char* problem) {
  return fail(
      Error::InvalidArgument,
      "%s %s; this model's voices are the .safetensors files in "
      "kyutai/tts-voices",
      path.c_str(),
      problem);
}

// safetensors is little-endian, like every processor that ExecuTorch runs on.
template <typename T>
void read_values(std::istream& file, std::vector<float>& values) {
  for (float& value : values) {
    T stored{};
    file.read(reinterpret_cast<char*>(&stored), sizeof(stored));
    value = static_cast<float>(stored);
  }
}

} // namespace

Result<std::vector<float>>
read_voice_file(const std::string& path, int dim, int max_frames) {
  std::ifstream file(path, std::ios::binary);
  if (!file) {
    return fail(
        Error::InvalidArgument,
        "cannot read %s: %s",
        path.c_str(),
        std::strerror(errno));
  }
  uint64_t length = 0;
  file.read(reinterpret_cast<char*>(&length), sizeof(length));
  std::string text(length <= kMaxHeaderBytes ? length : 0, ' ');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  const Result<Json> header = parse_json(text, path);
  if (!header.ok() || (*header)["speaker_wavs"].keys.empty()) {
    return refuse(path, "is not a voice embedding");
  }
  const Json& tensor = (*header)["speaker_wavs"];
  const std::vector<Json>& shape = tensor["shape"].items;
  const std::vector<Json>& offsets = tensor["data_offsets"].items;
  if (shape.size() != 3 || shape[0].number != 1 || shape[1].number != dim ||
      shape[2].number < 1 || shape[2].number > max_frames) {
    return fail(
        Error::InvalidArgument,
        "%s: speaker_wavs must have the shape [1, %d, 1 to %d]; was it made "
        "for this model?",
        path.c_str(),
        dim,
        max_frames);
  }
  if (offsets.empty() || offsets[0].number < 0 || offsets[0].number > 1e12) {
    return refuse(path, "is damaged");
  }
  file.seekg(static_cast<std::streamoff>(offsets[0].number), std::ios::cur);

  std::vector<float> values(dim * static_cast<size_t>(shape[2].number));
  if (const std::string& type = tensor["dtype"].string; type == "F32") {
    read_values<float>(file, values);
  } else if (type == "BF16") {
    read_values<executorch::aten::BFloat16>(file, values);
  } else if (type == "F16") {
    read_values<executorch::aten::Half>(file, values);
  } else {
    return refuse(path, "is not F32, BF16 or F16");
  }
  for (const float value : values) {
    if (!file || !std::isfinite(value)) {
      return refuse(path, "is cut short, or holds NaN");
    }
  }
  return values;
}

} // namespace moshi
