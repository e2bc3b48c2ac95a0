/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/programs.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor_ptr_maker.h>
#include <executorch/runtime/backend/interface.h>
#include <executorch/runtime/core/exec_aten/util/scalar_type_util.h>

#include "kernels/ring_attention.h"

namespace moshi {

using executorch::aten::ScalarType;
using executorch::extension::Module;
using executorch::extension::TensorPtr;
using executorch::runtime::EValue;
using executorch::runtime::MethodMeta;
using executorch::runtime::TensorInfo;

struct Buffer {
  explicit Buffer(const TensorInfo& info)
      : type(info.scalar_type()),
        bytes(info.nbytes()),
        lines(bytes / sizeof(Line) + 2) {}

  void* data() {
    return lines.data();
  }

  struct alignas(64) Line {
    char bytes[64];
  };

  ScalarType type;
  size_t bytes;
  std::vector<Line> lines; // with one to spare: XNNPACK reads past the end
};

using Buffers = std::map<std::string, std::unique_ptr<Buffer>>;

/// A Module whose inputs and outputs are tied to buffers once, at load, because
/// Module::execute allocates on every call.
class Program : private Module {
 public:
  explicit Program(const ProgramSpec& spec)
      : Module(spec.path, LoadMode::Mmap), spec_(spec) {}

  Error open(Buffers& buffers) {
    MOSHI_TRY(check_size());
    MOSHI_TRY(explain(
        load(executorch::runtime::Program::Verification::InternalConsistency)));
    const Result<MethodMeta> meta = method_meta(kMethod);
    MOSHI_TRY(explain(meta.error()));
    if (meta->num_inputs() != spec_.inputs.size() ||
        meta->num_outputs() != spec_.outputs.size()) {
      return mismatch("its arguments");
    }
    for (size_t i = 0; i < spec_.inputs.size(); ++i) {
      const Result<TensorInfo> info = meta->input_tensor_meta(i);
      const Result<Buffer*> buffer = tie(spec_.inputs[i], info, buffers);
      MOSHI_TRY(buffer.error());
      inputs_.push_back(
          executorch::extension::from_blob(
              (*buffer)->data(),
              {info->sizes().begin(), info->sizes().end()},
              info->scalar_type()));
    }
    for (size_t i = 0; i < spec_.outputs.size(); ++i) {
      const Result<Buffer*> buffer =
          tie(spec_.outputs[i], meta->output_tensor_meta(i), buffers);
      MOSHI_TRY(buffer.error());
      outputs_.push_back(*buffer);
    }
    MOSHI_TRY(explain(load_method(kMethod)));
    method_ = methods_.at(kMethod).method.get();
    return Error::Ok;
  }

  Error run() {
    Error error = Error::Ok;
    for (size_t i = 0; i < inputs_.size() && error == Error::Ok; ++i) {
      error = method_->set_input(EValue(*inputs_[i]), i);
    }
    if (error != Error::Ok || (error = method_->execute()) != Error::Ok) {
      return fail(
          Error::Internal,
          "%s failed: %s",
          spec_.path.c_str(),
          LogCapture::reason(error));
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const auto& tensor = method_->get_output(i).toTensor();
      std::memmove(
          outputs_[i]->data(),
          tensor.const_data_ptr(),
          std::min(tensor.nbytes(), outputs_[i]->bytes));
    }
    return Error::Ok;
  }

 private:
  static constexpr const char* kMethod = "forward";

  // Reading a mapped page past the end of a short file would kill the process.
  Error check_size() const {
    struct stat status;
    if (stat(spec_.path.c_str(), &status) != 0) {
      return fail(
          Error::InvalidProgram,
          "cannot read %s: %s; copy the whole bundle",
          spec_.path.c_str(),
          std::strerror(errno));
    }
    if (status.st_size != spec_.bytes) {
      return fail(
          Error::InvalidProgram,
          "%s has %lld bytes, and the manifest says %lld; copy the bundle "
          "again",
          spec_.path.c_str(),
          static_cast<long long>(status.st_size),
          static_cast<long long>(spec_.bytes));
    }
    return Error::Ok;
  }

  Result<Buffer*> tie(
      const std::string& name,
      const Result<TensorInfo>& info,
      Buffers& buffers) const {
    if (!info.ok()) {
      return mismatch(name.c_str());
    }
    std::unique_ptr<Buffer>& buffer = buffers[name];
    if (!buffer) {
      buffer = std::make_unique<Buffer>(*info);
    }
    if (buffer->type != info->scalar_type() ||
        buffer->bytes != info->nbytes()) {
      return mismatch(name.c_str());
    }
    return buffer.get();
  }

  Error mismatch(const char* what) const {
    return fail(
        Error::InvalidProgram,
        "%s differs from the rest of the bundle in %s; export it again",
        spec_.path.c_str(),
        what);
  }

  Error explain(Error error) const {
    if (error == Error::Ok) {
      return error;
    }
    const bool memory = error == Error::MemoryAllocationFailed;
    return fail(
        memory ? error : Error::InvalidProgram,
        "cannot load %s (%s); %s",
        spec_.path.c_str(),
        LogCapture::reason(error),
        memory ? "`info` gives the memory needed" : "export the bundle again");
  }

  const ProgramSpec& spec_;
  executorch::runtime::Method* method_ = nullptr;
  std::vector<TensorPtr> inputs_;
  std::vector<Buffer*> outputs_;
};

Error Stage::run() const {
  for (Program* program : programs_) {
    MOSHI_TRY(program->run());
  }
  return Error::Ok;
}

Programs::Programs() = default;
Programs::~Programs() = default;

Error Programs::load(const Manifest& manifest) {
  manifest_ = &manifest;
  if (!register_ring_attention()) {
    return fail(Error::Internal, "ExecuTorch has no room for another kernel");
  }
  for (const ProgramSpec& spec : manifest.programs) {
    auto program = std::make_unique<Program>(spec);
    MOSHI_TRY(program->open(buffers_));
    programs_[spec.name] = std::move(program);
  }
  return Error::Ok;
}

Error Programs::find(const std::string& name, Stage& stage) const {
  const auto names = manifest_->stages.find(name);
  if (names != manifest_->stages.end()) {
    for (const std::string& program : names->second) {
      if (const auto found = programs_.find(program);
          found != programs_.end()) {
        stage.programs_.push_back(found->second.get());
      }
    }
    if (stage.programs_.size() == names->second.size()) {
      return Error::Ok;
    }
  }
  return fail(
      Error::InvalidProgram,
      "%s lacks a program for the stage \"%s\"; export the bundle again",
      manifest_->path.c_str(),
      name.c_str());
}

template <typename T>
Error Programs::find_buffer(const char* name, size_t count, T*& data) const {
  const auto found = buffers_.find(name);
  if (found == buffers_.end() ||
      found->second->type !=
          executorch::runtime::CppTypeToScalarType<T>::value ||
      found->second->bytes != count * sizeof(T)) {
    return fail(
        Error::InvalidProgram,
        "%s and its programs disagree on \"%s\"; export the bundle again",
        manifest_->path.c_str(),
        name);
  }
  data = static_cast<T*>(found->second->data());
  return Error::Ok;
}

Error Programs::find(const char* name, size_t count, float*& data) const {
  return find_buffer(name, count, data);
}

Error Programs::find(const char* name, size_t count, int64_t*& data) const {
  return find_buffer(name, count, data);
}

void Programs::reset() {
  for (const auto& [name, buffer] : buffers_) {
    std::memset(buffer->data(), 0, buffer->bytes);
  }
}

} // namespace moshi
