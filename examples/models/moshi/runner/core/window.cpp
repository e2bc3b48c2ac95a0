/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "core/window.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string_view>

namespace moshi {
namespace {

using executorch::aten::ScalarType;

constexpr std::string_view kNew = ".new";

/// For a count that the runner writes, and that no program may take any more.
bool add_counter(Buffers& buffers, const std::string& name, int64_t*& data) {
  if (buffers.count(name) == 0) {
    buffers[name] = std::make_unique<Buffer>(ScalarType::Long, sizeof(int64_t));
  }
  return find_buffer(buffers, name, 1, data);
}

} // namespace

bool is_new_rows(const std::string& name) {
  return name.size() > kNew.size() &&
      name.compare(name.size() - kNew.size(), kNew.size(), kNew) == 0;
}

/// A ring that is an input lacks the step's own tokens, which follow it.
int Window::slots() const {
  return spec_.in_model ? spec_.size : std::max(spec_.size - spec_.tokens, 1);
}

int Window::keys() const {
  return slots() + (spec_.in_model ? 0 : spec_.tokens);
}

bool Window::bind(Buffers& buffers) {
  const std::string prefix = spec_.name + "_";
  const size_t tokens = spec_.tokens, angles = tokens * spec_.head_dim;
  bool ok = add_counter(buffers, prefix + "step", step_) &&
      find_buffer(buffers, prefix + "mask", tokens * keys(), mask_);
  if (spec_.max_period > 0) {
    ok = ok && find_buffer(buffers, prefix + "cos", angles, cos_) &&
        find_buffer(buffers, prefix + "sin", angles, sin_);
  }
  if (spec_.in_model) {
    ok = ok && find_buffer(buffers, prefix + "slot", 1, slot_);
  }
  if (buffers.count(prefix + "last") != 0) {
    ok = ok && find_buffer(buffers, prefix + "last", 1, last_);
  }
  if (spec_.voice_slots > 0) {
    ok = ok && add_counter(buffers, "voice_length", voice_length_) &&
        find_buffer(buffers, "voice_mask", spec_.voice_slots, voice_mask_);
  }
  for (const std::string& name : program_.outputs) {
    if (is_new_rows(name)) {
      const auto all = buffers.find(name.substr(0, name.size() - kNew.size()));
      ok = ok && all != buffers.end() &&
          bind_ring(*all->second, *buffers.at(name));
    }
  }
  return ok && rings_.empty() == spec_.in_model;
}

bool Window::bind_ring(Buffer& all, Buffer& fresh) {
  // Keys and values alternate, and keys are stored transposed.
  const size_t width = executorch::runtime::elementSize(all.type()) *
      (rings_.size() % 2 ? spec_.head_dim : 1);
  const size_t rows = all.bytes() / (width * slots());
  rings_.push_back(
      {static_cast<char*>(all.data()),
       static_cast<const char*>(fresh.data()),
       rows,
       width});
  return all.bytes() == rows * slots() * width &&
      fresh.holds(all.type(), rows * spec_.tokens * width);
}

void Window::before_run() {
  write_mask();
  if (cos_ != nullptr) {
    write_angles();
  }
  if (slot_ != nullptr) {
    *slot_ = static_cast<int32_t>(*step_ % slots());
  }
  if (last_ != nullptr) {
    *last_ = static_cast<int32_t>(std::min<int64_t>(*step_, slots() - 1));
  }
  for (int i = 0; i < spec_.voice_slots; ++i) {
    voice_mask_[i] = i < *voice_length_ ? 0 : spec_.masked;
  }
}

/// Only slots that this stream has written are seen, so going back to step 0
/// also resets state that is out of our reach.
void Window::write_mask() {
  const int64_t count = slots(), first = *step_ * spec_.tokens;
  const int64_t last = first + spec_.tokens - 1;
  const int64_t newest = spec_.in_model ? last : first - 1;
  const int64_t oldest = std::max<int64_t>(last - spec_.size + 1, 0);
  float* mask = mask_;
  for (int64_t query = first; query <= last; ++query) {
    for (int64_t i = 0; i < keys(); ++i) {
      const int64_t position =
          i < count ? newest - (newest - i + count) % count : first + i - count;
      *mask++ = position >= oldest && position <= query ? 0 : spec_.masked;
    }
  }
}

void Window::write_angles() {
  const int pairs = spec_.head_dim / 2;
  for (int pair = 0; pair < pairs; ++pair) {
    const double rate =
        std::pow(spec_.max_period, -static_cast<double>(pair) / pairs);
    for (int token = 0; token < spec_.tokens; ++token) {
      const double angle = rate * (*step_ * spec_.tokens + token);
      const int i = token * spec_.head_dim + pair;
      cos_[i] = cos_[i + pairs] = static_cast<float>(std::cos(angle));
      sin_[i + pairs] = static_cast<float>(std::sin(angle));
      sin_[i] = -sin_[i + pairs];
    }
  }
}

void Window::after_run() {
  const size_t count = slots(), tokens = spec_.tokens;
  for (size_t token = 0; token < tokens; ++token) {
    const size_t slot = (*step_ * tokens + token) % count;
    for (const Ring& ring : rings_) {
      for (size_t row = 0; row < ring.rows; ++row) {
        std::memcpy(
            ring.all + (row * count + slot) * ring.width,
            ring.fresh + (row * tokens + token) * ring.width,
            ring.width);
      }
    }
  }
}

} // namespace moshi
