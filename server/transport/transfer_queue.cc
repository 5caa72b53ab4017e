#include "server/transport/transfer_queue.h"

namespace fedpress {

void TransferQueue::Enter(Transfer& transfer, std::string client, Link link, uint64_t memory) {
  MutexLock lock(mutex_);
  waiting_.push_back({&transfer, std::move(client), std::move(link), memory});
  lock.Unlock();
  AdmitNext();
}

bool TransferQueue::LeaveIfWaiting(Transfer& transfer) {
  MutexLock lock(mutex_);
  const bool was_waiting =
      waiting_.remove_if([&](const Entry& entry) { return entry.transfer == &transfer; }) > 0;
  lock.Unlock();
  AdmitNext();
  return was_waiting;
}

void TransferQueue::Leave(Transfer& transfer) {
  MutexLock lock(mutex_);
  if (const auto entry = running_.extract(&transfer)) {
    used_ -= entry.mapped().memory;
    if (--running_by_client_[entry.mapped().client] == 0)
      running_by_client_.erase(entry.mapped().client);
  }
  lock.Unlock();
  AdmitNext();
}

bool TransferQueue::IsIdle() {
  const MutexLock lock(mutex_);
  return running_.empty();
}

void TransferQueue::AdmitNext() {
  MutexLock lock(mutex_);
  std::vector<Transfer*> admitted;
  for (auto next = waiting_.begin();
       next != waiting_.end() && (running_.empty() || used_ + next->memory <= budget_);) {
    if (int& running = running_by_client_[next->client]; running < kMostRunningPerClient) {
      ++running;
      used_ += next->memory;
      admitted.push_back(next->transfer);
      running_.emplace(admitted.back(), std::move(*next));
      next = waiting_.erase(next);
    } else {
      ++next;
    }
  }
  lock.Unlock();
  for (Transfer* transfer : admitted) transfer->OnAdmitted();
}

std::vector<Address> TransferQueue::CutStalled() {
  const MutexLock lock(mutex_);
  const Time now = std::chrono::steady_clock::now();
  std::vector<Address> stalled;
  for (auto& [transfer, entry] : running_) {
    const std::optional<uint64_t> bytes = listener_.BytesMoved(entry.link);
    if (!bytes) continue;
    const bool moves = !entry.bytes_moved ||
                       *bytes >= *entry.bytes_moved + kBytesThatCountAsMoving ||
                       transfer->IsWaitingForServer();
    if (moves && !transfer->IsRevoked()) {
      entry.bytes_moved = bytes;
      entry.moved_at = now;
      transfer->OnMoving();
    } else if (now - entry.moved_at > stall_timeout_) {
      listener_.Cut(entry.link);
      entry.moved_at = now;
      stalled.push_back(entry.link.peer);
    }
  }
  return stalled;
}

}  // namespace fedpress
