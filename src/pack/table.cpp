#include "pack/table.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "qccl/pack.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 4> magic{'Q', 'C', 'C', 'L'};
constexpr std::uint32_t latest_version = 2;
constexpr std::size_t parameter_alignment = 8;

struct StoredHeader {
  std::array<char, 4> magic;
  std::uint32_t version;
  std::uint32_t tensors;
  std::uint32_t table_bytes;
  std::uint64_t total_bytes;
};
static_assert(sizeof(StoredHeader) == pack_header_bytes);

/// An entry's fixed part. Its block or block sizes, if it has any, and its sizes follow it.
struct StoredEntry {
  DType dtype;
  DType scale;       // byte, if there is none
  DType zero_point;  // likewise
  std::uint8_t dims;
  std::uint8_t grouping;
};
constexpr std::uint8_t per_tensor = 0, per_block = 1, first_axis = 2, per_block_shape = 0x40;
/// Added to any grouping.
constexpr std::uint8_t has_tensor_scale = 0x80;

constexpr std::size_t max_number_bytes = 9;  // 63 bits
constexpr std::size_t max_entry_bytes = sizeof(StoredEntry) + 2 * max_dims * max_number_bytes;

// The first is TensorView's limit. Below both, no sum of sizes overflows.
constexpr std::int64_t max_elements = std::int64_t{1} << 52;
constexpr std::size_t max_total_bytes = std::size_t{1} << 60;

std::byte* write_number(std::int64_t number, std::byte* out) {
  for (; number >= 0x80; number >>= 7) *out++ = static_cast<std::byte>(number | 0x80);
  *out++ = static_cast<std::byte>(number);
  return out;
}

/// The first version that could hold a layout. A list is written in the first that holds it, so
/// that as many releases as possible can read it.
std::uint32_t version_for(const Layout& layout) {
  const bool second = layout.has_block_shape() || layout.tensor_scale ||
                      layout.dtype > DType::uint4 ||
                      (layout.scale && bits_of(*layout.scale) == 8) ||
                      (layout.zero_point && is_compressible(*layout.zero_point));
  return second ? 2 : 1;
}

std::byte* write_layout(const Layout& layout, std::byte* out) {
  std::uint8_t grouping = layout.has_block_shape() ? per_block_shape : per_tensor;
  if (layout.block != 0) grouping = per_block;
  if (layout.axis) grouping = first_axis + *layout.axis;
  if (layout.tensor_scale) grouping += has_tensor_scale;
  const StoredEntry entry{layout.dtype, layout.scale.value_or(DType::byte),
                          layout.zero_point.value_or(DType::byte), layout.dims, grouping};
  std::memcpy(out, &entry, sizeof entry);
  out += sizeof entry;
  if (layout.block != 0) out = write_number(layout.block, out);
  for (const std::int64_t size : layout.block_shape()) out = write_number(size, out);
  for (const std::int64_t size : layout.shape()) out = write_number(size, out);
  return out;
}

const std::byte* take(std::span<const std::byte>& rest, std::size_t bytes, const Name& name) {
  if (rest.size() < bytes) reject("the packed table ends inside ", name);
  const std::byte* taken = rest.data();
  rest = rest.subspan(bytes);
  return taken;
}

std::int64_t read_number(std::span<const std::byte>& rest, const Name& name) {
  std::int64_t number = 0;
  for (std::size_t i = 0; i < max_number_bytes; ++i) {
    const auto byte = std::to_integer<std::int64_t>(*take(rest, 1, name));
    if (byte == 0 && i != 0) break;
    number |= (byte & 0x7f) << (7 * i);
    if (byte < 0x80) return number;
  }
  reject(name, " has a malformed size or block");
}

