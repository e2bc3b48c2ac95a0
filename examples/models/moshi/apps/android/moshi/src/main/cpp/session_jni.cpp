/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// moshi.h and moshi_live.h, for Native.java. The Java side checks that handles
// are open and that counts fit their arrays.

#include <memory>
#include <new>

#include "jni_support.h"

using namespace moshi::jni;

constexpr auto model_at = pointer<moshi_model>;
constexpr auto session_at = pointer<moshi_session>;
constexpr auto live_at = pointer<moshi_live>;

namespace {

/// A call that exit() waits for. Its arguments are made before that, and its
/// result is used after: JNI never returns once the JVM has stopped.
template <typename Function, typename... Arguments>
auto entered(Function function, const Arguments&... arguments) {
  struct Leave {
    ~Leave() {
      moshi_app_leave();
    }
  } leave;
  moshi_app_enter();
  return function(arguments...);
}

/// The same, with a failure thrown to Java. An argument may have thrown first.
template <typename Function, typename... Arguments>
void call(JNIEnv* env, Function function, const Arguments&... arguments) {
  if (!env->ExceptionCheck()) {
    ok(env, entered(function, arguments...));
  }
}

/// `function` is wait-free, so it may hold the array in place, with no copy.
template <auto function, jint release>
jint move_samples(JNIEnv* env, jlong live, jfloatArray array, jint count) {
  void* const pcm = env->GetPrimitiveArrayCritical(array, nullptr);
  if (pcm == nullptr) {
    return 0;
  }
  const size_t moved = function(live_at(live), static_cast<float*>(pcm), count);
  env->ReleasePrimitiveArrayCritical(array, pcm, release);
  return static_cast<jint>(moved);
}

} // namespace

MOSHI_JNI(jbyteArray, version)(JNIEnv* env, jclass) {
  return bytes(env, moshi_version());
}

MOSHI_JNI(jlong, modelOpen)
(JNIEnv* env, jclass, jbyteArray path, jint threads) {
  moshi_model* model = nullptr;
  call(env, moshi_model_open, Text(env, path), threads, &model);
  return handle(model);
}

MOSHI_JNI(void, modelClose)(JNIEnv*, jclass, jlong model) {
  entered(moshi_model_close, model_at(model));
}

MOSHI_JNI(jlong, open)
(JNIEnv* env,
 jclass,
 jlong model,
 jbyteArray path,
 jfloat temperature,
 jint top_k,
 jlong seed,
 jfloat max_tail_seconds,
 jint threads,
 jfloat cfg_coef,
 jint codebooks) {
  moshi_options options = moshi_default_options();
  options.temperature = options.text_temperature = temperature;
  options.top_k = options.text_top_k = top_k;
  options.seed = static_cast<uint64_t>(seed);
  options.max_tail_seconds = max_tail_seconds;
  options.threads = threads;
  options.cfg_coef = cfg_coef;
  options.codebooks = codebooks;
  moshi_session* session = nullptr;
  ok(env,
     model ? entered(moshi_model_session, model_at(model), &options, &session)
           : entered(moshi_open, Text(env, path), &options, &session));
  return handle(session);
}

MOSHI_JNI(void, close)(JNIEnv*, jclass, jlong session) {
  entered(moshi_close, session_at(session));
}

MOSHI_JNI(jbyteArray, info)
(JNIEnv* env, jclass, jlong session, jdoubleArray numbers) {
  moshi_info info{};
  if (!ok(env, moshi_get_info(session_at(session), &info))) {
    return nullptr;
  }
  put_numbers(
      env,
      numbers,
      info.sample_rate,
      info.frame_size,
      info.output_codebooks,
      info.voice == MOSHI_VOICE_FILES,
      info.has_prompt,
      info.input_codebooks);
  return bytes(env, info.task);
}

MOSHI_JNI(jbyteArray, warning)(JNIEnv* env, jclass, jlong session) {
  return bytes(env, moshi_get_warning(session_at(session)));
}

MOSHI_JNI(void, push)
(JNIEnv* env, jclass, jlong session, jfloatArray array, jint count) {
  call(env, moshi_push, session_at(session), Samples(env, array), count);
}

MOSHI_JNI(void, pushText)(JNIEnv* env, jclass, jlong session, jbyteArray text) {
  call(env, moshi_push_text, session_at(session), Text(env, text));
}

MOSHI_JNI(void, nextSpeaker)(JNIEnv* env, jclass, jlong session) {
  call(env, moshi_next_speaker, session_at(session));
}

MOSHI_JNI(void, finish)(JNIEnv* env, jclass, jlong session) {
  call(env, moshi_finish, session_at(session));
}

MOSHI_JNI(void, reset)(JNIEnv* env, jclass, jlong session) {
  call(env, moshi_reset, session_at(session));
}

MOSHI_JNI(void, resetSeed)(JNIEnv* env, jclass, jlong session, jlong seed) {
  call(env, moshi_reset_seed, session_at(session), seed);
}

MOSHI_JNI(void, cancel)(JNIEnv*, jclass, jlong session) {
  moshi_cancel(session_at(session));
}

