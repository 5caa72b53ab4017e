#include "server/admin/parcels.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {

v1::Parcel Parcels::Offer(std::string text) {
  const auto owner = std::make_shared<const std::string>(std::move(text));
  return Offer(Mapping{AsBytes(*owner), owner});
}

v1::Parcel Parcels::Offer(Mapping contents) {
  const uint64_t id = RandomId();
  std::string sha256 = Sha256(AsText(contents.bytes));
  MutexLock lock(mutex_);
  held_[id] = {std::move(contents), std::chrono::steady_clock::now()};
  lock.Unlock();
  v1::Parcel parcel = *Read(id, 0);
  parcel.set_sha256(std::move(sha256));
  return parcel;
}

Result<v1::Parcel> Parcels::Read(uint64_t id, uint64_t offset) {
  MutexLock lock(mutex_);
  const auto found = held_.find(id);
  if (found == held_.end()) return FailedPrecondition("the server no longer has that; ask again");
  const Mapping contents = found->second.contents;
  const size_t size = contents.bytes.size();
  if (offset > size) return InvalidArgument("the parcel has only {} bytes", size);
  found->second.read_at = std::chrono::steady_clock::now();
  if (size - offset <= kPartBytes) held_.erase(found);
  lock.Unlock();

  v1::Parcel parcel;
  parcel.set_id(id);
  parcel.set_bytes(size);
  parcel.set_part(std::string(AsText(contents.bytes).substr(offset, kPartBytes)));
  return parcel;
}

void Parcels::Sweep(Time now) {
  const MutexLock lock(mutex_);
  std::erase_if(held_, [now](const auto& entry) {
    return now - entry.second.read_at > std::chrono::minutes(10);
  });
}

}  // namespace fedpress
