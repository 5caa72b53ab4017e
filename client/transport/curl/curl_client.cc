#include "client/transport/curl/curl_client.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <curl/curl.h>

#include "client/transport/connection_options.h"
#include "core/errors.h"
#include "core/http.h"
#include "core/mutex.h"
#include "core/pem.h"
#include "core/system_authorities.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

using Clock = std::chrono::steady_clock;
using CurlList = std::unique_ptr<curl_slist, OpenSslDeleter<curl_slist_free_all>>;

constexpr long kBufferBytes = 128 << 10;

void Append(CurlList& list, const std::string& line) {
  if (curl_slist* longer = curl_slist_append(list.get(), line.c_str()); !list) list.reset(longer);
}

// Makes one call at a time, and keeps its connection for the next.
class CurlHandle {
 public:
  // `options` must outlive this.
  explicit CurlHandle(const ClientOptions& options) : options_(options) {
    if (multi_) curl_multi_setopt(multi_.get(), CURLMOPT_MAXCONNECTS, 1L);
  }

  bool is_usable() const { return easy_ && multi_; }

  // The next call makes a new connection, which can still resume the TLS session.
  void DistrustConnection() { is_connection_trusted_ = false; }

  Status Perform(HttpCall& call) {
    call_ = &call;
    has_head_ = false;
    error_.fill('\0');
    SetConnection();
    SetRequest(call.request());
    SetCallbacks();
    call.OnCancel([this] { curl_multi_wakeup(multi_.get()); });
    curl_multi_add_handle(multi_.get(), easy_.get());
    Status outcome = Run();
    curl_multi_remove_handle(multi_.get(), easy_.get());
    call.OnCancel(nullptr);
    PassHeadOn();
    curl_easy_reset(easy_.get());
    return outcome;
  }

