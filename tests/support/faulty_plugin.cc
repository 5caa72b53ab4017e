// The example's plug-in, with the name or interface version that the build gives it.

#include "examples/sign_codec/sign_codec.h"
#include "fedpress/codec_plugin.h"

extern "C" const FedpressCodecTable* FedpressGetCodecTable() {
  static FedpressCodecTable table = *fedpress::internal::CodecExporter<example::SignCodec>::Table();
  table.id = 2000;
  table.name = PLUGIN_NAME;
  table.interface_version = PLUGIN_INTERFACE_VERSION;
  return &table;
}