MOSHI_JNI(jbyteArray, pull)
(JNIEnv* env, jclass, jlong session, jfloatArray array, jdoubleArray numbers) {
  const jsize room = env->GetArrayLength(array);
  const Samples pcm(env, array, 0);
  if (!pcm) {
    return nullptr;
  }
  moshi_output output{};
  const moshi_status status =
      entered(moshi_pull, session_at(session), pcm, room, &output);
  if (!ok(env, status)) {
    return nullptr;
  }
  put_numbers(env, numbers, status, output.samples, output.times.total);
  return bytes(env, status == MOSHI_OK ? output.text : "");
}

MOSHI_JNI(void, encode)
(JNIEnv* env, jclass, jlong session, jfloatArray frame, jintArray array) {
  const Codes codes(env, array, 0);
  call(env, moshi_encode, session_at(session), Samples(env, frame), codes);
}

MOSHI_JNI(void, decode)
(JNIEnv* env, jclass, jlong session, jintArray codes, jfloatArray frame) {
  const Samples pcm(env, frame, 0);
  call(env, moshi_decode, session_at(session), Codes(env, codes), pcm);
}

MOSHI_JNI(void, setPace)(JNIEnv* env, jclass, jlong session, jfloat pace) {
  ok(env, moshi_set_pace(session_at(session), pace));
}

MOSHI_JNI(void, setVoiceFiles)
(JNIEnv* env, jclass, jlong session, jbyteArray array, jint count) {
  const std::unique_ptr<const char*[]> paths(new (std::nothrow)
                                                 const char*[count]);
  const Text text(env, array);
  if (!paths || !text) {
    return raise(env, MOSHI_ERROR_MEMORY, "out of memory");
  }
  for (jint i = 0; i < count; ++i) {
    paths[i] = i == 0 ? text : std::strchr(paths[i - 1], '\0') + 1;
  }
  call(env, moshi_set_voice_files, session_at(session), paths.get(), count);
}

MOSHI_JNI(void, setVoiceAudio)
(JNIEnv* env, jclass, jlong session, jfloatArray array, jint count) {
  const Samples pcm(env, array);
  call(env, moshi_set_voice_audio, session_at(session), pcm, count);
}

MOSHI_JNI(void, setPrompt)
(JNIEnv* env, jclass, jlong session, jbyteArray array) {
  const Text text(env, array);
  call(env, moshi_set_prompt, session_at(session), text, nullptr, 0);
}

MOSHI_JNI(jlong, liveStart)
(JNIEnv* env, jclass, jlong session, jint jitter_ms, jint max_lag_ms) {
  moshi_live_options options = moshi_live_default_options();
  options.jitter_ms = jitter_ms;
  options.max_lag_ms = max_lag_ms;
  moshi_live* live = nullptr;
  ok(env, moshi_app_live_start(session_at(session), &options, &live));
  return handle(live);
}

MOSHI_JNI(jint, liveWrite)
(JNIEnv* env, jclass, jlong live, jfloatArray array, jint count) {
  return move_samples<moshi_live_write, JNI_ABORT>(env, live, array, count);
}

MOSHI_JNI(jint, liveRead)
(JNIEnv* env, jclass, jlong live, jfloatArray array, jint count) {
  return move_samples<moshi_live_read, 0>(env, live, array, count);
}

MOSHI_JNI(void, livePushText)
(JNIEnv* env, jclass, jlong live, jbyteArray text) {
  ok(env, moshi_live_push_text(live_at(live), Text(env, text)));
}

MOSHI_JNI(void, liveNextSpeaker)(JNIEnv* env, jclass, jlong live) {
  ok(env, moshi_live_next_speaker(live_at(live)));
}

MOSHI_JNI(void, liveFinish)(JNIEnv* env, jclass, jlong live) {
  ok(env, moshi_live_finish(live_at(live)));
}

MOSHI_JNI(jbyteArray, livePoll)
(JNIEnv* env, jclass, jlong live, jdoubleArray numbers) {
  moshi_live_event event{};
  if (!moshi_live_poll(live_at(live), &event)) {
    return nullptr;
  }
  if (event.type == MOSHI_LIVE_ERROR) {
    raise(env, static_cast<moshi_status>(event.status), event.text);
    return nullptr;
  }
  put_numbers(env, numbers, event.type, event.start, event.end);
  return bytes(env, event.text);
}

MOSHI_JNI(jbyteArray, liveStats)
(JNIEnv* env, jclass, jlong live, jdouble budget_ms, jdoubleArray numbers) {
  moshi_live_stats stats{};
  if (!ok(env, moshi_live_get_stats(live_at(live), &stats))) {
    return nullptr;
  }
  put_numbers(
      env,
      numbers,
      stats.frames,
      stats.last_frame_ms,
      stats.mean_frame_ms,
      stats.worst_frame_ms,
      stats.lag_ms,
      stats.underruns,
      stats.dropped_input_frames,
      stats.dropped_output_frames);
  return bytes(env, moshi_app_status(&stats, budget_ms));
}

MOSHI_JNI(void, liveClose)(JNIEnv*, jclass, jlong live) {
  moshi_app_live_close(live_at(live));
}
