#include "pack/pack.hpp"

#include <algorithm>

#include "pack/table.hpp"
#include "qccl/pack.hpp"
#include "support/text.hpp"
#include "tensor/check.hpp"

namespace qccl {
namespace detail {
namespace {

Table table_of(std::span<const QuantizedView> tensors) {
  Table table;
  table.assign(tensors, "tensors");
  return table;
}

void check_packable(const Site& site, const Table& table, std::span<const QuantizedView> tensors,
                    std::span<std::byte> buffer) {
  const TensorView output(buffer.data(), {std::ssize(buffer)}, {}, site.device);
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const QuantizedView& tensor = tensors[i];
    const Name name = name_in_list("tensors", i, tensors.size());
    site.check_device(tensor, name);
    site.check_parameters(codes_of(table.entries()[i].layout, tensor), name);
    if (overlap(tensor, output)) reject(name, " shares memory with the buffer");
  }
}

/// `buffer` has exactly the size that the table gives.
void write_packed(const Site& site, const Table& table, std::span<const QuantizedView> tensors,
                  std::span<std::byte> buffer) {
  const Launch launch = site.launch(buffer.size());
  std::size_t end = table.bytes().size();
  site.codec.copy(table.bytes().data(), buffer.data(), end, launch);
  const auto append = [&](const TensorView& part, std::size_t offset) {
    if (offset != end) site.codec.zero(buffer.data() + end, offset - end, launch);
    end = offset + part.bytes();
    if (end != offset) site.codec.gather(strided(part), 0, part.bytes(), &buffer[offset], launch);
  };
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    append(tensors[i].scale, table.entries()[i].scale);
    append(tensors[i].zero_point, table.entries()[i].zero_point);
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) append(tensors[i].data, table.entries()[i].data);
  site.codec.synchronize(site.stream);
}

/// Checks all that follows the table but the tensors' data, in which any bytes are valid.
void check_body(const Site& site, TableReader reader, std::span<const std::byte> buffer) {
  std::vector<std::byte> spare_head;
  std::vector<std::byte> spare_gap;
  const auto head = site.fetch(buffer.data(), reader.parameters_end(), spare_head);
  const auto skip = [&](std::size_t& end, std::size_t offset, std::size_t bytes) {
    const auto gap = offset <= head.size()
                         ? head.subspan(end, offset - end)
                         : site.fetch(buffer.data() + end, offset - end, spare_gap);
    if (std::ranges::any_of(gap, [](std::byte byte) { return byte != std::byte{0}; })) {
      reject("the packed buffer is inconsistent: its padding before byte ", offset, " is not zero");
    }
    end = offset + bytes;
  };

  auto* parameters = const_cast<std::byte*>(head.data());
  Placement end{reader.header().table_end, reader.parameters_end()};
  for (std::size_t i = 0; i < reader.header().tensors; ++i) {
    const auto [layout, scale, zero_point, data] = reader.next();
    skip(end.parameters, scale, layout.scale_bytes());
    skip(end.parameters, zero_point, layout.zero_point_bytes());
    skip(end.data, data, layout.data_bytes());
    check_parameters(codes_of(layout, nullptr, parameters + scale, parameters + zero_point),
                     {"packed tensor", i});
  }
}

}  // namespace

std::span<std::byte> pack(const Site& site, std::span<const QuantizedView> tensors,
                          std::span<std::byte> buffer) {
  const Table table = table_of(tensors);
  if (buffer.size() < table.total_bytes()) {
    reject("the buffer has ", buffer.size(), " bytes, and the tensors need ", table.total_bytes());
  }
  buffer = buffer.first(table.total_bytes());
  check_packable(site, table, tensors, buffer);
  write_packed(site, table, tensors, buffer);
  return buffer;
}

std::vector<QuantizedView> unpack(const Site& site, std::span<const std::byte> buffer) {
  std::vector<std::byte> spare;
  const PackHeader header = parse_pack_header(
      site.fetch(buffer.data(), std::min(buffer.size(), pack_header_bytes), spare));
  if (buffer.size() != header.total_bytes) {
    reject("the packed buffer is ", buffer.size() < header.total_bytes ? "truncated" : "overlong",
           ": it has ", buffer.size(), " bytes, and its header says ", header.total_bytes);
  }
  TableReader reader(site.fetch(buffer.data(), header.table_end, spare));
  check_body(site, reader, buffer);

  std::vector<QuantizedView> views;
  views.reserve(header.tensors);
  while (views.size() < header.tensors) {
    views.push_back(view_of(reader.next(), buffer.data(), site.device));
  }
  return views;
}

}  // namespace detail

std::size_t packed_bytes(const QuantizedViews& tensors) {
  return detail::in_call("packed_bytes",
                         [&] { return detail::table_of(tensors.views()).total_bytes(); });
}

std::span<std::byte> pack(const QuantizedViews& tensors, std::span<std::byte> buffer) {
  return detail::in_call(
      "pack", [&] { return detail::pack(detail::host_site(), tensors.views(), buffer); });
}

std::vector<std::byte> pack(const QuantizedViews& tensors) {
  return detail::in_call("pack", [&] {
    const detail::Table table = detail::table_of(tensors.views());
    detail::check_packable(detail::host_site(), table, tensors.views(), {});
    std::vector<std::byte> buffer(table.total_bytes());
    detail::write_packed(detail::host_site(), table, tensors.views(), buffer);
    return buffer;
  });
}

std::vector<QuantizedView> unpack(std::span<const std::byte> buffer) {
  return detail::in_call("unpack", [&] { return detail::unpack(detail::host_site(), buffer); });
}

}  // namespace qccl
