// The methods of fedpress/Native.java: the C API, and its callbacks into Java.

#include <jni.h>

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "client/bindings/jvm/jni_adapter.h"
#include "fedpress/c_api.h"

namespace fedpress::jni {
namespace {

JavaVM* machine = nullptr;
jclass native_class = nullptr;

// Android's header and the JDK's differ in the type of the first parameter.
template <typename Env>
jint Attach(jint (JavaVM::*attach)(Env**, void*), JNIEnv** env) {
  return (machine->*attach)(reinterpret_cast<Env**>(env), nullptr);
}

// Lets `call` use one of Native's static methods, on any thread. Those methods throw nothing unless
// memory runs out, and the callback is then lost.
void WithMethod(const char* name, const char* signature, auto call) {
  JNIEnv* env = nullptr;
  const bool is_of_the_sdk =
      machine->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_1_6) == JNI_EDETACHED;
  if (is_of_the_sdk && Attach(&JavaVM::AttachCurrentThreadAsDaemon, &env) != JNI_OK) return;
  if (env->PushLocalFrame(4) == JNI_OK) {
    call(env, env->GetStaticMethodID(native_class, name, signature));
    env->PopLocalFrame(nullptr);
  }
  env->ExceptionClear();
  if (is_of_the_sdk) machine->DetachCurrentThread();
}

jlong NumberOf(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

void OnLog(void* hooks, bool is_warning, const char* message) {
  WithMethod("onLog", "(JZ[B)V", [&](JNIEnv* env, jmethodID method) {
    if (jbyteArray text = ToJava(env, message))
      env->CallStaticVoidMethod(native_class, method, NumberOf(hooks), is_warning, text);
  });
}

void OnProgress(void* hooks, bool is_upload, uint64_t done, uint64_t total) {
  WithMethod("onProgress", "(JZJJ)V", [&](JNIEnv* env, jmethodID method) {
    env->CallStaticVoidMethod(native_class, method, NumberOf(hooks), is_upload, done, total);
  });
}

size_t OnSign(void* hooks, const void* message, size_t bytes, void* signature) {
  std::string made;
  WithMethod("onSign", "(J[B)[B", [&](JNIEnv* env, jmethodID method) {
    jbyteArray given = ToJava(env, {static_cast<const char*>(message), bytes});
    if (given == nullptr) return;
    jobject answer = env->CallStaticObjectMethod(native_class, method, NumberOf(hooks), given);
    if (env->ExceptionCheck() == JNI_FALSE && answer != nullptr)
      made = FromJava(env, static_cast<jbyteArray>(answer));
  });
  if (made.size() > FEDPRESS_MAX_SIGNATURE_BYTES) return 0;
  return made.copy(static_cast<char*>(signature), made.size());
}

size_t OnIdToken(void* hooks, char* token) {
  std::string given;
  WithMethod("onIdToken", "(J)[B", [&](JNIEnv* env, jmethodID method) {
    jobject answer = env->CallStaticObjectMethod(native_class, method, NumberOf(hooks));
    if (env->ExceptionCheck() == JNI_FALSE && answer != nullptr)
      given = FromJava(env, static_cast<jbyteArray>(answer));
  });
  return given.size() > FEDPRESS_MAX_ID_TOKEN_BYTES ? 0 : given.copy(token, given.size());
}

void OnAbort(void* call) {
  WithMethod("onAbort", "(J)V", [&](JNIEnv* env, jmethodID method) {
    env->CallStaticVoidMethod(native_class, method, NumberOf(call));
  });
}

void OnRequest(void* hooks, fedpress_http_call* call) {
  bool is_taken = false;
  WithMethod("onRequest", "(JJ)V", [&](JNIEnv* env, jmethodID method) {
    env->CallStaticVoidMethod(native_class, method, NumberOf(hooks), NumberOf(call));
    is_taken = true;  // Even after an exception, since Java may have finished it.
  });
  if (!is_taken) fedpress_http_finish(call, FEDPRESS_UNAVAILABLE, "the JVM takes no more threads");
}

// These few stand in for functions whose parameters the adapter cannot make sense of.

void SetHooks(fedpress_options* options, intptr_t id, bool signs, bool signs_in) {
  void* hooks = reinterpret_cast<void*>(id);  // NOLINT(performance-no-int-to-ptr)
  fedpress_options_on_log(options, OnLog, hooks);
  fedpress_options_on_progress(options, OnProgress, hooks);
  fedpress_options_set_signer(options, signs ? OnSign : nullptr, hooks);
  fedpress_options_set_id_token(options, signs_in ? OnIdToken : nullptr, hooks);
  fedpress_options_set_http_client(options, OnRequest, hooks);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the adapter knows only values.
fedpress_code AddTensor(fedpress_model* model, const char* name, const char* dtype,
                        std::vector<int64_t> shape, void* data, size_t bytes) {
  return fedpress_model_add(model, name, dtype, shape.data(), shape.size(), data, bytes);
}

template <typename Owner, auto kDescribe>
std::vector<int64_t> DescribeTensor(const Owner* owner, size_t index, const char** name,
                                    const char** dtype, size_t* bytes, fedpress_role* role) {
  const int64_t* shape = nullptr;
  size_t rank = 0;
  kDescribe(owner, index, name, dtype, &shape, &rank, bytes, role);
  return {shape, shape + rank};
}

std::string_view BodyOf(const fedpress_http_call* call) {
  size_t bytes = 0;
  const void* body = fedpress_http_body(call, &bytes);
  return {static_cast<const char*>(body), bytes};
}

bool AddBody(fedpress_http_call* call, std::string_view bytes) {
  return fedpress_http_add_body(call, bytes.data(), bytes.size()) == FEDPRESS_OK;
}

fedpress_code WatchForCancel(fedpress_http_call* call) {
  return fedpress_http_on_cancel(call, OnAbort, call);
}

void BindAll(JNIEnv* env, jclass type) {
  Bind<fedpress_model_new>(env, type, "modelNew");
  Bind<AddTensor>(env, type, "modelAdd");
  Bind<fedpress_model_free>(env, type, "modelFree");

  Bind<fedpress_options_from_file>(env, type, "optionsFromFile");
  Bind<fedpress_options_from_text>(env, type, "optionsFromText");
  Bind<fedpress_options_insecure>(env, type, "optionsInsecure");
  Bind<fedpress_options_offer_codec>(env, type, "optionsOfferCodec");
  Bind<fedpress_options_set_state_dir>(env, type, "optionsSetStateDir");
  Bind<fedpress_options_set_first_model>(env, type, "optionsSetFirstModel");
  Bind<fedpress_options_set_job>(env, type, "optionsSetJob");
  Bind<fedpress_options_set_attribute>(env, type, "optionsSetAttribute");
  Bind<fedpress_options_take_kind>(env, type, "optionsTakeKind");
  Bind<fedpress_options_give_up_after>(env, type, "optionsGiveUpAfter");
  Bind<fedpress_options_require_secure_aggregation>(env, type, "optionsRequireSecureAggregation");
  Bind<fedpress_options_require_noise>(env, type, "optionsRequireNoise");
  Bind<fedpress_options_require_distributed_noise>(env, type, "optionsRequireDistributedNoise");
  Bind<fedpress_options_require_summed_reports>(env, type, "optionsRequireSummedReports");
  Bind<fedpress_options_set_max_rounds>(env, type, "optionsSetMaxRounds");
  Bind<SetHooks>(env, type, "optionsSetHooks");
  Bind<fedpress_options_ca>(env, type, "optionsCa");
  Bind<fedpress_options_server_name>(env, type, "optionsServerName");
  Bind<fedpress_options_proxy>(env, type, "optionsProxy");
  Bind<fedpress_options_free>(env, type, "optionsFree");

  Bind<fedpress_http_method>(env, type, "httpMethod");
  Bind<fedpress_http_url>(env, type, "httpUrl");
  Bind<fedpress_http_header>(env, type, "httpHeader");
  Bind<BodyOf>(env, type, "httpBody");
  Bind<fedpress_http_timeout_ms>(env, type, "httpTimeoutMillis");
  Bind<fedpress_http_add_header>(env, type, "httpAddHeader");
  Bind<fedpress_http_set_status>(env, type, "httpSetStatus");
  Bind<AddBody>(env, type, "httpAddBody");
  Bind<WatchForCancel>(env, type, "httpWatchForCancel");
  Bind<fedpress_http_finish>(env, type, "httpFinish");

  Bind<fedpress_client_new>(env, type, "clientNew");
  Bind<fedpress_client_next_task>(env, type, "clientNextTask");
  Bind<fedpress_client_check_in>(env, type, "clientCheckIn");
  Bind<fedpress_client_find_model>(env, type, "clientFindModel");
  Bind<fedpress_client_pending>(env, type, "clientPending");
  Bind<fedpress_client_discard_pending>(env, type, "clientDiscardPending");
  Bind<fedpress_client_held_version>(env, type, "clientHeldVersion");
  Bind<fedpress_client_cancel>(env, type, "clientCancel");
  Bind<fedpress_client_interrupt>(env, type, "clientInterrupt");
  Bind<fedpress_client_free>(env, type, "clientFree");

  Bind<fedpress_task_job>(env, type, "taskJob");
  Bind<fedpress_task_kind>(env, type, "taskKind");
  Bind<fedpress_task_round>(env, type, "taskRound");
  Bind<fedpress_task_rounds>(env, type, "taskRounds");
  Bind<fedpress_task_download_bytes>(env, type, "taskDownloadBytes");
  Bind<fedpress_task_version>(env, type, "taskVersion");
  Bind<fedpress_task_resumed>(env, type, "taskResumed");
  Bind<fedpress_task_time_left_ms>(env, type, "taskTimeLeftMillis");
  Bind<fedpress_task_cancelled>(env, type, "taskCancelled");
  Bind<fedpress_task_config_boolean>(env, type, "taskConfigBoolean");
  Bind<fedpress_task_config_integer>(env, type, "taskConfigInteger");
  Bind<fedpress_task_config_number>(env, type, "taskConfigNumber");
  Bind<fedpress_task_config_text>(env, type, "taskConfigText");
  Bind<fedpress_task_config_json>(env, type, "taskConfigJson");
  Bind<fedpress_task_tensor_count>(env, type, "taskTensorCount");
  Bind<DescribeTensor<fedpress_task, fedpress_task_tensor>>(env, type, "taskTensor");
  Bind<fedpress_task_tensor_same_as>(env, type, "taskTensorSameAs");
  Bind<fedpress_task_fetch>(env, type, "taskFetch");
  Bind<fedpress_task_set_metric>(env, type, "taskSetMetric");
  Bind<fedpress_task_clear_metrics>(env, type, "taskClearMetrics");
  Bind<fedpress_task_submit>(env, type, "taskSubmit");
  Bind<fedpress_task_provisional>(env, type, "taskProvisional");
  Bind<fedpress_task_reason>(env, type, "taskReason");
  Bind<fedpress_task_give_back>(env, type, "taskGiveBack");
  Bind<fedpress_task_free>(env, type, "taskFree");

  Bind<fedpress_published_job>(env, type, "publishedJob");
  Bind<fedpress_published_round>(env, type, "publishedRound");
  Bind<fedpress_published_version>(env, type, "publishedVersion");
  Bind<fedpress_published_tensor_count>(env, type, "publishedTensorCount");
  Bind<DescribeTensor<fedpress_published, fedpress_published_tensor>>(env, type, "publishedTensor");
  Bind<fedpress_published_tensor_same_as>(env, type, "publishedTensorSameAs");
  Bind<fedpress_published_fetch>(env, type, "publishedFetch");
  Bind<fedpress_published_free>(env, type, "publishedFree");
}

}  // namespace

void Throw(JNIEnv* env, fedpress_code code) {
  jmethodID fail = env->GetStaticMethodID(native_class, "fail", "(I[B)V");
  if (jbyteArray message = ToJava(env, fedpress_last_error()))
    env->CallStaticVoidMethod(native_class, fail, static_cast<jint>(code), message);
}

}  // namespace fedpress::jni

// NOLINTNEXTLINE(readability-identifier-naming): the JVM calls this.
extern "C" JNIEXPORT jint JNI_OnLoad(JavaVM* machine, void* /*reserved*/) {
  JNIEnv* env = nullptr;
  if (machine->GetEnv(reinterpret_cast<void**>(&env), JNI_VERSION_1_6) != JNI_OK) return JNI_ERR;
  jclass type = env->FindClass("fedpress/Native");
  if (type == nullptr) return JNI_ERR;
  fedpress::jni::machine = machine;
  fedpress::jni::native_class = static_cast<jclass>(env->NewGlobalRef(type));
  fedpress::jni::BindAll(env, type);
  return env->ExceptionCheck() == JNI_TRUE ? JNI_ERR : JNI_VERSION_1_6;
}
