// The files `update` and `residual` have one layout, so that an accepted update becomes the
// residual by a rename: the tensors' chunks, an empty field, and then the index that these
// functions handle.

#ifndef FEDPRESS_CLIENT_SESSION_UPDATE_FILE_H_
#define FEDPRESS_CLIENT_SESSION_UPDATE_FILE_H_

#include <cstdint>
#include <map>
#include <string>

#include "client/session/stored_tensor.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// One tensor of an update, and so also what that leaves for the next.
struct TensorUpdate {
  // In master precision: trained - handed + residual; for a buffer, its values.
  StoredTensor values;

  // The spec and the seed with which they are encoded. The residual is what that leaves out. With
  // no spec, the values are the residual already, and none stand for zeros.
  std::string sent_as;
  uint64_t seed = 0;

  CodecState state{};       // After the update.
  std::string state_owner;  // The codec that left it; any other starts from zeros.
};

using TensorUpdates = std::map<std::string, TensorUpdate>;

// How a codec is named as a state's owner. Plug-ins choose their own ids, so one id may stand for
// another codec after a restart.
std::string OwnerName(const CodecSpec& spec);

// Call once `writer` has had all the values.
void WriteIndex(const v1::UploadHeader& header, const TensorUpdates& tensors, StateWriter& writer);

// Checks the whole file. The values stay in it.
Status ReadIndex(StateReader& reader, v1::UploadHeader& header, TensorUpdates& tensors);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_UPDATE_FILE_H_
