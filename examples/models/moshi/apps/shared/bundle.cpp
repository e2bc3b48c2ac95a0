/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Describes and imports bundles. docs/bundle.md has the format.

#include "bundle/json.h"
#include "bundle/manifest.h"
#include "folders.h"

namespace moshi::app {
namespace {

[[noreturn]] void damaged(const std::string& what) {
  throw Failure{
      MOSHI_ERROR_BUNDLE,
      std::string(kManifest) + " is damaged (" + what +
          "); export the bundle again"};
}

Json manifest_in(const fs::path& folder) {
  Result<Json> manifest = read_json((folder / kManifest).string());
  if (!manifest.ok()) {
    throw Failure{MOSHI_ERROR_BUNDLE, last_error()};
  }
  if ((*manifest)["programs"].items.empty()) {
    damaged("it lists no programs");
  }
  return std::move(*manifest);
}

double bytes_in(const Json& program, const char* key) {
  const Json& value = program[key];
  if (value.type != Json::Type::Number ||
      !(value.number >= 0 && value.number < 1e12)) {
    damaged(std::string(key) + " is not a size");
  }
  return value.number;
}

double weight_bytes(const Json& manifest) {
  double sum = 0;
  for (const Json& program : manifest["programs"].items) {
    sum += bytes_in(program, "bytes");
  }
  return sum;
}

const std::string& file_name(const Json& name) {
  const std::string& text = name.string;
  if (!is_file_name(text)) {
    damaged("\"" + text + "\" is not a file name");
  }
  return text;
}

void check_programs(const fs::path& folder, const Json& manifest) {
  for (const Json& program : manifest["programs"].items) {
    const std::string& name = file_name(program["file"]);
    std::error_code missing;
    const auto size = fs::file_size(folder / name, missing);
    if (missing || static_cast<double>(size) != bytes_in(program, "bytes")) {
      throw Failure{
          MOSHI_ERROR_BUNDLE,
          name + " is missing or not the size that was exported; " +
              "copy the bundle again"};
    }
  }
}

void stage(const fs::path& folder, moshi_app_copier copy, void* context) {
  const auto take = [&](const std::string& name) {
    if (copy(context, name.c_str(), (folder / name).c_str()) != 0) {
      throw Failure{
          MOSHI_ERROR_BUNDLE,
          "cannot copy " + name +
              "; a bundle is the whole folder that `export` writes"};
    }
  };
  take(kManifest);
  const Json manifest = manifest_in(folder);
  require_room(folder, weight_bytes(manifest));
  for (const Json& name : manifest["files"].items) {
    if (!fs::exists(folder / file_name(name))) {
      take(name.string);
    }
  }
  check_programs(folder, manifest);
  checked(moshi_check_bundle(folder.c_str()));
}

void import(const char* destination, moshi_app_copier copy, void* context) {
  const Workspace work(destination);
  const fs::path staged = work.scratch();
  stage(staged, copy, context);
  work.commit(staged);
}

} // namespace
} // namespace moshi::app

using namespace moshi::app;

moshi_status moshi_app_describe(const char* folder, moshi_app_bundle* bundle) {
  return guarded(__func__, folder && bundle, [&] {
    thread_local moshi::Json manifest;
    thread_local std::string attribution;
    manifest = manifest_in(folder);
    check_programs(folder, manifest);
    attribution = read_file(fs::path(folder) / "ATTRIBUTION.md");
    bundle->model = manifest["model"].string.c_str();
    bundle->task = manifest["task"].string.c_str();
    bundle->backend = manifest["backend"].string.c_str();
    bundle->attribution = attribution.c_str();
    int64_t mapped = 0, owned = 0;
    checked(moshi_bundle_memory(folder, &mapped, &owned));
    bundle->memory_bytes = mapped + owned;
  });
}

const char* moshi_app_memory_warning(int64_t needed, int64_t available) {
  return lend(__func__, true, [&] {
    // The estimate leaves out the app itself, and loading peaks above it.
    constexpr double kMargin = 1.1;
    const auto need = static_cast<double>(needed);
    const auto room = static_cast<double>(available);
    if (available <= 0 || need * kMargin <= room) {
      return std::string();
    }
    return moshi::formatted(
        "This model %s fit: it needs about %s of memory, and %s is available. "
        "The system may end the app. Close other apps, or export with "
        "--quantize int4 and a shorter --context.",
        need > room ? "will not" : "may not",
        size_text(need).c_str(),
        size_text(room).c_str());
  });
}

moshi_status moshi_app_import(
    const char* destination,
    moshi_app_copier copy,
    void* context) {
  return guarded(__func__, destination && copy, [&] {
    import(destination, copy, context);
  });
}

moshi_status moshi_app_import_folder(
    const char* destination,
    const char* source) {
  return guarded(__func__, destination && source, [&] {
    fs::path folder = source;
    const auto copy = [](void* from, const char* name, const char* path) {
      std::error_code error;
      fs::copy_file(*static_cast<fs::path*>(from) / name, path, error);
      return static_cast<int32_t>(error.value());
    };
    import(destination, copy, &folder);
  });
}
