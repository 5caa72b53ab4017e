#include "server/admission/transfer_queue.h"

namespace fedpress {

void TransferQueue::Enter(Transfer& transfer, Address peer, uint64_t memory) {
  std::unique_lock lock(mutex_);
  waiting_.push_back({&transfer, std::move(peer), memory});
  AdmitNext(std::move(lock));
}

bool TransferQueue::LeaveIfWaiting(Transfer& transfer) {
  std::unique_lock lock(mutex_);
  const bool was_waiting =
      waiting_.remove_if([&](const Entry& entry) { return entry.transfer == &transfer; }) > 0;
  AdmitNext(std::move(lock));
  return was_waiting;
}

void TransferQueue::Leave(Transfer& transfer) {
  std::unique_lock lock(mutex_);
  if (const auto entry = running_.extract(&transfer)) used_ -= entry.mapped().memory;
  AdmitNext(std::move(lock));
}

void TransferQueue::AdmitNext(std::unique_lock<std::mutex> lock) {
  std::vector<Transfer*> admitted;
  while (!waiting_.empty() && (running_.empty() || used_ + waiting_.front().memory <= budget_)) {
    Entry& entry = waiting_.front();
    used_ += entry.memory;
    admitted.push_back(entry.transfer);
    running_.emplace(admitted.back(), std::move(entry));
    waiting_.pop_front();
  }
  lock.unlock();
  for (Transfer* transfer : admitted) transfer->OnAdmitted();
}

std::vector<Address> TransferQueue::Patrol() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  std::vector<Address> stalled;
  for (auto& [transfer, entry] : running_) {
    const std::optional<uint64_t> bytes = listener_.BytesMoved(entry.peer);
    if (!bytes) continue;
    if (!entry.bytes_moved || *bytes >= *entry.bytes_moved + kBytesThatCountAsMoving ||
        transfer->IsWaitingForServer()) {
      entry.bytes_moved = bytes;
      entry.moved_at = now;
      transfer->OnMoving();
    } else if (now - entry.moved_at > stall_timeout_) {
      listener_.Cut(entry.peer);
      entry.moved_at = now;
      stalled.push_back(entry.peer);
    }
  }
  return stalled;
}

}  // namespace fedpress
