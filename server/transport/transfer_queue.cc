#include "server/transport/transfer_queue.h"

#include <algorithm>

namespace fedpress {

void TransferQueue::Enter(Transfer& transfer, uint64_t job, std::string client, Link link,
                          uint64_t memory) {
  MutexLock lock(mutex_);
  lanes_[job].waiting.push_back({&transfer, job, std::move(client), std::move(link), memory});
  lock.Unlock();
  AdmitNext();
}

bool TransferQueue::LeaveIfWaiting(Transfer& transfer) {
  MutexLock lock(mutex_);
  bool was_waiting = false;
  for (auto& [job, lane] : lanes_) {
    was_waiting |=
        lane.waiting.remove_if([&](const Entry& entry) { return entry.transfer == &transfer; }) > 0;
  }
  lock.Unlock();
  AdmitNext();
  return was_waiting;
}

void TransferQueue::Leave(Transfer& transfer) {
  MutexLock lock(mutex_);
  if (const auto entry = running_.extract(&transfer)) {
    Lane& lane = lanes_[entry.mapped().job];
    --lane.running;
    lane.used -= entry.mapped().memory;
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

Transfer* TransferQueue::AdmitOne() {
  const auto may_run = [this](const Entry& entry) FEDPRESS_REQUIRES(mutex_) {
    const auto running = running_by_client_.find(entry.client);
    return running == running_by_client_.end() || running->second < kMostRunningPerClient;
  };
  Lane* poorest = nullptr;
  std::list<Entry>::iterator next;
  for (auto& [job, lane] : lanes_) {
    if (poorest != nullptr && lane.used >= poorest->used) continue;
    if (const auto first = std::ranges::find_if(lane.waiting, may_run);
        first != lane.waiting.end()) {
      poorest = &lane;
      next = first;
    }
  }
  if (poorest == nullptr || (poorest->running > 0 && used_ + next->memory > budget_))
    return nullptr;
  ++running_by_client_[next->client];
  ++poorest->running;
  poorest->used += next->memory;
  used_ += next->memory;
  Transfer* transfer = next->transfer;
  running_.emplace(transfer, std::move(*next));
  poorest->waiting.erase(next);
  return transfer;
}

void TransferQueue::AdmitNext() {
  MutexLock lock(mutex_);
  std::vector<Transfer*> admitted;
  while (Transfer* transfer = AdmitOne()) admitted.push_back(transfer);
  std::erase_if(lanes_, [](const auto& entry) {
    return entry.second.running == 0 && entry.second.waiting.empty();
  });
  lock.Unlock();
  for (Transfer* transfer : admitted) transfer->OnAdmitted();
}

std::vector<Address> TransferQueue::CutStalled() {
  const MutexLock lock(mutex_);
  const Time now = std::chrono::steady_clock::now();
  std::vector<Address> stalled;
  for (auto& [transfer, entry] : running_) {
    if (transfer->HasLostJob()) listener_.Cut(entry.link);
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
