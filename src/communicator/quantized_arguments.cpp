#include "communicator/quantized_arguments.hpp"

#include "quantized/parameters.hpp"
#include "support/text.hpp"

namespace qccl::detail {

Device device_of(const Team& team, std::span<const QuantizedView> inputs,
                 std::span<const QuantizedView> outputs) {
  std::optional<Device> device, of_empty;
  for (const auto views : {inputs, outputs}) {
    for (const QuantizedView& view : views) {
      for (const TensorView* part : members_of(view)) team.check_memory(*part);
      const TensorView& part =
          view.data.count() > 0 || view.scale.count() == 0 ? view.data : view.scale;
      if (part.count() > 0 && device && device != part.device())
        reject("the call mixes CPU and GPU tensors");
      (part.count() > 0 ? device : of_empty) = part.device();
    }
  }
  return device.value_or(of_empty.value_or(Device::cpu));
}

void check_input(Agreement& agreement, Workspace& workspace, Stream stream,
                 const QuantizedView& input, const Layout& layout) {
  const DeviceStream on{*workspace.codec, workspace.device, stream};
  const HeldCodes held(on, layout, input);
  if (!agreement.deferred() || workspace.device == Device::cpu) {
    return check_parameters(on, held.codes, "input");
  }
  std::byte* const word = workspace.faults.reserve(sizeof(std::uint32_t));
  auto* const faults = reinterpret_cast<std::uint32_t*>(word);
  on.codec.zero(word, sizeof *faults, {stream});
  on.codec.inspect(held.codes, faults, {stream});
  agreement.faults = faults;
}

Flat float_output(const Team& team, const Call& call, const QuantizedView* input) {
  Flat output(team, call.outputs, true);
  if (output.dtype && !is_compressible(*output.dtype)) {
    reject("the output has dtype ", to_string(*output.dtype),
           ", but dequantized values are float32, float16 or bfloat16");
  }
  Aliasing aliasing(output.views.size() + 4);
  output.add_to(aliasing, 0);
  if (input != nullptr) {
    if (!layout_of(*input, "input").quantized())
      reject("input has no scale, so it cannot be dequantized");
    if (input->data.count() > 0 && output.count > 0 && input->data.device() != output.device) {
      reject("the call mixes CPU and GPU tensors");
    }
    // Past the output's positions, since no overlap with it is in place.
    const std::size_t apart = output.count * sizeof(float);
    for (const TensorView* part : members_of(*input)) aliasing.add_input(*part, apart);
  }
  aliasing.check();
  return output;
}

void add_packed(Aliasing& aliasing, std::span<const QuantizedView> views, const Table& table,
                std::size_t position, bool output) {
  for_each_part(table, views, [&](const TensorView& part, std::size_t offset) {
    output ? aliasing.add_output(part, position + offset)
           : aliasing.add_input(part, position + offset);
  });
}

std::string_view text_of(const Table& table) {
  return {reinterpret_cast<const char*>(table.bytes().data()), table.bytes().size()};
}

Table table_in(std::string_view note) {
  Table table;
  table.parse(std::as_bytes(std::span(note)));
  return table;
}

std::string compare(int a, const Table& of_a, int b, const Table& of_b) {
  const auto x = of_a.entries(), y = of_b.entries();
  if (x.size() != y.size()) {
    return disagreement("count of tensors", a, concat(x.size()), b, concat(y.size()));
  }
  for (std::size_t i = 0; i < x.size(); ++i) {
    const Layout &one = x[i].layout, &other = y[i].layout;
    if (one == other) continue;
    const std::string which = x.size() > 1 ? concat(" of tensor ", i) : "";
    if (one.dtype == other.dtype && one.count() != other.count()) {
      return disagreement("count" + which, a, concat(one.count()), b, concat(other.count()));
    }
    return disagreement((one.dtype != other.dtype ? "dtype" : "shape or scheme") + which, a,
                        to_string(one), b, to_string(other));
  }
  return {};
}

}  // namespace qccl::detail
