#include "server/publishing/published_cache.h"

#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"

namespace fedpress {
namespace {

// After this the source is asked again, for what no generation shows: an interval that has passed,
// a new key, or at a relay an admin's pick.
constexpr Milliseconds kCatalogueLifetime(1000);

}  // namespace

void PublishedCache::GetCatalogue(const CatalogueReply& reply) {
  if (auto fresh = FreshCatalogue()) return reply(*std::move(fresh));
  executor_.PostEncode([this, reply] { reply(Refresh()); });
}

std::optional<Result<SharedCatalogue>> PublishedCache::FreshCatalogue() const {
  const uint64_t generation = source_.generation();
  const MutexLock lock(mutex_);
  if (generation_ != generation || clock_.Now() - read_at_ > kCatalogueLifetime)
    return std::nullopt;
  return catalogue_;
}

Result<SharedCatalogue> PublishedCache::Refresh() {
  const MutexLock reading(reading_);
  if (auto fresh = FreshCatalogue()) return *std::move(fresh);
  const uint64_t generation = source_.generation();
  MutexLock lock(mutex_);
  SharedCatalogue held = catalogue_.ok() ? *catalogue_ : nullptr;
  lock.Unlock();
  Result<SharedCatalogue> read = source_.ReadCatalogue(held);
  if (read.ok()) {
    last_failure_.clear();
  } else {
    read = ForClients(read.status());
  }

  lock.Relock();
  read_at_ = clock_.Now();
  // While the job has not moved, the last statement still holds.
  if (std::exchange(generation_, generation) == generation && !read.ok() && held != nullptr)
    return held;
  catalogue_ = read;
  if (!read.ok() || (held != nullptr && (*read)->version == held->version)) return read;
  const Catalogue& catalogue = **read;
  std::erase_if(records_, [&](const auto& entry) {
    const WantedTensor& tensor = entry.first;
    return catalogue.tensor_ids.empty() || catalogue.tensor_ids[tensor.position] != tensor.id;
  });
  return read;
}

// Unless the job is set up wrongly, trying again may help.
Status PublishedCache::ForClients(const Status& failure) {
  if (std::exchange(last_failure_, failure.message()) != failure.message())
    log_.warn("the published model cannot be served: {}", failure.message());
  if (failure.code() == StatusCode::kFailedPrecondition) return failure;
  return Unavailable("the published model cannot be served for now: {}", failure.message());
}

bool PublishedCache::IsKept(const Catalogue& catalogue, uint32_t position, uint64_t id) const {
  if (position >= tensors_ || id == 0) return false;
  for (size_t at = position; at < catalogue.tensor_ids.size(); at += tensors_) {
    if (catalogue.tensor_ids[at] == id) return true;
  }
  return false;
}

void PublishedCache::GetRecords(std::vector<WantedTensor> wanted, const RecordsReply& reply) {
  const auto request = std::make_shared<Request>(Request{std::move(wanted), reply});
  GetCatalogue([this, request](const Result<SharedCatalogue>& catalogue) {
    if (!catalogue.ok()) return request->reply(catalogue.status());
    for (WantedTensor& tensor : request->wanted) {
      if (!IsKept(**catalogue, tensor.position, tensor.id))
        return request->reply(NotFound("the job has moved on from that model"));
      if (!IsKept(**catalogue, tensor.position, tensor.base)) tensor.base = 0;
    }
    Continue(request);
  });
}

// Returns whether the request has all that it wants.
bool PublishedCache::TakeCached(Request& request) const {
  const MutexLock lock(mutex_);
  while (request.records.size() < request.wanted.size()) {
    const auto found = records_.find(request.wanted[request.records.size()]);
    if (found == records_.end()) return false;
    request.records.push_back(found->second);
  }
  return true;
}

// One tensor at a time, so that a round's download need not wait for the whole model.
void PublishedCache::Continue(const std::shared_ptr<Request>& request) {
  if (TakeCached(*request)) return request->reply(std::move(request->records));
  executor_.PostEncode([this, request] {
    const Status read = ReadNext(*request);
    read.ok() ? Continue(request) : request->reply(read);
  });
}

Status PublishedCache::ReadNext(Request& request) {
  const MutexLock reading(reading_);
  if (TakeCached(request)) return {};
  const WantedTensor& tensor = request.wanted[request.records.size()];
  const Result<Mapping> records = source_.ReadRecords(tensor);
  if (!records.ok()) return ForClients(records.status());
  request.records.push_back(*records);
  const MutexLock lock(mutex_);
  records_.emplace(tensor, *records);
  return {};
}

}  // namespace fedpress