/// Fills a default `layout`.
void read_layout(std::span<const std::byte>& rest, std::size_t index, Layout& layout) {
  const Name name{"packed tensor", index};
  StoredEntry entry{};
  std::memcpy(&entry, take(rest, sizeof entry, name), sizeof entry);
  if (bits_of(entry.dtype) == 0) {
    reject(name, " has the unknown dtype ", static_cast<int>(entry.dtype));
  }
  if (entry.dims > max_dims) {
    reject(name, " has ", int{entry.dims}, " dimensions: the limit is ", max_dims);
  }
  layout.dtype = entry.dtype;
  layout.dims = entry.dims;
  if (entry.scale != DType::byte) layout.scale = entry.scale;
  if (entry.zero_point != DType::byte) layout.zero_point = entry.zero_point;
  layout.tensor_scale = entry.grouping >= has_tensor_scale;
  const int grouping = entry.grouping % has_tensor_scale;
  const auto read_block = [&] {
    const std::int64_t block = read_number(rest, name);
    if (block == 0) reject(name, " has a block of 0");
    return block;
  };
  if (grouping == per_block) {
    layout.block = read_block();
  } else if (grouping == per_block_shape) {
    if (entry.dims == 0) reject(name, " has a block shape but no dimensions");
    std::generate_n(layout.block_sizes.begin(), entry.dims, read_block);
  } else if (grouping != per_tensor) {
    const int axis = grouping - first_axis;
    if (axis >= entry.dims)
      reject(name, " has axis ", axis, " but ", int{entry.dims}, " dimensions");
    layout.axis = static_cast<std::uint8_t>(axis);
  }

  std::int64_t extent = 1;
  for (std::size_t d = 0; d < layout.dims; ++d) {
    layout.sizes[d] = read_number(rest, name);
    if (__builtin_mul_overflow(extent, std::max<std::int64_t>(layout.sizes[d], 1), &extent) ||
        extent > max_elements) {
      reject(name, " has more than 2^52 elements");
    }
  }
  check_layout(layout, name);
}

std::size_t reserve(std::size_t& end, std::size_t bytes, std::size_t alignment) {
  const std::size_t start = (end + alignment - 1) & ~(alignment - 1);
  end = start + bytes;
  if (end > max_total_bytes) reject("the packed tensors take more than 2^60 bytes");
  return start;
}

void place(Entry& entry, Placement& next) {
  const Layout& layout = entry.layout;
  const auto bytes = layout.bytes_of_parameters(layout.groups());
  const PerParameter<bool> present{layout.tensor_scale, layout.quantized(),
                                   layout.zero_point.has_value()};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    entry.parameters[i] = reserve(next.parameters, bytes[i], present[i] ? parameter_alignment : 1);
  }
  entry.data = reserve(next.data, layout.data_bytes(), pack_alignment);
}

/// Data is placed from 0 while the end of the parameters is unknown. This is where it really
/// starts.
std::size_t data_start(std::size_t tensors, std::size_t parameters_end) {
  return tensors == 0 ? parameters_end : round_up(parameters_end, pack_alignment);
}

}  // namespace

void check_tensor_count(std::size_t tensors) {
  if (tensors > max_tensors)
    reject("the list has ", tensors, " tensors: the limit is ", max_tensors);
}

PackHeader parse_pack_header(std::span<const std::byte> bytes) {
  const std::size_t known = std::min(bytes.size(), magic.size());
  if (known != 0 && std::memcmp(bytes.data(), magic.data(), known) != 0) {
    reject("this is not a packed buffer: it does not start with \"QCCL\"");
  }
  if (bytes.size() < pack_header_bytes) {
    reject("the packed buffer is truncated: it has ", bytes.size(), " bytes, and its header needs ",
           pack_header_bytes);
  }
  StoredHeader stored{};
  std::memcpy(&stored, bytes.data(), sizeof stored);
  if (stored.version == 0 || stored.version > latest_version) {
    reject("the packed buffer has version ", stored.version, ": this qccl reads versions 1 to ",
           latest_version);
  }
  check_tensor_count(stored.tensors);
  const PackHeader header{stored.version, stored.tensors, pack_header_bytes + stored.table_bytes,
                          stored.total_bytes};
  if (stored.table_bytes < header.tensors * sizeof(StoredEntry) ||
      stored.table_bytes > header.tensors * max_entry_bytes ||
      header.table_end > header.total_bytes) {
    reject("the packed header is inconsistent: it claims ", header.tensors, " tensors, a table of ",
           stored.table_bytes, " bytes and ", header.total_bytes, " bytes in all");
  }
  return header;
}

