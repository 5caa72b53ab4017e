#include "server/aggregation/strategies/built_in.h"

namespace fedpress {

std::map<std::string, decltype(&MakeFedAvg)> StrategyMakers() {
  return {{"external", MakeExternal}, {"fedadagrad", MakeFedAdagrad},
          {"fedadam", MakeFedAdam},   {"fedavg", MakeFedAvg},
          {"fedavgm", MakeFedAvgM},   {"fedbuff", MakeFedBuff},
          {"fedprox", MakeFedProx},   {"fedyogi", MakeFedYogi},
          {"median", MakeMedian},     {"trimmed_mean", MakeTrimmedMean}};
}

}  // namespace fedpress
