// The parts of the C API by which an app lends the SDK its HTTP client, its key and its sign-in.

#include <memory>
#include <string>
#include <utility>

#include "client/bindings/c/guard.h"
#include "core/errors.h"

// These names are C's, and pointers of any depth are compared with NULL.
// NOLINTBEGIN(readability-identifier-naming, bugprone-multi-level-implicit-pointer-conversion)

struct fedpress_http_call {
  std::shared_ptr<fedpress::HttpCall> call;
  fedpress::HttpHeaders headers;  // Of the response, until its status is set.
};

using fedpress::internal::Do;
using fedpress::internal::Guarded;

fedpress_code fedpress_options_set_signer(fedpress_options* options, fedpress_signer sign,
                                          void* context) {
  return Do({options}, [&] {
    options->sign = nullptr;
    if (sign == nullptr) return;
    options->sign = [=](std::string_view message) -> fedpress::Result<std::string> {
      std::string signature(FEDPRESS_MAX_SIGNATURE_BYTES, '\0');
      const size_t size = sign(context, message.data(), message.size(), signature.data());
      if (size == 0 || size > signature.size())
        return fedpress::Unavailable("it has given no signature");
      signature.resize(size);
      return signature;
    };
  });
}

fedpress_code fedpress_options_set_id_token(fedpress_options* options,
                                            fedpress_id_token_source id_token, void* context) {
  return Do({options}, [&] {
    options->id_token = nullptr;
    if (id_token == nullptr) return;
    options->id_token = [=]() -> fedpress::Result<std::string> {
      std::string token(FEDPRESS_MAX_ID_TOKEN_BYTES, '\0');
      const size_t size = id_token(context, token.data());
      if (size > 0 && size <= token.size()) return token.substr(0, size);
      return fedpress::Unauthenticated("the app has given no ID token");
    };
  });
}

const char* fedpress_options_ca(const fedpress_options* options) { return options->ca.c_str(); }
const char* fedpress_options_server_name(const fedpress_options* options) {
  return options->server_name.c_str();
}
const char* fedpress_options_proxy(const fedpress_options* options) {
  return options->proxy.c_str();
}

fedpress_code fedpress_options_set_http_client(fedpress_options* options,
                                               void (*start)(void* context,
                                                             fedpress_http_call* call),
                                               void* context) {
  return Do({options}, [&] {
    options->http = nullptr;
    if (start == nullptr) return;
    options->http = [=](std::shared_ptr<fedpress::HttpCall> call) {
      start(context, new fedpress_http_call{std::move(call)});
    };
  });
}

const char* fedpress_http_method(const fedpress_http_call* call) {
  return call->call->request().method.c_str();
}
const char* fedpress_http_url(const fedpress_http_call* call) {
  return call->call->request().url.c_str();
}
int64_t fedpress_http_timeout_ms(const fedpress_http_call* call) {
  return call->call->request().timeout.count();
}

bool fedpress_http_header(const fedpress_http_call* call, size_t index, const char** name,
                          const char** value) {
  const fedpress::HttpHeaders& headers = call->call->request().headers;
  if (index >= headers.size()) return false;
  *name = headers[index].first.c_str();
  *value = headers[index].second.c_str();
  return true;
}

const void* fedpress_http_body(const fedpress_http_call* call, size_t* bytes) {
  const std::string& body = call->call->request().body;
  *bytes = body.size();
  return body.data();
}

fedpress_code fedpress_http_add_header(fedpress_http_call* call, const char* name,
                                       const char* value) {
  return Do({call, name, value}, [&] { call->headers.emplace_back(name, value); });
}

fedpress_code fedpress_http_set_status(fedpress_http_call* call, int status) {
  return Do({call}, [&] { call->call->SetHead(status, call->headers); });
}

fedpress_code fedpress_http_add_body(fedpress_http_call* call, const void* data, size_t bytes) {
  return Guarded({call, bytes > 0 ? data : call}, [&] {
    const bool wants_more = call->call->AddBody({static_cast<const char*>(data), bytes});
    return wants_more ? fedpress::Status()
                      : fedpress::Cancelled("the SDK wants no more of the response");
  });
}

bool fedpress_http_cancelled(const fedpress_http_call* call) { return call->call->cancelled(); }

fedpress_code fedpress_http_on_cancel(fedpress_http_call* call, void (*abort)(void* context),
                                      void* context) {
  return Do({call}, [&] {
    const std::shared_ptr<fedpress::HttpCall> kept = call->call;  // Aborting may finish the call.
    kept->OnCancel([=] {
      if (abort != nullptr) abort(context);
    });
  });
}

// If there is no memory even for the message, dropping the call still ends it.
void fedpress_http_finish(fedpress_http_call* call, fedpress_code code, const char* message) {
  const std::unique_ptr<fedpress_http_call> owned(call);
  Do({call}, [&] {
    call->call->Finish(
        {static_cast<fedpress::StatusCode>(code), message != nullptr ? message : ""});
  });
}

// NOLINTEND(readability-identifier-naming, bugprone-multi-level-implicit-pointer-conversion)
