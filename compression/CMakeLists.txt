fedpress_library(fedpress_compression
  SOURCES chunk_order.cc chunking.cc codec_registry.cc codec_spec.cc frame.cc manifest.cc negotiation.cc
          codecs/none.cc codecs/quant.cc
          kernels/kernels.cc
  LINKS fedpress_core flatbuffers::flatbuffers hwy::hwy)
add_dependencies(fedpress_compression fedpress_schema)
