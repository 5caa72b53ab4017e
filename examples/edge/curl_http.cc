#include "curl_http.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include <curl/curl.h>

namespace {

struct Settings {
  std::string ca;
  std::string server_name;
  std::string proxy;
};

// Winsock announces only once that a full socket has room again, and libcurl can miss that. So on
// Windows it looks again soon after bytes have moved, and ever less often while none do.
std::chrono::milliseconds NextWait([[maybe_unused]] std::chrono::milliseconds silent_for,
                                   std::chrono::milliseconds time_left) {
#ifdef _WIN32
  return std::min<std::chrono::milliseconds>(silent_for + std::chrono::milliseconds(50), time_left);
#else
  return time_left;
#endif
}

// Makes one call at a time, on the SDK's thread.
class Connection {
 public:
  fedpress_code Perform(const Settings& settings, fedpress_http_call* call) {
    call_ = call;
    has_head_ = false;
    error_[0] = '\0';
    curl_easy_reset(easy_.get());
    SetTrust(settings);
    SetRequest();
    fedpress_http_on_cancel(call, [](void* multi) { curl_multi_wakeup(multi); }, multi_.get());
    curl_multi_add_handle(multi_.get(), easy_.get());
    const CURLcode result = Run();
    curl_multi_remove_handle(multi_.get(), easy_.get());
    PassHeadOn();
    if (result == CURLE_OK) return FEDPRESS_OK;
    message_ = error_[0] != '\0' ? error_.data() : curl_easy_strerror(result);
    return result == CURLE_PEER_FAILED_VERIFICATION ? FEDPRESS_UNAUTHENTICATED
                                                    : FEDPRESS_UNAVAILABLE;
  }

  const char* message() const { return message_.c_str(); }

 private:
  using List = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

  template <typename Value>
  void Set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }

  static void Append(List& list, const std::string& line) {
    list.reset(curl_slist_append(list.release(), line.c_str()));
  }

  std::string PartOfUrl(CURLUPart part) const {
    char* found = nullptr;
    curl_url_get(url_.get(), part, &found, 0);
    const std::unique_ptr<char, decltype(&curl_free)> owned(found, curl_free);
    return found != nullptr ? found : "";
  }

  void SetTrust(const Settings& settings) {
    curl_url_set(url_.get(), CURLUPART_URL, fedpress_http_url(call_), 0);
    if (!settings.server_name.empty()) {  // The URL gets that name, and its own host is dialled.
      connect_to_.reset();
      Append(connect_to_, "::" + PartOfUrl(CURLUPART_HOST) + ":");
      Set(CURLOPT_CONNECT_TO, connect_to_.get());
      curl_url_set(url_.get(), CURLUPART_HOST, settings.server_name.c_str(), 0);
    }
    Set(CURLOPT_CURLU, url_.get());
    Set(CURLOPT_PROXY, settings.proxy.c_str());
    Set(CURLOPT_NOPROXY, "");
    Set(CURLOPT_HTTPPROXYTUNNEL, 1L);
    if (settings.ca.empty()) return;
    curl_blob ca{const_cast<char*>(settings.ca.data()), settings.ca.size(), CURL_BLOB_COPY};
    Set(CURLOPT_CAINFO_BLOB, &ca);
    Set(CURLOPT_CAINFO, nullptr);
    Set(CURLOPT_CAPATH, nullptr);
  }

  void SetRequest() {
    headers_.reset();
    const char* name = nullptr;
    const char* value = nullptr;
    for (size_t i = 0; fedpress_http_header(call_, i, &name, &value); ++i)
      Append(headers_, std::string(name) + ": " + value);
    for (const char* left_out : {"Expect:", "Accept:"}) Append(headers_, left_out);
    Set(CURLOPT_HTTPHEADER, headers_.get());
    if (std::string(fedpress_http_method(call_)) == "POST") {
      size_t bytes = 0;
      Set(CURLOPT_POSTFIELDS, fedpress_http_body(call_, &bytes));
      Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(bytes));
    }
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_WRITEDATA, this);
    Set(
        CURLOPT_WRITEFUNCTION, +[](char* data, size_t /*one*/, size_t bytes, void* context) {
          auto& self = *static_cast<Connection*>(context);
          self.PassHeadOn();
          return fedpress_http_add_body(self.call_, data, bytes) == FEDPRESS_OK ? bytes : 0;
        });
  }

  // curl_easy_perform would notice a cancellation only once a second, and wake up as often.
  CURLcode Run() {
    using Clock = std::chrono::steady_clock;
    const std::chrono::milliseconds timeout(fedpress_http_timeout_ms(call_));
    Clock::time_point deadline = Clock::now() + timeout;
    for (curl_off_t moved = 0; !fedpress_http_cancelled(call_);) {
      int count = 0;
      if (curl_multi_perform(multi_.get(), &count) != CURLM_OK) return CURLE_FAILED_INIT;
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count))
        return done->data.result;
      curl_off_t up = 0;
      curl_off_t down = 0;
      curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_UPLOAD_T, &up);
      curl_easy_getinfo(easy_.get(), CURLINFO_SIZE_DOWNLOAD_T, &down);
      if (std::exchange(moved, up + down) != up + down) deadline = Clock::now() + timeout;
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
      if (left.count() <= 0) return CURLE_OPERATION_TIMEDOUT;
      const std::chrono::milliseconds wait = NextWait(timeout - left, left);
      curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(wait.count()), nullptr);
    }
    return CURLE_ABORTED_BY_CALLBACK;
  }

  void PassHeadOn() {
    long status = 0;
    curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
    if (status < 200 || std::exchange(has_head_, true)) return;
    for (curl_header* next = nullptr;
         (next = curl_easy_nextheader(easy_.get(), CURLH_HEADER, -1, next)) != nullptr;)
      fedpress_http_add_header(call_, next->name, next->value);
    fedpress_http_set_status(call_, static_cast<int>(status));
  }

  List headers_{nullptr, curl_slist_free_all};
  List connect_to_{nullptr, curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url_{curl_url(), curl_url_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                               curl_multi_cleanup};
  fedpress_http_call* call_ = nullptr;
  bool has_head_ = false;
  std::string message_;
};

}  // namespace

// The SDK makes two calls at once while a task is open, so there is a pool.
struct CurlHttp {
  void Perform(fedpress_http_call* call) {
    std::list<Connection> taken;
    std::unique_lock lock(mutex);
    if (idle.empty()) idle.emplace_back();
    taken.splice(taken.end(), idle, idle.begin());
    lock.unlock();
    const fedpress_code code = taken.front().Perform(settings, call);
    fedpress_http_finish(call, code, taken.front().message());
    lock.lock();
    idle.splice(code == FEDPRESS_OK ? idle.begin() : idle.end(), taken);
  }

  Settings settings;
  std::mutex mutex;
  std::list<Connection> idle;
};

CurlHttp* LendCurlHttp(fedpress_options* options) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  auto* http = new CurlHttp();
  http->settings = {fedpress_options_ca(options), fedpress_options_server_name(options),
                    fedpress_options_proxy(options)};
  fedpress_options_set_http_client(
      options,
      [](void* self, fedpress_http_call* call) { static_cast<CurlHttp*>(self)->Perform(call); },
      http);
  return http;
}

void FreeCurlHttp(CurlHttp* http) {
  delete http;
  curl_global_cleanup();
}
