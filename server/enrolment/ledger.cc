#include "server/enrolment/ledger.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr const char* kLedgerExtension = ".uses1";
constexpr size_t kBatchBytes = 1 << 20;

// A clock that was ahead for a while must not give an invitation its uses back.
constexpr uint32_t kDaysKeptAfterExpiry = 30;

uint32_t DayOf(std::time_t time) { return static_cast<uint32_t>(time / (24 * 60 * 60)); }

template <typename Id>
Id IdFromHex(const std::string& hex) {
  return fedpress::Load<Id>(AsBytes(FromHex(hex).value()));
}

}  // namespace

struct Ledger::Record {
  static std::string Of(const InvitationId& invitation, const KeyId& key, uint32_t last_day) {
    Record record{invitation, key, last_day};
    record.checksum = record.ExpectedChecksum();
    return std::string(AsText(BytesOf(record)));
  }

  uint32_t ExpectedChecksum() const {
    return static_cast<uint32_t>(Hash64(BytesOf(*this).first(offsetof(Record, checksum))));
  }

  InvitationId invitation;
  KeyId key;
  uint32_t last_day;  // Of the invitation, counted from 1970.
  uint32_t checksum;
};

bool Ledger::Keys::Has(const KeyId& key) const {
  return recent.contains(key) || std::ranges::binary_search(settled, key);
}

void Ledger::Keys::Add(const KeyId& key) {
  recent.insert(key);
  if (recent.size() <= settled.size() / 16) return;
  settled.reserve(size());
  std::ranges::inplace_merge(settled, settled.insert(settled.end(), recent.begin(), recent.end()));
  recent.clear();
}

Result<std::unique_ptr<Ledger>> Ledger::Open(const Path& folder, Lease* lease, std::time_t now) {
  RETURN_IF_ERROR(MakeDirectories(folder));
  ASSIGN_OR_RETURN(std::vector<Path> earlier, ListDirectory(folder));
  std::erase_if(earlier, [](const Path& path) { return path.extension() != kLedgerExtension; });
  const Path path = folder / fmt::format("{:016x}{}", RandomId(), kLedgerExtension);
  ASSIGN_OR_RETURN(File file, File::Create(path));
  std::unique_ptr<Ledger> ledger(new Ledger(std::move(file), lease));
  Status gathered = ledger->Gather(earlier, now);
  if (gathered.ok()) gathered = SyncDirectory(folder);
  // If the lease still holds, none of those files is a successor's, and each will find this one.
  if (gathered.ok() && lease != nullptr) gathered = lease->Confirm();
  if (!gathered.ok()) {
    Discard(path);
    return gathered;
  }
  std::ranges::for_each(earlier, Discard);
  return ledger;
}

Status Ledger::Gather(const std::vector<Path>& files, std::time_t now) {
  const MutexLock disk_lock(disk_mutex_);
  const MutexLock lock(mutex_);
  for (const Path& path : files) RETURN_IF_ERROR(Load(path, now));
  std::string batch;
  for (auto& [invitation, keys] : uses_) {
    std::ranges::sort(keys.settled);
    keys.settled.erase(std::ranges::unique(keys.settled).begin(), keys.settled.end());
    keys.settled.shrink_to_fit();
    for (const KeyId& key : keys.settled) {
      batch += Record::Of(invitation, key, keys.last_day);
      if (batch.size() < kBatchBytes) continue;
      RETURN_IF_ERROR(file_.WriteAt(file_bytes_, AsBytes(batch)));
      file_bytes_ += std::exchange(batch, {}).size();
    }
  }
  RETURN_IF_ERROR(file_.WriteAt(file_bytes_, AsBytes(batch)));
  file_bytes_ += batch.size();
  return file_.Sync();
}

// Part of a record at the end is from a crash, and was never acknowledged.
Status Ledger::Load(const Path& path, std::time_t now) {
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  ASSIGN_OR_RETURN(uint64_t size, file.Size());
  size -= size % sizeof(Record);
  std::vector<Record> records;
  for (uint64_t offset = 0; offset < size; offset += kBatchBytes) {
    records.resize(std::min<uint64_t>(kBatchBytes, size - offset) / sizeof(Record));
    RETURN_IF_ERROR(file.ReadAt(offset, std::as_writable_bytes(std::span(records))));
    for (const Record& record : records) {
      if (record.checksum != record.ExpectedChecksum()) {
        ++damaged_records_;
      } else if (DayOf(now) <= uint64_t{record.last_day} + kDaysKeptAfterExpiry) {
        Keys& keys = uses_[record.invitation];
        keys.last_day = record.last_day;
        keys.settled.push_back(record.key);
      }
    }
  }
  return {};
}

Result<uint64_t> Ledger::Use(const Invitation& invitation, const DeviceKey& key) {
  const auto invitation_id = IdFromHex<InvitationId>(invitation.id);
  const auto key_id = IdFromHex<KeyId>(key.Id());
  MutexLock lock(mutex_);
  Keys& keys = uses_[invitation_id];
  if (!keys.Has(key_id)) {
    if (keys.size() >= invitation.uses) {
      return Unauthenticated("invitation {} is used up: it was for {}", invitation.id,
                             Counted(invitation.uses, "device"));
    }
    keys.Add(key_id);
    unsynced_ += Record::Of(invitation_id, key_id, DayOf(invitation.expires));
  }
  const uint64_t count = keys.size();
  lock.Unlock();
  RETURN_IF_ERROR(Flush());
  return count;
}

// After a failure the records stay, and are written again: a second sync alone might not store
// them.
Status Ledger::Flush() {
  const MutexLock disk_lock(disk_mutex_);
  MutexLock lock(mutex_);
  const std::string records = unsynced_;
  lock.Unlock();
  if (records.empty()) return {};
  RETURN_IF_ERROR(file_.WriteAt(file_bytes_, AsBytes(records)));
  RETURN_IF_ERROR(file_.Sync());
  if (lease_ != nullptr) RETURN_IF_ERROR(lease_->Confirm());
  file_bytes_ += records.size();
  lock.Relock();
  unsynced_.erase(0, records.size());
  return {};
}

}  // namespace fedpress
