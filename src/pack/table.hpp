#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "qccl/quantized.hpp"
#include "quantized/layout.hpp"

// The header and table that start a packed buffer (docs/packed.md). A list of layouts has one
// encoding, so two tables have the same bytes exactly when their layouts are equal.
namespace qccl::detail {

inline constexpr std::size_t pack_header_bytes = 24;

struct PackHeader {
  std::uint32_t version = 0;
  std::size_t tensors = 0;
  /// The header and the table together.
  std::size_t table_end = 0;
  std::size_t total_bytes = 0;
};

/// Throws ArgumentError above max_tensors.
void check_tensor_count(std::size_t tensors);

/// Reads and checks the first `pack_header_bytes` of `bytes`. Throws ArgumentError.
PackHeader parse_pack_header(std::span<const std::byte> bytes);

/// A tensor of a packed buffer, with the offsets of its parts from the start of that buffer.
struct Entry {
  Layout layout;
  PerParameter<std::size_t> parameters{};
  std::size_t data = 0;
};

/// The entry's tensor in the packed buffer at `base`.
QuantizedView view_of(const Entry& entry, std::byte* base, Device device, bool writable = true);

/// Where the next tensor's parts go.
struct Placement {
  std::size_t parameters = 0;
  std::size_t data = 0;
};

/// Walks a table that nobody vouches for, and allocates nothing.
class TableReader {
 public:
  /// Checks the whole header and table, with which `bytes` starts. Throws ArgumentError.
  explicit TableReader(std::span<const std::byte> bytes);

  const PackHeader& header() const { return header_; }
  /// Where the last parameter ends, or the table if there is none.
  std::size_t parameters_end() const { return parameters_end_; }
  /// Call it header().tensors times.
  Entry next();

 private:
  PackHeader header_;
  std::span<const std::byte> rest_;
  std::size_t index_ = 0;
  /// The version that the entries so far need.
  std::uint32_t needed_ = 1;
  std::size_t parameters_end_ = 0;
  Placement placement_;
};

/// A header and table with their entries. Filling one again reuses its memory.
class Table {
 public:
  /// From valid layouts. Throws ArgumentError if they are too many or too large.
  void assign(std::span<const Layout> layouts);
  /// From views, each checked by layout_of as `name`[index], or as `name` if there is only one.
  void assign(std::span<const QuantizedView> views, std::string_view name);
  /// From the header and table with which `bytes` starts. Throws ArgumentError if they are invalid.
  void parse(std::span<const std::byte> bytes);

  /// The header and table, with no padding after them.
  std::span<const std::byte> bytes() const { return bytes_; }
  std::span<const Entry> entries() const { return entries_; }
  /// Where the last parameter ends, or the table if there is none.
  std::size_t parameters_end() const { return parameters_end_; }
  std::size_t total_bytes() const { return total_bytes_; }

 private:
  void encode();

  std::vector<std::byte> bytes_;
  std::vector<Entry> entries_;
  std::size_t parameters_end_ = 0;
  std::size_t total_bytes_ = 0;
};

/// Calls `visit(part, offset)` for each part of the views that `table` describes, in the order in
/// which they lie in a packed buffer.
template <class Visit>
void for_each_part(const Table& table, std::span<const QuantizedView> views, Visit visit) {
  for (std::size_t i = 0; i < views.size(); ++i) {
    for (std::size_t k = 0; k < parameter_members.size(); ++k) {
      visit(views[i].*parameter_members[k], table.entries()[i].parameters[k]);
    }
  }
  for (std::size_t i = 0; i < views.size(); ++i) visit(views[i].data, table.entries()[i].data);
}

}  // namespace qccl::detail
