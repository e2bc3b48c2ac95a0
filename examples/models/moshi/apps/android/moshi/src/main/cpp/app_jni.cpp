/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// moshi_app.h, for Native.java.

#include "jni_support.h"
#include "moshi_app.h"

using namespace moshi::jni;

namespace {

constexpr auto bench_at = pointer<moshi_app_bench>;

struct Copier {
  JNIEnv* env;
  jclass native;
  jmethodID method;
  jobject source;
};

/// What Java throws stays pending, and is what the import then throws.
int32_t copy_in_java(void* context, const char* name, const char* path) {
  const auto [env, native, method, source] = *static_cast<Copier*>(context);
  const jbyteArray from = bytes(env, name), to = bytes(env, path);
  if (to != nullptr) {
    env->CallStaticVoidMethod(native, method, source, from, to);
  }
  const bool failed = env->ExceptionCheck();
  env->DeleteLocalRef(from);
  env->DeleteLocalRef(to);
  return failed;
}

} // namespace

MOSHI_JNI(jlong, describe)
(JNIEnv* env, jclass, jbyteArray folder, jobjectArray texts) {
  moshi_app_bundle bundle{};
  if (ok(env, moshi_app_describe(Text(env, folder), &bundle))) {
    put_texts(
        env,
        texts,
        {bundle.model, bundle.task, bundle.backend, bundle.attribution});
  }
  return bundle.memory_bytes;
}

MOSHI_JNI(jlong, mappedBytes)(JNIEnv* env, jclass, jbyteArray folder) {
  int64_t mapped = 0, owned = 0;
  ok(env, moshi_bundle_memory(Text(env, folder), &mapped, &owned));
  return mapped;
}

MOSHI_JNI(void, checkBundle)(JNIEnv* env, jclass, jbyteArray folder) {
  ok(env, moshi_check_bundle(Text(env, folder)));
}

MOSHI_JNI(jbyteArray, memoryWarning)
(JNIEnv* env, jclass, jlong needed, jlong available) {
  return bytes(env, moshi_app_memory_warning(needed, available));
}

MOSHI_JNI(void, importBundle)
(JNIEnv* env, jclass native, jbyteArray destination, jobject source) {
  const jmethodID method = env->GetStaticMethodID(
      native, "copy", "(Lexecutorch/moshi/ModelBundle$Source;[B[B)V");
  if (method != nullptr) {
    Copier copier{env, native, method, source};
    ok(env, moshi_app_import(Text(env, destination), copy_in_java, &copier));
  }
}

MOSHI_JNI(jbyteArray, selfTest)(JNIEnv* env, jclass, jbyteArray folder) {
  const char* report = nullptr;
  ok(env, moshi_app_self_test(Text(env, folder), &report));
  return bytes(env, report);
}

MOSHI_JNI(jlong, benchOpen)(JNIEnv* env, jclass, jlong session, jint frames) {
  moshi_app_bench* bench = nullptr;
  ok(env,
     moshi_app_bench_open(pointer<moshi_session>(session), frames, &bench));
  return handle(bench);
}

MOSHI_JNI(jdouble, benchStep)(JNIEnv* env, jclass, jlong bench) {
  double progress = 0;
  ok(env, moshi_app_bench_step(bench_at(bench), &progress));
  return progress;
}

MOSHI_JNI(jbyteArray, benchReport)
(JNIEnv* env, jclass, jlong bench, jbyteArray title) {
  return bytes(env, moshi_app_bench_report(bench_at(bench), Text(env, title)));
}

MOSHI_JNI(void, benchClose)(JNIEnv*, jclass, jlong bench) {
  moshi_app_bench_close(bench_at(bench));
}