 private:
  void Set(CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); }

  void SetPem(CURLoption option, const std::string& pem) {
    curl_blob blob{const_cast<char*>(pem.data()), pem.size(), CURL_BLOB_NOCOPY};
    Set(option, &blob);
  }

  void SetConnection() {
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_FRESH_CONNECT, std::exchange(is_connection_trusted_, true) ? 0L : 1L);
    Set(CURLOPT_QUICK_EXIT, 1L);  // Or else a cancelled call would wait for the name server.
    Set(CURLOPT_ERRORBUFFER, error_.data());
    Set(CURLOPT_DNS_CACHE_TIMEOUT, 1L);  // A failover may be by DNS.
    Set(CURLOPT_BUFFERSIZE, kBufferBytes);
    Set(CURLOPT_UPLOAD_BUFFERSIZE, kBufferBytes);
    Set(CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
    // Empty strings here keep the environment's settings out.
    Set(CURLOPT_NOPROXY, "");
    Set(CURLOPT_PROXY, "");
    if (!options_.proxy.empty()) {
      const Proxy proxy = *Proxy::Parse(options_.proxy);
      Set(CURLOPT_PROXY, ("http://" + proxy.address.ToString()).c_str());
      Set(CURLOPT_HTTPPROXYTUNNEL, 1L);
      proxy_headers_.reset();
      if (!proxy.authorization.empty())
        Append(proxy_headers_, "Proxy-Authorization: " + proxy.authorization);
      Set(CURLOPT_PROXYHEADER, proxy_headers_.get());
    }
    if (!options_.ca.empty()) {
      SetPem(CURLOPT_CAINFO_BLOB, options_.ca);
      Set(CURLOPT_CAINFO, nullptr);
      Set(CURLOPT_CAPATH, nullptr);
    } else if (const auto paths = SystemAuthoritiesUnknownToOpenSsl()) {
      Set(CURLOPT_CAINFO, paths->bundle.empty() ? nullptr : paths->bundle.c_str());
      Set(CURLOPT_CAPATH, paths->folder.empty() ? nullptr : paths->folder.c_str());
    }
    if (options_.insecure || options_.key.empty()) return;
    SetPem(CURLOPT_SSLCERT_BLOB, options_.certificate);
    SetPem(CURLOPT_SSLKEY_BLOB, options_.key);
  }

  // With a server name, the URL gets that, and the connection goes to the URL's own host.
  void SetUrl(std::string url) {
    if (!options_.server_name.empty()) {
      const UrlParts parts = SplitUrl(url);
      Url origin = *Url::Parse(parts.origin);
      connect_to_.reset();
      Append(connect_to_, "::" + origin.address.ToString());
      Set(CURLOPT_CONNECT_TO, connect_to_.get());
      origin.address.host = options_.server_name;
      url = origin.Origin() + parts.target;
    }
    Set(CURLOPT_URL, url.c_str());
  }

  void SetRequest(const HttpRequest& request) {
    SetUrl(request.url);
    headers_.reset();
    for (const auto& [name, value] : request.headers)
      Append(headers_, fmt::format("{}: {}", name, value));
    for (const char* left_out : {"Expect:", "Accept:"}) Append(headers_, left_out);
    Set(CURLOPT_HTTPHEADER, headers_.get());
    if (request.method != "POST") return;
    Set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    Set(CURLOPT_POSTFIELDS, request.body.data());
  }

  void SetCallbacks() {
    Set(CURLOPT_WRITEDATA, this);
    Set(
        CURLOPT_WRITEFUNCTION, +[](char* data, size_t /*one*/, size_t size, void* self) {
          auto& handle = *static_cast<CurlHandle*>(self);
          handle.PassHeadOn();
          return handle.call_->AddBody({data, size}) ? size : 0;
        });
  }

  template <typename Value>
  Value Info(CURLINFO info) const {
    Value value{};
    curl_easy_getinfo(easy_.get(), info, &value);
    return value;
  }

  void PassHeadOn() {
    if (has_head_) return;
    const auto status = Info<long>(CURLINFO_RESPONSE_CODE);
    if (status < 200) return;
    has_head_ = true;
    HttpHeaders headers;
    for (curl_header* next = nullptr;
         (next = curl_easy_nextheader(easy_.get(), CURLH_HEADER, -1, next)) != nullptr;)
      headers.emplace_back(next->name, next->value);
    call_->SetHead(static_cast<int>(status), std::move(headers));
  }

  Status Run() {
    const std::chrono::milliseconds timeout = call_->request().timeout;
    Clock::time_point moved_at = Clock::now();
    for (curl_off_t moved = 0; !call_->cancelled();) {
      int count = 0;
      if (const CURLMcode code = curl_multi_perform(multi_.get(), &count); code != CURLM_OK)
        return Unavailable("{}", curl_multi_strerror(code));
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count))
        return Outcome(done->data.result);
      const curl_off_t bytes =
          Info<curl_off_t>(CURLINFO_SIZE_UPLOAD_T) + Info<curl_off_t>(CURLINFO_SIZE_DOWNLOAD_T);
      if (std::exchange(moved, bytes) != bytes) moved_at = Clock::now();
      const auto left =
          std::chrono::ceil<std::chrono::milliseconds>(moved_at + timeout - Clock::now());
      if (left.count() <= 0) return Unavailable("the server has not answered in time");
      curl_multi_poll(multi_.get(), nullptr, 0, static_cast<int>(left.count()), nullptr);
    }
    return Cancelled("the client was cancelled");
  }

  Status Outcome(CURLcode code) const {
    if (code == CURLE_OK) return {};
    const std::string cause(Trimmed(error_[0] != '\0' ? error_.data() : curl_easy_strerror(code)));
    if (code == CURLE_SSL_CONNECT_ERROR && cause.find("wrong version number") != std::string::npos)
      return Unauthenticated("the server does not speak TLS; does it run with insecure = true?");
    if (code != CURLE_PEER_FAILED_VERIFICATION) return Unavailable("{}", cause);
    // The rest of this message differs between versions, and between names and addresses.
    if (cause.find("subject name") != std::string::npos) {
      return Unauthenticated(
          "the server's certificate is not valid for this host; dial another, or set server_name: "
          "{}",
          cause);
    }
    return Unauthenticated("{} does not vouch for the server's certificate: {}",
                           options_.ca.empty() ? "the system" : "the credentials' ca", cause);
  }

  const ClientOptions& options_;
  CurlList headers_;
  CurlList proxy_headers_;
  CurlList connect_to_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  std::unique_ptr<CURL, OpenSslDeleter<curl_easy_cleanup>> easy_{curl_easy_init()};
  std::unique_ptr<CURLM, OpenSslDeleter<curl_multi_cleanup>> multi_{curl_multi_init()};
  HttpCall* call_ = nullptr;
  bool has_head_ = false;
  bool is_connection_trusted_ = true;
};

// There are as many handles as there have been calls at once.
class CurlPool {
 public:
  explicit CurlPool(ClientOptions options) : options_(std::move(options)) {}

  // After a call has failed or was cancelled, its connection may be dead. If the network was the
  // cause, the idle ones have lost theirs too.
  void Perform(HttpCall& call) {
    std::unique_ptr<CurlHandle> handle = Take();
    if (!handle->is_usable())
      return call.Finish(Unavailable("libcurl could not start; are there free file descriptors?"));
    Status outcome = handle->Perform(call);
    if (!outcome.ok()) handle->DistrustConnection();
    MutexLock lock(mutex_);
    idle_.insert(outcome.ok() ? idle_.end() : idle_.begin(), std::move(handle));
    if (outcome.code() == StatusCode::kUnavailable)
      std::ranges::for_each(idle_, &CurlHandle::DistrustConnection);
    lock.Unlock();
    call.Finish(std::move(outcome));
  }

 private:
  std::unique_ptr<CurlHandle> Take() {
    const MutexLock lock(mutex_);
    if (idle_.empty()) return std::make_unique<CurlHandle>(options_);
    std::unique_ptr<CurlHandle> handle = std::move(idle_.back());
    idle_.pop_back();
    return handle;
  }

  const ClientOptions options_;
  Mutex mutex_;
  std::vector<std::unique_ptr<CurlHandle>> idle_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace

HttpClient MakeCurlClient(const ClientOptions& options) {
  return [pool = std::make_shared<CurlPool>(options)](const std::shared_ptr<HttpCall>& call) {
    pool->Perform(*call);
  };
}

}  // namespace fedpress::internal
