#ifndef FEDPRESS_SERVER_TRANSPORT_TRANSFER_QUEUE_H_
#define FEDPRESS_SERVER_TRANSPORT_TRANSFER_QUEUE_H_

#include <list>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "core/mutex.h"
#include "server/transport/listener.h"

namespace fedpress {

// An upload or a download, as the queue sees it.
class Transfer {
 public:
  virtual ~Transfer() = default;

  // Its turn has come.
  virtual void OnAdmitted() = 0;

  // Bytes have moved on its connection. Called under the queue's lock.
  virtual void OnMoving() = 0;

  // Time that the server takes is no stall of the client's.
  virtual bool IsWaitingForServer() const { return false; }

  virtual bool IsRevoked() const = 0;

  // Its job is closing, and cannot until the transfer has ended.
  virtual bool HasLostJob() const = 0;
};

// Keeps the transfers under way within a budget of memory; the others wait. Room goes to the job
// that has least of it, and within a job in order. It cuts the connection of a transfer that
// stalls, however long a slow one takes. Thread-safe.
class TransferQueue {
 public:
  // No client may take the whole budget. It gets two, since its first may be on a dead connection.
  static constexpr int kMostRunningPerClient = 2;

  TransferQueue(Listener& listener, uint64_t budget, Time::duration stall_timeout)
      : listener_(listener), budget_(budget), stall_timeout_(stall_timeout) {}

  // Calls OnAdmitted now or later. One transfer of each job may always run, whatever its `memory`.
  void Enter(Transfer& transfer, uint64_t job, std::string client, Link link, uint64_t memory);

  // True if it was waiting; OnAdmitted will then never be called.
  bool LeaveIfWaiting(Transfer& transfer);

  // Needed before a transfer that was admitted is destroyed.
  void Leave(Transfer& transfer);

  bool IsIdle();

  // To be called a few times in each stall_timeout. Returns the peers that it has cut for stalling.
  std::vector<Address> CutStalled();

 private:
  struct Entry {
    Transfer* transfer;
    uint64_t job;
    std::string client;
    Link link;
    uint64_t memory;
    std::optional<uint64_t> bytes_moved;
    Time moved_at;
  };

  // One job's part of the queue.
  struct Lane {
    std::list<Entry> waiting;
    size_t running = 0;
    uint64_t used = 0;
  };

  void AdmitNext();
  Transfer* AdmitOne() FEDPRESS_REQUIRES(mutex_);

  Listener& listener_;
  const uint64_t budget_;
  const Time::duration stall_timeout_;

  Mutex mutex_;
  std::map<uint64_t, Lane> lanes_ FEDPRESS_GUARDED_BY(mutex_);  // By job.
  std::unordered_map<Transfer*, Entry> running_ FEDPRESS_GUARDED_BY(mutex_);
  std::unordered_map<std::string, int> running_by_client_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t used_ FEDPRESS_GUARDED_BY(mutex_) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_TRANSFER_QUEUE_H_
