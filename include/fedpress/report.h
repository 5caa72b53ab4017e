// What goes with an update, and what comes back for it.

#ifndef FEDPRESS_REPORT_H_
#define FEDPRESS_REPORT_H_

#include <cstdint>
#include <map>
#include <string>

namespace fedpress {

struct Report {
  // How many examples the client trained on: the update's weight in the mean. 0 to 2^40.
  int64_t examples = 0;

  // Values such as the loss; at most 256. The server keeps their weighted means. One that is not
  // finite is left out, with a warning.
  std::map<std::string, double> metrics;
};

struct Receipt {
  // The update is on the server's disk, and will be part of the round's result.
  bool accepted = false;

  // Why not, for people. It is usually that the round had closed, which is no error.
  std::string reason;

  // A relay has the update, and the root has not yet committed it. The SDK keeps the update, and
  // sends it again if need be, until the next NextTask or CheckIn has learnt its fate.
  bool provisional = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_REPORT_H_
