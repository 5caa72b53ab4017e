#ifndef FEDPRESS_SERVER_MODES_LATENESS_WATCH_H_
#define FEDPRESS_SERVER_MODES_LATENESS_WATCH_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "server/storage/records.h"

namespace fedpress {

// Notices clients whose tasks keep being cancelled, since their data never reaches the model.
class LatenessWatch {
 public:
  static constexpr int kTimesBeforeWarning = 3;

  // Returns the clients that have just been late that many times in a row.
  std::vector<std::string> Note(const RoundRecord& record);

 private:
  struct Streak {
    int times = 0;
    uint32_t last_round = 0;
  };
  std::map<std::string, Streak> streaks_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_LATENESS_WATCH_H_
