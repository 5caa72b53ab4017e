// fedpress._native: the little that the Python package needs of the SDK. _native.pyi lists it.

#include <pybind11/chrono.h>

#include "client/bindings/python/python_client.h"
#include "core/safetensors_format.h"
#include "core/throwaway.h"
#include "fedpress/encoded_tensor.h"
#include "fedpress/safetensors.h"

namespace fedpress::python {
namespace {

CodecRegistry RegistryWith(const std::vector<std::string>& plugins) {
  CodecRegistry registry;
  for (const std::string& plugin : plugins) Check(registry.Load(plugin));
  return registry;
}

template <typename Call>
auto TakeWithoutGil(Call call) {
  auto result = [&] {
    const py::gil_scoped_release released;
    return call();
  }();
  return Take(std::move(result));
}

py::bytes Encode(const RawTensor& raw, const std::string& spec, uint64_t seed,
                 const std::vector<std::string>& plugins) {
  const Model model = Borrow({raw});
  const EncodeOptions options{RegistryWith(plugins), seed};
  const EncodedTensor encoded = TakeWithoutGil(
      [&] { return EncodedTensor::Encode(model.tensors.begin()->second, spec, options); });
  return AsText(encoded.bytes());
}

Tensor Decode(const py::bytes& blob, const std::vector<std::string>& plugins) {
  const ByteView bytes = AsBytes(std::string_view(blob));
  const CodecRegistry registry = RegistryWith(plugins);
  const EncodedTensor encoded =
      TakeWithoutGil([&] { return EncodedTensor::Parse(bytes, registry); });
  return TakeWithoutGil([&] { return encoded.Decode(); });
}

void Save(const std::vector<RawTensor>& tensors, Metadata metadata, const std::string& path) {
  Model model = Borrow(tensors);
  model.metadata = std::move(metadata);
  Check(WriteSafetensors(model, path));
}

py::dict Load(const std::string& path) {
  Model model = TakeWithoutGil([&] { return ReadSafetensors(path); });
  py::dict tensors;
  for (auto& [name, tensor] : model.tensors) tensors[Text(name)] = py::cast(std::move(tensor));
  return tensors;
}

void BindOptions(py::module_& module) {
  py::class_<ClientOptions>(module, "Options")
      .def(py::init())
      .def_static("read", [](const std::string& path) { return Take(ReadCredentials(path)); })
      .def_readwrite("server", &ClientOptions::server)
      .def_readwrite("server_name", &ClientOptions::server_name)
      .def_readwrite("job", &ClientOptions::job)
      .def_readwrite("proxy", &ClientOptions::proxy)
      .def_readwrite("attributes", &ClientOptions::attributes)
      .def_readwrite("require_secure_aggregation", &ClientOptions::require_secure_aggregation)
      .def_readwrite("min_cohort", &ClientOptions::min_cohort)
      .def_readwrite("min_noise_multiplier", &ClientOptions::min_noise_multiplier)
      .def_readwrite("min_distributed_noise", &ClientOptions::min_distributed_noise)
      .def_readwrite("require_summed_reports", &ClientOptions::require_summed_reports)
      .def_readwrite("max_rounds", &ClientOptions::max_rounds)
      .def_readwrite("peer_ca", &ClientOptions::peer_ca)
      .def_readwrite("ca", &ClientOptions::ca)
      .def_readwrite("certificate", &ClientOptions::certificate)
      .def_readwrite("key", &ClientOptions::key)
      .def_readwrite("insecure", &ClientOptions::insecure)
      .def_readwrite("name", &ClientOptions::name)
      .def_readwrite("codecs", &ClientOptions::codecs)
      .def_readwrite("give_up_after", &ClientOptions::give_up_after)
      .def("keep_state_in",
           [](ClientOptions& options, const std::string& path) { options.state_dir = path; })
      .def("ship_with",
           [](ClientOptions& options, const std::string& path) { options.first_model = path; })
      .def("load_codecs",
           [](ClientOptions& options, const std::vector<std::string>& plugins) {
             options.registry = RegistryWith(plugins);
           })
      .def("take_kinds",
           [](ClientOptions& options, const std::vector<uint8_t>& kinds) {
             options.kinds.clear();
             for (const uint8_t kind : kinds) options.kinds.push_back(static_cast<TaskKind>(kind));
           })
      .def("expect", [](ClientOptions& options, const std::string& name, const std::string& dtype,
                        Shape shape, uint64_t bytes) {
        options.expected_tensors.emplace(name,
                                         Take(TensorType::Named(dtype, std::move(shape), bytes)));
      });
}

}  // namespace

PYBIND11_MODULE(_native, module) {  // NOLINT: the macro's own code.
  module.attr("version") = FEDPRESS_VERSION;
  module.def("encode", Encode).def("decode", Decode).def("save", Save).def("load", Load);
  module.def("treat_files_as_throwaway", TreatFilesAsThrowaway);

  py::class_<Tensor>(module, "Tensor", py::buffer_protocol())
      .def("describe", [](const Tensor& tensor) { return Describe(tensor.type()); })
      .def_buffer([](Tensor& tensor) {
        return py::buffer_info(AsMutable<uint8_t>(tensor.bytes()).data(),
                               std::ssize(tensor.bytes()));
      });

  BindOptions(module);
  py::class_<PythonClient>(module, "Client")
      .def(py::init<ClientOptions, py::function, std::optional<py::function>,
                    std::optional<py::function>, std::optional<py::function>>())
      .def("ask", &PythonClient::Ask)
      .def("fetch", &PythonClient::Fetch)
      .def("submit", &PythonClient::Submit)
      .def("give_back", &PythonClient::GiveBack)
      .def("find_model", &PythonClient::FindModel)
      .def("fetch_published", &PythonClient::FetchPublished)
      .def("pending", &PythonClient::Pending)
      .def("discard_pending", &PythonClient::DiscardPending)
      .def("held_version", &PythonClient::HeldVersion)
      .def("milliseconds_left", &PythonClient::MillisecondsLeft)
      .def("close", &PythonClient::Close);
}

}  // namespace fedpress::python
