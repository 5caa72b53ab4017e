#include "core/foreign_formats.h"

#include <string_view>

#include "core/text.h"

namespace fedpress {

std::string DescribeForeignFormat(const Path& path, ByteView contents) {
  // A zip archive names its first member near its start.
  const std::string_view start = AsText(contents).substr(0, 512);
  const std::string extension = Lowercase(path.extension().string());
  const bool is_zip = start.starts_with("PK\x03\x04");
  const bool looks_like_safetensors = start.size() > 8 && start[8] == '{';
  const bool is_pickle = start.starts_with('\x80') && !looks_like_safetensors;

  if (start.starts_with("version https://git-lfs")) {
    return "this is a Git LFS pointer, not the model itself. Fetch the model with `git lfs pull`";
  }
  if (extension == ".npz" || (is_zip && start.find(".npy") != std::string_view::npos)) {
    return "this is a NumPy .npz archive, and fedpress reads safetensors. Convert it in Python: "
           "safetensors.numpy.save_file(dict(numpy.load(FILE)), \"model.safetensors\")";
  }
  if (extension == ".h5" || extension == ".keras" || start.starts_with("\x89HDF")) {
    return "this is a Keras model, and fedpress reads safetensors. Load it in Python, then: "
           "safetensors.numpy.save_file({w.path: w.numpy() for w in model.weights}, "
           "\"model.safetensors\")";
  }
  if (is_zip || is_pickle ||
      (!looks_like_safetensors &&
       (extension == ".pt" || extension == ".pth" || extension == ".ckpt"))) {
    return "this looks like a PyTorch checkpoint, and fedpress reads safetensors. Convert it in "
           "Python: state = torch.load(FILE, map_location=\"cpu\", weights_only=True); "
           "safetensors.torch.save_file(state.get(\"state_dict\", state), \"model.safetensors\")";
  }
  return "";
}

}  // namespace fedpress
