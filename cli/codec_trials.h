// Trying codecs on a model or an update.

#ifndef FEDPRESS_CLI_CODEC_TRIALS_H_
#define FEDPRESS_CLI_CODEC_TRIALS_H_

#include <string>
#include <utility>
#include <vector>

#include "cli/commands.h"
#include "compression/codec_spec.h"

namespace fedpress::cli {

// What one codec did to one tensor, or to several.
struct Measure {
  void Add(const Measure& other) {
    values += other.values;
    bytes += other.bytes;
    squared_error += other.squared_error;
    squared_norm += other.squared_norm;
    encode_seconds += other.encode_seconds;
    decode_seconds += other.decode_seconds;
  }

  double BitsPerValue() const { return 8 * bytes / values; }
  double RelativeError() const { return squared_error == 0 ? 0 : squared_error / squared_norm; }

  double values = 0;
  double bytes = 0;  // Of chunk records, as they travel.
  double squared_error = 0;
  double squared_norm = 0;
  double encode_seconds = 0;
  double decode_seconds = 0;
};

struct Trial {
  CodecSpec spec;
  Measure total;
  std::vector<std::pair<std::string, Measure>> layers;
  Status failure;
};

// Fills in each trial but for its spec. A codec that refuses a tensor fails only its own trial.
Status RunTrials(const CodecsArguments& arguments, std::vector<Trial>& trials);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_CODEC_TRIALS_H_
