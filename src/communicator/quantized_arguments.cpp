#include "communicator/quantized_arguments.hpp"

#include "quantized/parameters.hpp"
#include "quantized/rows.hpp"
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

std::size_t count_rows(const Layout& layout, const Name& name) {
  if (layout.dims == 0) reject(name, " has no axes, so it has no rows");
  return static_cast<std::size_t>(layout.sizes[0]);
}

void check_cuts(const Layout& layout, const Name& name, std::span<const Range> rows, bool joined) {
  const std::size_t unit = row_unit(layout);
  const auto check = [&](std::size_t rank, const char* verb, std::size_t row) {
    if (row % unit == 0) return;
    const bool parts_byte = with_rows(layout, row).count() * bits_of(layout.dtype) % 8 != 0;
    reject("rank ", rank, "'s part of ", name, " ", verb, " at row ", row, ", inside a ",
           parts_byte ? "byte" : "block", " of ", to_string(layout),
           ", which can be cut only at multiples of ", unit, " rows");
  };
  for (std::size_t rank = 0; rank < rows.size(); ++rank) {
    if (rows[rank].count == 0) continue;
    check(rank, "begins", rows[rank].offset);
    if (joined) check(rank, "ends", rows[rank].offset + rows[rank].count);
  }
}

std::vector<Range> elements_of(std::span<const Range> rows, const Layout& layout) {
  const std::size_t length = with_rows(layout, 1).count();
  std::vector<Range> elements;
  elements.reserve(rows.size());
  for (const Range part : rows) elements.push_back({part.offset * length, part.count * length});
  return elements;
}

std::optional<DType> bulk_of(const Table& table) {
  if (table.entries().empty()) return std::nullopt;
  const auto bytes = [](const Entry& entry) { return entry.layout.data_bytes(); };
  return std::ranges::max_element(table.entries(), {}, bytes)->layout.dtype;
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
