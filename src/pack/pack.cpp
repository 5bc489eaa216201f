#include "pack/pack.hpp"

#include <algorithm>

#include "pack/table.hpp"
#include "qccl/pack.hpp"
#include "support/text.hpp"

namespace qccl {
namespace detail {
namespace {

Table table_of(std::span<const QuantizedView> tensors) {
  Table table;
  table.assign(tensors, "tensors");
  return table;
}

void check_packable(const DeviceStream& on, std::span<const QuantizedView> tensors,
                    std::span<std::byte> buffer) {
  const TensorView output(buffer.data(), {std::ssize(buffer)}, {}, on.device);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const QuantizedView& tensor = tensors[i];
    const Name name = name_in_list("tensors", i, tensors.size());
    on.check_device(tensor, name);
    if (overlap(tensor, output)) reject(name, " shares memory with the buffer");
  }
}

/// `buffer` has exactly the size that the table gives.
void write_packed(const DeviceStream& on, const Table& table,
                  std::span<const QuantizedView> tensors, std::span<std::byte> buffer) {
  const Launch launch = on.launch(buffer.size());
  std::size_t end = table.bytes().size();
  on.codec.copy(table.bytes().data(), buffer.data(), end, launch);
  for_each_part(table, tensors, [&](const TensorView& part, std::size_t offset) {
    if (offset != end) on.codec.zero(buffer.data() + end, offset - end, launch);
    end = offset + part.bytes();
    if (end != offset) on.codec.gather(strided(part), 0, part.bytes(), &buffer[offset], launch);
  });
  on.codec.synchronize(on.stream);
}

void check_padding(const DeviceStream& on, TableReader reader, std::span<const std::byte> buffer) {
  std::vector<std::byte> spare_head;
  std::vector<std::byte> spare_gap;
  const auto head = on.fetch(buffer.data(), reader.parameters_end(), spare_head);
  const auto skip = [&](std::size_t& end, std::size_t offset, std::size_t bytes) {
    const auto gap = offset <= head.size() ? head.subspan(end, offset - end)
                                           : on.fetch(buffer.data() + end, offset - end, spare_gap);
    if (std::ranges::any_of(gap, [](std::byte byte) { return byte != std::byte{0}; })) {
      reject("the packed buffer is inconsistent: its padding before byte ", offset, " is not zero");
    }
    end = offset + bytes;
  };

  Placement end{reader.header().table_end, reader.parameters_end()};
  for (std::size_t i = 0; i < reader.header().tensors; ++i) {
    const auto [layout, parameters, data] = reader.next();
    const auto bytes = layout.bytes_of_parameters(layout.groups());
    for (std::size_t k = 0; k < bytes.size(); ++k) skip(end.parameters, parameters[k], bytes[k]);
    skip(end.data, data, layout.data_bytes());
  }
}

}  // namespace

std::span<std::byte> pack(const DeviceStream& on, std::span<const QuantizedView> tensors,
                          std::span<std::byte> buffer) {
  const Table table = table_of(tensors);
  if (buffer.size() < table.total_bytes()) {
    reject("the buffer has ", buffer.size(), " bytes, and the tensors need ", table.total_bytes());
  }
  buffer = buffer.first(table.total_bytes());
  check_packable(on, tensors, buffer);
  write_packed(on, table, tensors, buffer);
  return buffer;
}

std::vector<QuantizedView> unpack(const DeviceStream& on, std::span<const std::byte> buffer) {
  std::vector<std::byte> spare;
  const PackHeader header =
      parse_pack_header(on.fetch(buffer.data(), std::min(buffer.size(), pack_header_bytes), spare));
  if (buffer.size() != header.total_bytes) {
    reject("the packed buffer is ", buffer.size() < header.total_bytes ? "truncated" : "overlong",
           ": it has ", buffer.size(), " bytes, and its header says ", header.total_bytes);
  }
  TableReader reader(on.fetch(buffer.data(), header.table_end, spare));
  check_padding(on, reader, buffer);

  std::vector<QuantizedView> views;
  views.reserve(header.tensors);
  while (views.size() < header.tensors) {
    views.push_back(view_of(reader.next(), const_cast<std::byte*>(buffer.data()), on.device,
                            /*writable=*/false));
  }
  return views;
}

}  // namespace detail

std::size_t packed_bytes(const QuantizedViews& tensors) {
  return detail::in_call("packed_bytes",
                         [&] { return detail::table_of(tensors.views()).total_bytes(); });
}

std::span<std::byte> pack(const QuantizedViews& tensors, std::span<std::byte> buffer) {
  return detail::in_call("pack",
                         [&] { return detail::pack(detail::on_host(), tensors.views(), buffer); });
}

std::vector<std::byte> pack(const QuantizedViews& tensors) {
  return detail::in_call("pack", [&] {
    const detail::Table table = detail::table_of(tensors.views());
    detail::check_packable(detail::on_host(), tensors.views(), {});
    std::vector<std::byte> buffer(table.total_bytes());
    detail::write_packed(detail::on_host(), table, tensors.views(), buffer);
    return buffer;
  });
}

std::vector<QuantizedView> unpack(std::span<const std::byte> buffer) {
  return detail::in_call("unpack", [&] { return detail::unpack(detail::on_host(), buffer); });
}

}  // namespace qccl
