// The server's side of SCAFFOLD (Karimireddy et al. 2020, Algorithm 1). Its control variate is a
// part of the model, so it is compressed, masked and stored as any other trainable tensor.

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"
#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

constexpr std::string_view kControlPrefix = "scaffold/";

bool IsControl(const TensorSlot& slot) { return slot.name.starts_with(kControlPrefix); }

class Scaffold final : public Strategy {
 public:
  Scaffold(double rate, size_t clients) : Strategy({.stateful_clients = clients}), rate_(rate) {}

  // Only a tensor that is trained has a use for its control.
  Status FitModel(std::span<TensorSlot> tensors) const override {
    bool has_control = false;
    for (TensorSlot& control : tensors) {
      if (!IsControl(control)) continue;
      const std::string name = control.name.substr(kControlPrefix.size());
      const auto own = std::ranges::lower_bound(tensors, name, {}, &TensorSlot::name);
      const bool is_used =
          own != tensors.end() && own->name == name && own->role == Role::kTrainable;
      if (is_used &&
          (!IsFloating(control.type.dtype()) || control.type.shape() != own->type.shape()))
        return InvalidArgument("tensor {}: expected {}, got {}", Quoted(control.name),
                               own->MasterType().ToString(), control.type.ToString());
      control.role = is_used ? Role::kTrainable : Role::kLocal;
      has_control = has_control || is_used;
    }
    if (has_control) return {};
    return InvalidArgument(
        "scaffold needs a control variate in the model: for each trainable tensor NAME, "
        "zeros named {}NAME. In Python, fedpress.scaffold.with_controls adds them",
        kControlPrefix);
  }

  // The control variate is the mean over all clients, of which only the cohort's have changed.
  void Step(const Piece& piece, std::span<double> change, State /*state*/) const override {
    const auto clients = static_cast<double>(traits().stateful_clients.value());
    const double rate = IsControl(piece.slot()) ? piece.cohort().total_weight() / clients : rate_;
    for (double& value : change) value *= rate;
  }

 private:
  double rate_;
};

}  // namespace

std::unique_ptr<Strategy> MakeScaffold(TomlReader& table, const Path& /*folder*/) {
  const std::optional<int64_t> clients = table.Integer("clients", 1, INT32_MAX);
  if (!clients) table.Fail("clients", "required: how many clients there are in all");
  return std::make_unique<Scaffold>(table.Number("learning_rate", "(0, inf)").value_or(1),
                                    clients.value_or(1));
}

}  // namespace fedpress
