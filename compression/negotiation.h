// What a client can do, and which of a job's codecs it therefore gets.

#ifndef FEDPRESS_COMPRESSION_NEGOTIATION_H_
#define FEDPRESS_COMPRESSION_NEGOTIATION_H_

#include <set>
#include <span>
#include <string>

#include "compression/codec_spec.h"
#include "core/bytes.h"

namespace fedpress {

inline constexpr const char* kPatchesFeature = "patches";
inline constexpr const char* kSecureAggregationFeature = "secure_aggregation";
inline constexpr const char* kClientNoiseFeature = "client_noise";
inline constexpr const char* kSecureSumsFeature = "secure_sums";
inline constexpr const char* kDistributedNoiseFeature = "distributed_noise";
inline constexpr const char* kFirstModelFeature = "first_model";  // The app has shipped with one.

// schema/capabilities.fbs, parsed.
struct Capabilities {
  // Every codec of the registry, and every feature that does not depend on the app.
  static Capabilities Full(const CodecRegistry& registry);

  // Empty bytes declare nothing beyond the defaults.
  static Result<Capabilities> Parse(ByteView bytes);
  std::string Serialize() const;

  // Six bytes that Parse takes too, which a server gives a client to send in place of its list.
  // Empty if the list has a plug-in.
  std::string Abbreviate() const;

  std::set<CodecId> download;
  std::set<CodecId> upload;
  bool trains = true;
  bool evaluates = false;
  std::set<std::string, std::less<>> features;

  bool operator==(const Capabilities&) const = default;
};

// The first of the job's codecs that the client has. Every client has `none`, so this fails only
// for a list without it, and then says what the job wanted.
Result<CodecSpec> Negotiate(std::span<const CodecSpec> preferred, const std::set<CodecId>& offered);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_NEGOTIATION_H_
