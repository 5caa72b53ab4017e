fedpress_library(fedpress_compression
  SOURCES chunk_order.cc chunking.cc chunkwise_plan.cc codec_registry.cc codec_spec.cc
          exact_chunk.cc flatbuffer.cc frame.cc manifest.cc negotiation.cc ordinary_values.cc
          plugin_loader.cc
          codecs/diff_sparse_quant.cc codecs/entropy.cc codecs/half.cc codecs/none.cc
          codecs/low_rank.cc codecs/quant.cc codecs/quant_choice.cc codecs/quant_chunk.cc
          codecs/threshold.cc codecs/topk.cc codecs/zstd.cc
          kernels/bit_packing.cc kernels/halves.cc kernels/kernels.cc kernels/magnitudes.cc
          kernels/matrix.cc kernels/nonzeros.cc kernels/rans.cc
          low_rank/budget.cc low_rank/format.cc low_rank/singular_vectors.cc low_rank/tensor_plan.cc
  LINKS fedpress_core flatbuffers::flatbuffers hwy::hwy zstd::libzstd_shared)
if(NOT FEDPRESS_EDGE)
  target_sources(fedpress_compression PRIVATE encoded_tensor.cc)
endif()
add_dependencies(fedpress_compression fedpress_schema)
# Codecs share the names of their private parts, and Highway includes its file several times.
file(GLOB codecs CONFIGURE_DEPENDS codecs/*.cc)
set_source_files_properties(${codecs} kernels/halves.cc kernels/kernels.cc kernels/matrix.cc
                            kernels/nonzeros.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
