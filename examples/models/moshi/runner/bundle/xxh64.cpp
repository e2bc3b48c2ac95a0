/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#include "bundle/xxh64.h"

#include <cstring>

#include "common/text.h"

namespace moshi {
namespace {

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

} // namespace

Xxh64::Xxh64() : lanes_{k1 + k2, k2, 0, 0 - k1} {}

void Xxh64::add(std::string_view bytes) {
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

std::string Xxh64::finish(std::string_view bytes) {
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

} // namespace moshi
