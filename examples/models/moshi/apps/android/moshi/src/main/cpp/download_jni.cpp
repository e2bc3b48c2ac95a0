/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// moshi_app.h's download, for Native.java.

#include "jni_support.h"
#include "moshi_app.h"

using namespace moshi::jni;

constexpr auto download_at = pointer<moshi_app_download>;

MOSHI_JNI(jlong, downloadOpen)
(JNIEnv* env, jclass, jbyteArray url, jbyteArray folder) {
  moshi_app_download* download = nullptr;
  ok(env,
     moshi_app_download_open(Text(env, url), Text(env, folder), &download));
  return handle(download);
}

MOSHI_JNI(jbyteArray, downloadNext)
(JNIEnv* env, jclass, jlong download, jbyteArray array, jdoubleArray numbers) {
  const Text problem(env, array);
  if (!problem) {
    return nullptr;
  }
  moshi_app_request request{};
  const moshi_status status =
      moshi_app_download_next(download_at(download), problem, &request);
  if (!ok(env, status) || status == MOSHI_END) {
    return nullptr;
  }
  put_numbers(env, numbers, request.from, request.wait_ms);
  return bytes(env, request.url);
}

MOSHI_JNI(jboolean, downloadReply)
(JNIEnv* env,
 jclass,
 jlong download,
 jint status,
 jbyteArray range,
 jbyteArray retry_after,
 jlong length) {
  return moshi_app_download_reply(
      download_at(download),
      status,
      Text(env, range),
      Text(env, retry_after),
      length);
}

MOSHI_JNI(jboolean, downloadWrite)
(JNIEnv* env, jclass, jlong download, jbyteArray array, jint count) {
  jbyte* const data = env->GetByteArrayElements(array, nullptr);
  if (data == nullptr) {
    return false;
  }
  const bool goes_on =
      moshi_app_download_write(download_at(download), data, count);
  env->ReleaseByteArrayElements(array, data, JNI_ABORT);
  return goes_on;
}

MOSHI_JNI(jlong, downloadDone)(JNIEnv*, jclass, jlong download) {
  return moshi_app_download_done(download_at(download));
}

MOSHI_JNI(jlong, downloadTotal)(JNIEnv*, jclass, jlong download) {
  return moshi_app_download_total(download_at(download));
}

MOSHI_JNI(void, downloadClose)(JNIEnv*, jclass, jlong download) {
  moshi_app_download_close(download_at(download));
}
