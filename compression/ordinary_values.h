#ifndef FEDPRESS_COMPRESSION_ORDINARY_VALUES_H_
#define FEDPRESS_COMPRESSION_ORDINARY_VALUES_H_

#include <cstddef>
#include <span>
#include <vector>

namespace fedpress {

// The positions of a sample of the values, without zeros and outliers. An outlier is over four
// times the magnitude that a tenth of the sample reaches, which a Gaussian value never is.
//
// A codec's error is judged against these values, because a few outliers can make up nearly all of
// a tensor's norm, and so hide that every other value is lost. The same values always give the
// same sample.
std::vector<size_t> SampleOrdinaryValues(std::span<const float> values);

// Its two steps, for a tensor that is not in memory: the positions to look at, ascending; and which
// of the values found there are ordinary, by their places in `sample`.
std::vector<size_t> PositionsToSample(size_t count);
std::vector<size_t> OrdinaryAmong(std::span<const float> sample);

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_ORDINARY_VALUES_H_
