// The codec as a shared library, for the stock server.

#include "fedpress/codec_plugin.h"
#include "sign_codec.h"

FEDPRESS_EXPORT_CODEC(example::SignCodec)
