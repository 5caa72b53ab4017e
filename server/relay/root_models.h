#ifndef FEDPRESS_SERVER_RELAY_ROOT_MODELS_H_
#define FEDPRESS_SERVER_RELAY_ROOT_MODELS_H_

#include <stop_token>

#include "server/modes/open_round.h"
#include "server/publishing/model_source.h"
#include "server/relay/root.h"
#include "server/storage/store.h"

namespace fedpress {

// The published model, as a relay gets it from its root. The root has signed and encoded it, and
// the relay only passes the bytes on.
class RootModels final : public ModelSource {
 public:
  // All must outlive this.
  RootModels(Root& root, const Store& store, const CurrentRound& current)
      : root_(root), store_(store), current_(current) {}

  // Ends the calls that are under way, and all later ones.
  void Dismiss() { stop_.request_stop(); }

  uint64_t generation() const override;
  Result<SharedCatalogue> ReadCatalogue(const SharedCatalogue& held) override;
  Result<Mapping> ReadRecords(const WantedTensor& tensor) override;

 private:
  Root& root_;
  const Store& store_;
  const CurrentRound& current_;
  std::stop_source stop_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RELAY_ROOT_MODELS_H_
