// The C interface through which a shared library offers a codec. It mirrors fedpress/codec.h, which
// gives the contracts. From C++, use FEDPRESS_EXPORT_CODEC in fedpress/codec_plugin.h instead.

#ifndef FEDPRESS_CODEC_TABLE_H_
#define FEDPRESS_CODEC_TABLE_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FEDPRESS_CODEC_INTERFACE_VERSION 1

// NUL-terminated.
struct FedpressCodecText {
  char text[512];
};

struct FedpressCodecSettings {
  size_t count;
  const char* const* keys;
  const char* const* values;
};

struct FedpressCodecTraits {
  bool unbiased;
  bool updates_only;
  struct FedpressCodecText unfit_for_training;
};

// A chunk; for `plan`, the whole tensor.
struct FedpressCodecChunk {
  uint8_t dtype;  // A number of fedpress/dtype.h.
  size_t rank;
  const int64_t* shape;
  uint64_t first;
  size_t count;
};

struct FedpressCodecPlan {
  void* handle;
  double error_bound;
  double residual_limit;
};

// A function that returns bool gives true, or false after saying why in `error`.
struct FedpressCodecTable {
  uint32_t interface_version;  // Comes first in every version.
  uint16_t id;
  const char* name;
  const char* summary;
  bool lossless;

  bool (*check)(const struct FedpressCodecSettings* settings, struct FedpressCodecTraits* traits,
                struct FedpressCodecText* error);
  bool (*plan)(const struct FedpressCodecSettings* settings,
               const struct FedpressCodecChunk* tensor, const void* values, uint64_t seed,
               void* state, struct FedpressCodecPlan* plan, struct FedpressCodecText* error);
  void (*free_plan)(void* handle);

  // `size` comes in as the room in `out`, and goes out as the bytes used.
  bool (*encode)(const void* handle, const struct FedpressCodecChunk* chunk, void* out,
                 size_t* size, struct FedpressCodecText* error);
  bool (*decode)(const struct FedpressCodecChunk* chunk, const void* encoded, size_t size,
                 void* out, struct FedpressCodecText* error);

  // These two may be null; fedpress then uses `decode`.
  bool (*validate)(const struct FedpressCodecChunk* chunk, const void* encoded, size_t size,
                   struct FedpressCodecText* error);
  bool (*accumulate)(const struct FedpressCodecChunk* chunk, const void* encoded, size_t size,
                     double weight, double* sum, struct FedpressCodecText* error);
};

// The one symbol that a plug-in exports. The table must last as long as the process.
__attribute__((visibility("default"))) const struct FedpressCodecTable* FedpressGetCodecTable(void);

#ifdef __cplusplus
}
#endif

#endif  // FEDPRESS_CODEC_TABLE_H_
