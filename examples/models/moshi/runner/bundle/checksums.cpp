/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/checksums.h"

#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <set>

#include "bundle/manifest.h"
#include "common/text.h"

namespace moshi {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

constexpr size_t kBlockBytes = 1 << 17; // stays in a core's cache
// A file's times may be this coarse, so a change so soon could leave them as
// they are.
constexpr int kSettleSeconds = 2;

constexpr uint64_t k1 = 0x9E3779B185EBCA87, k2 = 0xC2B2AE3D27D4EB4F,
                   k3 = 0x165667B19E3779F9, k4 = 0x85EBCA77C2B2AE63,
                   k5 = 0x27D4EB2F165667C5;

uint64_t rotated(uint64_t value, int bits) {
  return value << bits | value >> (64 - bits);
}

uint64_t mixed(uint64_t lane, uint64_t input) {
  return rotated(lane + input * k2, 31) * k1;
}

template <typename Word>
uint64_t take(std::string_view& bytes) {
  Word word;
  std::memcpy(&word, bytes.data(), sizeof(word));
  bytes.remove_prefix(sizeof(word));
  return word;
}

/// The hash XXH64, with seed 0. No library for it ships with ExecuTorch, so the
/// tests compare this one with the xxhash package.
class Xxh64 {
 public:
  /// `bytes` must be a whole number of stripes.
  void add(std::string_view bytes) {
    length_ += bytes.size();
    auto [a, b, c, d] = lanes_;
    while (!bytes.empty()) {
      a = mixed(a, take<uint64_t>(bytes));
      b = mixed(b, take<uint64_t>(bytes));
      c = mixed(c, take<uint64_t>(bytes));
      d = mixed(d, take<uint64_t>(bytes));
    }
    lanes_[0] = a, lanes_[1] = b, lanes_[2] = c, lanes_[3] = d;
  }

  /// Adds the last bytes, and gives the hash as 16 hex digits.
  std::string finish(std::string_view bytes) {
    const size_t whole = bytes.size() / kStripe * kStripe;
    add(bytes.substr(0, whole));
    bytes.remove_prefix(whole);
    uint64_t hash = k5;
    if (length_ > 0) {
      hash = rotated(lanes_[0], 1) + rotated(lanes_[1], 7) +
          rotated(lanes_[2], 12) + rotated(lanes_[3], 18);
      for (const uint64_t lane : lanes_) {
        hash = (hash ^ mixed(0, lane)) * k1 + k4;
      }
    }
    hash += length_ + bytes.size();
    while (bytes.size() >= 8) {
      hash = rotated(hash ^ mixed(0, take<uint64_t>(bytes)), 27) * k1 + k4;
    }
    if (bytes.size() >= 4) {
      hash = rotated(hash ^ take<uint32_t>(bytes) * k1, 23) * k2 + k3;
    }
    while (!bytes.empty()) {
      hash = rotated(hash ^ take<uint8_t>(bytes) * k5, 11) * k1;
    }
    hash = (hash ^ hash >> 33) * k2;
    hash = (hash ^ hash >> 29) * k3;
    return formatted(
        "%016llx", static_cast<unsigned long long>(hash ^ hash >> 32));
  }

 private:
  static constexpr size_t kStripe = 32;

