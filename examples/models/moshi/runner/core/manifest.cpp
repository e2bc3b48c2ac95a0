/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/manifest.h"

#include <cmath>

#include "core/json.h"

namespace moshi {
namespace {

constexpr int kMaxSize = 1 << 20;
constexpr int kMaxCodebooks = 64;
constexpr double kMaxBytes = 1e12;

/// Gives a harmless value for a bad field, and remembers the first such field.
class Reader {
 public:
  explicit Reader(const std::string& path) : path_(path) {}

  Error error() const {
    return error_;
  }

  bool check(bool ok, const char* name) {
    if (!ok && error_ == Error::Ok) {
      error_ = fail(
          Error::InvalidProgram,
          "%s: \"%s\" is missing or invalid; export the bundle again",
          path_.c_str(),
          name);
    }
    return ok;
  }

  double number(const Json& value, const char* name, double low, double high) {
    const bool ok = value.type == Json::Type::Number && value.number >= low &&
        value.number <= high;
    return check(ok, name) ? value.number : low;
  }

  int whole(const Json& value, const char* name, int low, int high) {
    check(value.number == std::floor(value.number), name);
    return static_cast<int>(number(value, name, low, high));
  }

  int integer(
      const Json& object,
      const char* key,
      int low = 1,
      int high = kMaxSize) {
    return whole(object[key], key, low, high);
  }

  int64_t bytes(const Json& object, const char* key) {
    return static_cast<int64_t>(number(object[key], key, 0, kMaxBytes));
  }

  Sampling
  sampling(const Json& object, const char* temperature, const char* top_k) {
    return {
        static_cast<float>(
            number(object[temperature], temperature, 0, kMaxSize)),
        integer(object, top_k, 0)};
  }

  std::vector<std::string> strings(const Json& value, const char* name) {
    check(value.type == Json::Type::Array && !value.items.empty(), name);
    std::vector<std::string> result;
    for (const Json& item : value.items) {
      check(item.type == Json::Type::String, name);
      result.push_back(item.string);
    }
    return result;
  }

  /// A name that cannot lead out of the bundle's folder.
  std::string file(const Json& object, const char* key) {
    const std::string& name = object[key].string;
    check(
        !name.empty() && name[0] != '.' &&
            name.find_first_of("/\\") == name.npos,
        key);
    return name;
  }

 private:
  const std::string& path_;
  Error error_ = Error::Ok;
};

Error read_vocabulary(const std::string& path, Manifest& manifest) {
  const Result<Json> json = read_json(path);
  MOSHI_TRY(json.error());
  Reader read(path);
  read.check(
      json->items.size() == static_cast<size_t>(manifest.text_card), "length");
  for (const Json& piece : json->items) {
    manifest.pieces.push_back(
        piece.type == Json::Type::String
            ? piece.string
            : std::string(
                  1, static_cast<char>(read.whole(piece, "byte", 0, 255))));
  }
  return read.error();
}

} // namespace

Result<Manifest> read_manifest(const std::string& folder) {
  Manifest m{};
  m.path = folder + "/manifest.json";
  const Result<Json> parsed = read_json(m.path);
  MOSHI_TRY(parsed.error());
  const Json& json = *parsed;
  Reader read(m.path);

  const int version = read.integer(json, "format_version");
  if (version > kFormatVersion) {
    return fail(
        Error::InvalidProgram,
        "%s has format version %d, and this runner reads up to %d; upgrade it",
        m.path.c_str(),
        version,
        kFormatVersion);
  }
  m.task = json["task"].string;
  read.check(m.task == "translation" || m.task == "dialogue", "task");
  m.sample_rate = read.integer(json, "sample_rate");
  m.frame_size = read.integer(json, "frame_size");
  m.input_codebooks = read.integer(json, "input_codebooks", 1, kMaxCodebooks);
  m.output_codebooks = read.integer(json, "output_codebooks", 1, kMaxCodebooks);
  m.card = read.integer(json, "card");
  m.text_card = read.integer(json, "text_card");
  m.end_of_text = read.integer(json, "end_of_text", -1);
  m.dim = read.integer(json, "dim");
  m.context = read.integer(json, "context");
  for (const Json& delay : json["delays"].items) {
    m.delays.push_back(read.whole(delay, "delays", 0, 1024));
  }
  const size_t streams = 1 + m.output_codebooks + m.input_codebooks;
  read.check(m.delays.size() == streams, "delays");
  m.audio_sampling = read.sampling(json["sampling"], "temperature", "top_k");
  m.text_sampling =
      read.sampling(json["sampling"], "text_temperature", "text_top_k");

  for (const Json& program : json["programs"].items) {
    m.programs.push_back(
        {program["name"].string,
         folder + "/" + read.file(program, "file"),
         read.bytes(program, "bytes"),
         read.bytes(program, "bytes_per_frame"),
         read.strings(program["inputs"], "inputs"),
         read.strings(program["outputs"], "outputs")});
  }
  const Json& stages = json["stages"];
  for (const std::string& stage : stages.keys) {
    m.stages[stage] = read.strings(stages[stage], "stages");
  }
  const std::string vocabulary = read.file(json, "vocabulary");
  MOSHI_TRY(read.error());
  MOSHI_TRY(read_vocabulary(folder + "/" + vocabulary, m));
  return m;
}

} // namespace moshi