QuantizedView view_of(const Entry& entry, std::byte* base, Device device, bool writable) {
  const auto [whole, scale, zero_point] = entry.parameters;
  return view_of(entry.layout, base + entry.data, {base + whole, base + scale, base + zero_point},
                 device, writable);
}

TableReader::TableReader(std::span<const std::byte> bytes) : header_(parse_pack_header(bytes)) {
  if (bytes.size() < header_.table_end) {
    reject("the packed buffer is truncated: it has ", bytes.size(),
           " bytes, and its table ends at ", header_.table_end);
  }
  const auto table = bytes.first(header_.table_end).subspan(pack_header_bytes);
  rest_ = table;
  placement_ = {.parameters = header_.table_end};
  while (index_ < header_.tensors) next();
  if (!rest_.empty()) reject("the packed table has ", rest_.size(), " bytes after its last tensor");
  if (needed_ != header_.version) {
    reject("the packed buffer is inconsistent: it has version ", header_.version,
           ", and its tensors are those of version ", needed_);
  }

  parameters_end_ = placement_.parameters;
  const std::size_t start = data_start(header_.tensors, parameters_end_);
  if (start + placement_.data != header_.total_bytes) {
    reject("the packed buffer is inconsistent: its tensors take ", start + placement_.data,
           " bytes, and its header says ", header_.total_bytes);
  }
  rest_ = table;
  index_ = 0;
  placement_ = {header_.table_end, start};
}

Entry TableReader::next() {
  Entry entry;
  read_layout(rest_, index_++, entry.layout);
  needed_ = std::max(needed_, version_for(entry.layout));
  place(entry, placement_);
  return entry;
}

void Table::assign(std::span<const Layout> layouts) {
  check_tensor_count(layouts.size());
  entries_.resize(layouts.size());
  for (std::size_t i = 0; i < layouts.size(); ++i) entries_[i].layout = layouts[i];
  encode();
}

void Table::assign(std::span<const QuantizedView> views, std::string_view name) {
  check_tensor_count(views.size());
  entries_.resize(views.size());
  for (std::size_t i = 0; i < views.size(); ++i) {
    entries_[i].layout = layout_of(views[i], name_in_list(name, i, views.size()));
  }
  encode();
}

void Table::parse(std::span<const std::byte> bytes) {
  TableReader reader(bytes);
  entries_.resize(reader.header().tensors);
  for (Entry& entry : entries_) entry = reader.next();
  bytes_.assign(bytes.data(), bytes.data() + reader.header().table_end);
  parameters_end_ = reader.parameters_end();
  total_bytes_ = reader.header().total_bytes;
}

void Table::encode() {
  std::size_t end = pack_header_bytes;
  std::uint32_t version = 1;
  bytes_.resize(std::max(bytes_.size(), end));
  for (const Entry& entry : entries_) {
    version = std::max(version, version_for(entry.layout));
    if (bytes_.size() < end + max_entry_bytes) bytes_.resize(2 * (end + max_entry_bytes));
    end = static_cast<std::size_t>(write_layout(entry.layout, &bytes_[end]) - bytes_.data());
  }
  bytes_.resize(end);

  Placement next{.parameters = end};
  for (Entry& entry : entries_) place(entry, next);
  parameters_end_ = next.parameters;
  const std::size_t start = data_start(entries_.size(), parameters_end_);
  for (Entry& entry : entries_) entry.data += start;
  total_bytes_ = start + next.data;

  const StoredHeader header{magic, version, static_cast<std::uint32_t>(entries_.size()),
                            static_cast<std::uint32_t>(end - pack_header_bytes), total_bytes_};
  std::memcpy(bytes_.data(), &header, sizeof header);
}

}  // namespace qccl::detail
