#ifndef FEDPRESS_SERVER_ADMIN_PARCELS_H_
#define FEDPRESS_SERVER_ADMIN_PARCELS_H_

#include <map>
#include <string>

#include "core/file.h"
#include "core/mutex.h"
#include "proto/host.pb.h"
#include "server/system/clock.h"

namespace fedpress {

// Of a parcel, or of a submitted model. A proxy that passes clients' uploads passes this too.
inline constexpr size_t kPartBytes = 512 << 10;

// Answers that are too large for one message, while their admins fetch them. Thread-safe.
class Parcels {
 public:
  // Each gives one part. A parcel goes with its last part, or when nobody has asked for a while.
  v1::Parcel Offer(Mapping contents);
  v1::Parcel Offer(std::string text);
  Result<v1::Parcel> Read(uint64_t id, uint64_t offset);

  // To be called now and then.
  void Sweep(Time now);

 private:
  struct Held {
    Mapping contents;
    Time read_at;
  };

  Mutex mutex_;
  std::map<uint64_t, Held> held_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ADMIN_PARCELS_H_