  uint64_t lanes_[4] = {k1 + k2, k2, 0, 0 - k1};
  uint64_t length_ = 0;
};

template <typename Number>
void put(std::string& out, Number value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void put_text(std::string& out, const std::string& text) {
  put(out += 's', uint64_t{text.size()});
  out += text;
}

/// What the values are, whatever their layout. common/bundle/manifest.py is
/// the same.
void put_json(std::string& out, const Json& json, bool top) {
  if (json.type == Json::Type::Number) {
    // Not the double, whose last bit depends on the parser.
    put(out += 'd',
        static_cast<float>(std::clamp(json.number, -1e38, 1e38) + 0));
    put(out,
        static_cast<int64_t>(
            std::floor(std::clamp(json.number, -1e15, 1e15) + 0.5)));
  } else if (json.type == Json::Type::String) {
    put_text(out, json.string);
  } else if (json.type == Json::Type::Array) {
    out += '[';
    for (const Json& item : json.items) {
      put_json(out, item, false);
    }
    out += ']';
  } else if (json.type == Json::Type::Object) {
    std::map<std::string, const Json*> sorted;
    for (size_t i = 0; i < json.keys.size(); ++i) {
      if (!top || json.keys[i] != "checksum") {
        sorted[json.keys[i]] = &json.items[i];
      }
    }
    out += '{';
    for (const auto& [key, value] : sorted) {
      put_text(out, key);
      put_json(out, *value, false);
    }
    out += '}';
  } else {
    out += json.type == Json::Type::Null ? 'n' : json.number != 0 ? 't' : 'f';
  }
}

bool is_sealed(const Json& manifest) {
  const std::vector<std::string>& keys = manifest.keys;
  if (std::count(keys.begin(), keys.end(), "checksum") == 0) {
    return manifest["checksums"].type == Json::Type::Null;
  }
  std::string values;
  put_json(values, manifest, true);
  return manifest["checksum"].type == Json::Type::Null ||
      manifest["checksum"].string == Xxh64().finish(values);
}

/// Changes with any of the files. Empty if one is missing, or has just changed.
std::string state_of(
    const std::string& folder,
    const std::vector<ListedFile>& files) {
  std::string state;
  for (const ListedFile& file : files) {
    struct stat status;
    if (stat((folder + "/" + file.name).c_str(), &status) != 0 ||
        std::abs(std::time(nullptr) - status.st_ctime) <= kSettleSeconds) {
      return "";
    }
    state += file.xxh64;
    put(state, status.st_size);
    put(state, status.st_ino);
    put(state, status.st_mtime);
    put(state, status.st_ctime); // which no program can set back
  }
  return Xxh64().finish(state);
}

/// Where a pass is remembered: the user's cache, which leaves a bundle as it
/// is, and else the bundle, since an Android app has no such folder.
std::vector<fs::path> notes_for(const std::string& folder) {
#if defined(__APPLE__)
  constexpr const char* kInHome = "Library/Caches/executorch-moshi/checked";
#else
  constexpr const char* kInHome = ".cache/executorch-moshi/checked";
#endif
  std::error_code ignored;
  const std::string name =
      Xxh64().finish(fs::canonical(folder, ignored).string());
  const fs::path inside = fs::path(folder) / ".checked";
  for (const auto& [variable, rest] :
       {std::pair{"EXECUTORCH_MOSHI_CACHE", "checked"},
        std::pair{"XDG_CACHE_HOME", "executorch-moshi/checked"},
        std::pair{"HOME", kInHome}}) {
    if (const char* const root = std::getenv(variable); root && *root) {
      return {fs::path(root) / rest / name, inside};
    }
  }
  return {inside};
}

} // namespace

Result<std::vector<ListedFile>> read_listing(
    const Json& manifest,
    const std::string& path) {
  const Json& listing = manifest["checksums"];
  std::vector<ListedFile> files;
  bool sound = is_sealed(manifest);
  for (size_t i = 0; sound && i < listing.keys.size(); ++i) {
    const Json& entry = listing.items[i];
    const double bytes = entry["bytes"].number;
    sound = is_file_name(listing.keys[i]) && bytes >= 0 && bytes <= 1e12;
    files.push_back(
        {listing.keys[i],
         sound ? static_cast<int64_t>(bytes) : 0,
         entry["xxh64"].string});
  }
  if (!sound) {
    return fail(
        Error::InvalidProgram,
        "%s is damaged: it does not match its checksum; copy the bundle again "
        "or, if you edited it, set \"checksum\" to null",
        path.c_str());
  }
  return files;
}

Error check_size(const std::string& path, int64_t bytes) {
  struct stat status;
  if (stat(path.c_str(), &status) != 0) {
    return fail_to_read(path.c_str(), "copy the whole bundle");
  }
  if (status.st_size != bytes) {
    return fail(
        Error::InvalidProgram,
        "%s has %lld bytes, and the manifest says %lld; copy the bundle again",
        path.c_str(),
        static_cast<long long>(status.st_size),
        static_cast<long long>(bytes));
  }
  return File(std::fopen(path.c_str(), "rb"), std::fclose)
      ? Error::Ok
      : fail_to_read(path.c_str(), "copy the whole bundle");
}

Error check_file(const std::string& path, const ListedFile& listed) {
  MOSHI_TRY(check_size(path, listed.bytes));
  // Read and not mapped, so that a bad sector is an error and not a signal.
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string block(kBlockBytes, '\0');
  Xxh64 hash;
  size_t count = 0;
  while (file &&
         (count = std::fread(block.data(), 1, kBlockBytes, file.get())) ==
             kBlockBytes) {
    hash.add(block);
  }
  if (!file || std::ferror(file.get())) {
    return fail_to_read(path.c_str(), "copy the bundle again");
  }
  if (hash.finish({block.data(), count}) != listed.xxh64) {
    return fail(
        Error::InvalidProgram,
        "%s is damaged: it does not match its checksum; copy the bundle again",
        path.c_str());
  }
  return Error::Ok;
}

Error check_for_use(const Manifest& m) {
  std::set<std::string> paths{m.tokenizer_path};
  for (const ProgramSpec& program : m.programs) {
    paths.insert(program.path);
  }
  std::vector<ListedFile> files;
  for (const ListedFile& file : m.checksums) {
    if (paths.count(m.folder + "/" + file.name) > 0) {
      files.push_back(file);
    }
  }
  if (files.empty()) {
    return Error::Ok;
  }
  const std::string state = state_of(m.folder, files);
  const std::vector<fs::path> notes = notes_for(m.folder);
  for (const fs::path& note : notes) {
    if (std::string passed; std::ifstream(note) >> passed && passed == state) {
      return Error::Ok;
    }
  }
  for (const ListedFile& file : files) {
    MOSHI_TRY(check_file(m.folder + "/" + file.name, file));
  }
  for (size_t i = 0; !state.empty() && i < notes.size(); ++i) {
    std::error_code ignored;
    fs::create_directories(notes[i].parent_path(), ignored);
    fs::remove(notes[i], ignored); // never written through a link
    if (std::ofstream(notes[i]) << state << std::endl) {
      break;
    }
  }
  return Error::Ok;
}

Error check_sizes(const Manifest& m) {
  for (const ProgramSpec& program : m.programs) {
    MOSHI_TRY(check_size(program.path, program.bytes));
  }
  return Error::Ok;
}

Error check_in_full(const Manifest& m) {
  MOSHI_TRY(check_sizes(m));
  for (const ListedFile& file : m.checksums) {
    if (const Error error = check_file(m.folder + "/" + file.name, file);
        error != Error::Ok) {
      // A disk can rot without changing a file's times.
      for (const fs::path& note : notes_for(m.folder)) {
        std::error_code ignored;
        fs::remove(note, ignored);
      }
      return error;
    }
  }
  return Error::Ok;
}

} // namespace moshi
