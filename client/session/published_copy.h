#ifndef FEDPRESS_CLIENT_SESSION_PUBLISHED_COPY_H_
#define FEDPRESS_CLIENT_SESSION_PUBLISHED_COPY_H_

#include <cstdint>
#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "client/session/headway.h"
#include "client/session/state_folder.h"
#include "client/session/tensor_store.h"
#include "client/transport/transport.h"
#include "compression/frame.h"
#include "compression/manifest.h"
#include "fedpress/client.h"
#include "schema/published_generated.h"

namespace fedpress::internal {

// The client's copy of one job's published model. It is apart from the model that the client trains
// on, and keeps itself in the state folder. It holds no values whose digest it has not checked.
class PublishedCopy {
 public:
  // `job` is a name, or empty for the server's main job. The rest must outlive this.
  PublishedCopy(const ClientOptions& options, const StateFolder& folder, std::string job);

  // One attempt to learn what is published. Fails with kNotFound if nothing is, and then changes
  // nothing; nor does any other failure.
  Status Find(Transport& transport, const std::stop_token& stop);

  // These are of the model that was last found.
  const std::string& job() const { return statement_.job; }
  uint32_t round() const { return statement_.round; }
  uint64_t version() const;
  const Manifest& manifest() const { return manifest_; }

  // The positions of the tensors that `weights` needs, and that are not held; one for each id.
  std::vector<uint32_t> Missing(const Model& weights);

  // Whether the tensor has no older values to build on, so that the device's own might help.
  bool IsWithoutBase(uint32_t position) const { return bases_[position] == 0; }

  // Takes such values: as the tensor if they are the published ones, and otherwise, unless it is
  // frozen, as its base.
  Status Adopt(uint32_t position, ByteView values);

  // One attempt to fetch some of those that are missing. If the job no longer keeps them, it finds
  // the model that has taken their place instead.
  Status Download(std::vector<uint32_t> positions, Transport& transport, Headway& headway,
                  const std::stop_token& stop);

  // Copies the model into tensors that have passed CheckFitsJob, once none is missing. Fails with
  // kDataLoss if some turn out damaged; they are then missing.
  Status HandOver(Model& weights);

  // Lets go of open files.
  void Close() { tensors_.Close(); }

 private:
  // Where a download has got to.
  struct Cursor {
    std::vector<uint32_t> positions;
    size_t tensor = 0;
    uint32_t chunk = 0;
    bool resumes = false;      // The tensor has chunks of an earlier download.
    bool starts_over = false;  // It has failed, perhaps for what the client held of it.
  };

  Status Accept(const v1::Publication& publication);
  Status Use(std::string statement, std::string manifest, std::string digests);
  void Save();
  void Warn(const std::string& message) const;
  void CountUses();
  void DropBase(uint32_t position);
  Status Take(const ChunkRecord& record, Cursor& cursor);
  Status Store(const ChunkRecord& record);
  std::string_view DigestOf(uint32_t position) const;

  const ClientOptions& options_;
  const StateFolder& state_;
  const std::string asked_job_;
  const Path folder_;  // Empty without a state folder.
  TensorStore tensors_;

  std::string token_;
  std::string statement_bytes_;
  schema::StatementT statement_;
  std::string manifest_bytes_;
  Manifest manifest_;
  std::string digests_;
  std::vector<uint64_t> ids_;          // By position.
  std::vector<uint64_t> bases_;        // By position: the id of older values that are held, or 0.
  std::map<uint64_t, uint32_t> uses_;  // How often each id is in those two.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_PUBLISHED_COPY_H_
