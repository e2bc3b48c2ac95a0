/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

#pragma once

#include <optional>

#include "bundle/manifest.h"
#include "core/codec.h"
#include "core/language_model.h"
#include "core/programs.h"
#include "core/threads.h"
#include "core/tokenizer.h"
#include "core/voice_cache.h"
#include "moshi.h"

namespace moshi {

/// A loaded bundle: the parts that every task is a policy over.
struct Engine {
  /// `options` comes from resolve_options.
  Engine(Manifest bundle, const moshi_options& resolved);

  Error load();

  /// Starts a new stream. The voice stays.
  void reset();

  /// Fails if the model needs a voice and has none.
  Error require_voice() const;

  const Manifest manifest;
  const moshi_options options;
  ThreadLease threads; // before the programs, which must go first
  Programs programs;
  Codec codec;
  Tokenizer tokenizer;
  std::optional<LanguageModel> model; // absent for the codec alone
  std::optional<VoiceCache> voice;
};

/// Checks the options against the bundle, and fills in cfg_coef and codebooks.
Result<moshi_options> resolve_options(
    const Manifest& manifest,
    moshi_options options);

} // namespace moshi
