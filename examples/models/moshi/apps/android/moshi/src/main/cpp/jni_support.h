/*
 * Copyright (c) the executorch-moshi authors.
 *
 * This source code is licensed under the BSD-style license found in the
 * LICENSE file in the root directory of this source tree.
 */

// Text crosses as byte arrays of real UTF-8. JNI's own string functions use
// modified UTF-8, which spells characters above U+FFFF differently.

#pragma once

#include <jni.h>

#include <cstring>
#include <memory>
#include <new>

#include "moshi.h"

#define MOSHI_JNI(type, name) \
  extern "C" JNIEXPORT type JNICALL Java_executorch_moshi_Native_##name

namespace moshi::jni {

template <typename T>
T* pointer(jlong handle) {
  return reinterpret_cast<T*>(static_cast<intptr_t>(handle));
}

inline jlong handle(const void* pointer) {
  return static_cast<jlong>(reinterpret_cast<intptr_t>(pointer));
}

/// Null for null, and if an exception is pending or comes of it.
inline jbyteArray bytes(JNIEnv* env, const char* text) {
  if (text == nullptr || env->ExceptionCheck()) {
    return nullptr;
  }
  const auto size = static_cast<jsize>(std::strlen(text));
  const jbyteArray array = env->NewByteArray(size);
  if (array != nullptr) {
    env->SetByteArrayRegion(
        array, 0, size, reinterpret_cast<const jbyte*>(text));
  }
  return array;
}

/// Throws a MoshiException, unless another exception is pending.
inline void raise(JNIEnv* env, moshi_status status, const char* message) {
  const jbyteArray text = bytes(env, message);
  const jclass type =
      text ? env->FindClass("executorch/moshi/MoshiException") : nullptr;
  const jmethodID make =
      type ? env->GetMethodID(type, "<init>", "(I[B)V") : nullptr;
  const jobject error = make
      ? env->NewObject(type, make, static_cast<jint>(status), text)
      : nullptr;
  if (!env->ExceptionCheck()) {
    env->Throw(static_cast<jthrowable>(error));
  }
}

/// False, with an exception pending, if `status` is an error.
inline bool ok(JNIEnv* env, moshi_status status) {
  if (status < 0) {
    raise(env, status, moshi_last_error());
  }
  return status >= 0;
}

/// A byte array as a C string. If it cannot be made it is null, which the C API
/// refuses, and an exception is pending.
class Text {
 public:
  Text() = default;
  Text(JNIEnv* env, jbyteArray array) {
    if (env->ExceptionCheck()) {
      return;
    }
    const jsize size = env->GetArrayLength(array);
    text_.reset(new (std::nothrow) char[size + size_t{1}]());
    if (!text_) {
      raise(env, MOSHI_ERROR_MEMORY, "out of memory");
      return;
    }
    env->GetByteArrayRegion(
        array, 0, size, reinterpret_cast<jbyte*>(text_.get()));
  }

  operator const char*() const {
    return text_.get();
  }

 private:
  std::unique_ptr<char[]> text_;
};

/// A float array's elements. `release` is 0 to keep changes, or JNI_ABORT.
class Samples {
 public:
  Samples(JNIEnv* env, jfloatArray array, jint release)
      : size(env->GetArrayLength(array)),
        data(env->GetFloatArrayElements(array, nullptr)),
        env_(env),
        array_(array),
        release_(release) {}
  ~Samples() {
    if (data != nullptr) {
      env_->ReleaseFloatArrayElements(array_, data, release_);
    }
  }
  Samples(const Samples&) = delete;
  Samples& operator=(const Samples&) = delete;

  const size_t size;
  float* const data; // null if an exception is pending

 private:
  JNIEnv* const env_;
  const jfloatArray array_;
  const jint release_;
};

/// Gives back a struct's numbers. Those that cross here all fit a double.
template <typename... Numbers>
void put_numbers(JNIEnv* env, jdoubleArray array, Numbers... numbers) {
  const jdouble values[] = {static_cast<jdouble>(numbers)...};
  env->SetDoubleArrayRegion(array, 0, sizeof...(numbers), values);
}

} // namespace moshi::jni
