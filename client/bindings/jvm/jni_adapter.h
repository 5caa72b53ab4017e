// Makes a native Java method of a C function. Handles and integers are `long`, text is UTF-8 in a
// `byte[]`, an output is an array of one element, and a failure is an exception.
//
// JNI's own strings would not do: they are not UTF-8 outside the basic plane.

#ifndef FEDPRESS_CLIENT_BINDINGS_JVM_JNI_ADAPTER_H_
#define FEDPRESS_CLIENT_BINDINGS_JVM_JNI_ADAPTER_H_

#include <jni.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "fedpress/c_api.h"

namespace fedpress::jni {

inline jbyteArray ToJava(JNIEnv* env, std::string_view bytes) {
  const auto size = static_cast<jsize>(bytes.size());
  jbyteArray array = env->NewByteArray(size);
  if (array != nullptr)
    env->SetByteArrayRegion(array, 0, size, reinterpret_cast<const jbyte*>(bytes.data()));
  return array;
}

inline std::string FromJava(JNIEnv* env, jbyteArray array) {
  std::string bytes(env->GetArrayLength(array), '\0');
  env->GetByteArrayRegion(array, 0, static_cast<jsize>(bytes.size()),
                          reinterpret_cast<jbyte*>(bytes.data()));
  return bytes;
}

// Throws in Java, for this thread's last failure.
void Throw(JNIEnv* env, fedpress_code code);

template <typename T>
concept Handle = std::is_pointer_v<T> && std::is_class_v<std::remove_pointer_t<T>>;

// How a C type crosses. An object of this holds an argument for the length of the call.
template <typename T>
struct Java {
  using Type = std::conditional_t<std::is_same_v<T, bool>, jboolean,
                                  std::conditional_t<std::is_same_v<T, double>, jdouble, jlong>>;
  static std::string Signature() {
    return std::is_same_v<T, bool> ? "Z" : std::is_same_v<T, double> ? "D" : "J";
  }
  static Type Wrap(JNIEnv* /*env*/, T value) { return static_cast<Type>(value); }
  Java(JNIEnv* /*env*/, Type given) : value(static_cast<T>(given)) {}
  T get() const { return value; }
  T value;
};

template <Handle T>
struct Java<T> {
  using Type = jlong;
  static std::string Signature() { return "J"; }
  static Type Wrap(JNIEnv* /*env*/, T value) { return reinterpret_cast<intptr_t>(value); }
  Java(JNIEnv* /*env*/, Type given)
      : value(reinterpret_cast<T>(static_cast<intptr_t>(given))) {}  // NOLINT(performance-*)
  T get() const { return value; }
  T value;
};

template <>
struct Java<const char*> {
  using Type = jbyteArray;
  static std::string Signature() { return "[B"; }
  static Type Wrap(JNIEnv* env, const char* text) { return ToJava(env, text); }
  Java(JNIEnv* env, Type given) : value(FromJava(env, given)) {}
  const char* get() const { return value.c_str(); }
  std::string value;
};

template <>
struct Java<std::string_view> {
  using Type = jbyteArray;
  static std::string Signature() { return "[B"; }
  static Type Wrap(JNIEnv* env, std::string_view bytes) { return ToJava(env, bytes); }
  Java(JNIEnv* env, Type given) : value(FromJava(env, given)) {}
  std::string_view get() const { return value; }
  std::string value;
};

template <>
struct Java<std::vector<int64_t>> {
  using Type = jlongArray;
  static std::string Signature() { return "[J"; }
  static Type Wrap(JNIEnv* env, const std::vector<int64_t>& numbers) {
    const std::vector<jlong> longs(numbers.begin(), numbers.end());
    jlongArray array = env->NewLongArray(static_cast<jsize>(longs.size()));
    if (array != nullptr)
      env->SetLongArrayRegion(array, 0, static_cast<jsize>(longs.size()), longs.data());
    return array;
  }
  Java(JNIEnv* env, Type given) : value(env->GetArrayLength(given)) {
    env->GetLongArrayRegion(given, 0, static_cast<jsize>(value.size()), value.data());
  }
  std::vector<int64_t> get() const { return {value.begin(), value.end()}; }
  std::vector<jlong> value;
};

// A direct buffer.
template <>
struct Java<void*> {
  using Type = jobject;
  static std::string Signature() { return "Ljava/nio/Buffer;"; }
  Java(JNIEnv* env, Type given) : value(env->GetDirectBufferAddress(given)) {}
  void* get() const { return value; }
  void* value;
};

// An output. It is stored when the call has returned, and before a failure is thrown.
template <typename T>
  requires(!std::is_class_v<T>)
struct Java<T*> {
  using Type = jarray;
  static std::string Signature() { return "[" + Java<T>::Signature(); }
  Java(JNIEnv* env, Type given) : env(env), array(given) {}
  Java(const Java&) = delete;
  Java& operator=(const Java&) = delete;
  ~Java() {
    if (env->ExceptionCheck() == JNI_TRUE) return;
    if constexpr (std::is_same_v<T, const char*>) {
      if (jbyteArray text = value != nullptr ? ToJava(env, value) : nullptr)
        env->SetObjectArrayElement(static_cast<jobjectArray>(array), 0, text);
    } else if (void* element = env->GetPrimitiveArrayCritical(array, nullptr)) {
      *static_cast<Java<T>::Type*>(element) = Java<T>::Wrap(env, value);
      env->ReleasePrimitiveArrayCritical(array, element, 0);
    }
  }
  T* get() { return &value; }
  JNIEnv* env;
  jarray array;
  T value{};
};

template <auto kFunction, typename = decltype(+kFunction)>
struct Method;

template <auto kFunction, typename Result, typename... Arguments>
struct Method<kFunction, Result (*)(Arguments...)> {
  static constexpr bool kIsVoid = std::is_void_v<Result> || std::is_same_v<Result, fedpress_code>;

  static std::string Signature() {
    const std::string arguments = (std::string("(") + ... + Java<Arguments>::Signature());
    if constexpr (kIsVoid) {
      return arguments + ")V";
    } else {
      return arguments + ")" + Java<Result>::Signature();
    }
  }

  static auto Call(JNIEnv* env, jclass /*type*/, Java<Arguments>::Type... given) {
    const auto call = [&] { return kFunction(Java<Arguments>(env, given).get()...); };
    if constexpr (std::is_void_v<Result>) {
      call();
    } else if constexpr (kIsVoid) {
      const fedpress_code code = call();
      if (code != FEDPRESS_OK && env->ExceptionCheck() == JNI_FALSE) Throw(env, code);
    } else {
      return Java<Result>::Wrap(env, call());
    }
  }
};

// Gives `type`'s static native method of this name its code. A mismatch leaves an exception.
template <auto kFunction>
void Bind(JNIEnv* env, jclass type, std::string name) {
  std::string signature = Method<kFunction>::Signature();
  const JNINativeMethod method{name.data(), signature.data(),
                               reinterpret_cast<void*>(&Method<kFunction>::Call)};
  if (env->ExceptionCheck() == JNI_FALSE) env->RegisterNatives(type, &method, 1);
}

}  // namespace fedpress::jni

#endif  // FEDPRESS_CLIENT_BINDINGS_JVM_JNI_ADAPTER_H_
