#ifndef FEDPRESS_SERVER_STORAGE_LEASE_H_
#define FEDPRESS_SERVER_STORAGE_LEASE_H_

#include <memory>
#include <optional>
#include <string>

#include "fedpress/status.h"

namespace fedpress {

// The right to write a state folder that several servers share, and the place of its commit
// pointer. It may end at any moment, unnoticed. Thread-safe.
class Lease {
 public:
  virtual ~Lease() = default;

  // Succeeds only if the lease was held at some moment during the call. So whoever holds it next
  // will find all that was synced before. These three fail with kUnavailable.
  virtual Status Confirm() = 0;
  virtual Result<std::optional<std::string>> ReadPointer() = 0;
  virtual Status SwapPointer(const std::string& pointer) = 0;

  // The same right, with a pointer of its own for a further job. It must not outlive this.
  virtual std::unique_ptr<Lease> ForJob(const std::string& key) = 0;

  // Once the job is gone.
  virtual Status DropPointer() = 0;

  // Where the pointer is, for an operator who has to remove it.
  virtual std::string pointer_key() const = 0;

  // By this machine's clock, which costs nothing and proves nothing. Once false, it stays so.
  virtual bool SeemsHeld() const = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_LEASE_H_
