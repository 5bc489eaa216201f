#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/agreement.hpp"
#include "engine/buffer.hpp"
#include "pack/table.hpp"
#include "quantized/device_stream.hpp"

namespace qccl::detail {

/// What the ranks of an all_to_all of rows settle before it: that their rows are laid out alike,
/// how many each gets from each, and the values of the parameters that all rows share.
///
/// A descriptor has a hash of the layouts, and the count for its recipient. A note is needed only
/// for shared parameters, and for counts that must be learnt on NCCL, where all ranks get the same
/// descriptor. So as a rule the envelopes are free to carry a small call's rows.
class RowAgreement {
 public:
  /// `expected` is empty if this rank is to learn those counts. `shared` has its own values of the
  /// shared parameters.
  RowAgreement(CallContext& context, Agreement& agreement, const Table& inputs,
               std::span<const Range> sent, std::span<const Range> expected, const Buffer& shared,
               const DeviceStream& on);

  bool has_notes() const { return has_notes_; }

  /// Once the agreement has been reached. Throws Refusal.
  Task conclude();
  /// After that, the rows from each rank.
  const std::vector<std::size_t>& counts() const { return counts_; }
  /// And the shared parameters, which this writes.
  void write_shared(const Buffer& outputs) const;

 private:
  std::string note_with(std::string_view rest) const;
  std::size_t count_in(std::string_view note, int rank) const;
  std::string_view rest_of(std::string_view note) const;
  std::string complaint() const;
  void compare_shared();

  const Team& team_;
  Agreement& agreement_;
  DeviceStream on_;
  Ranks ranks_;
  /// Those of the inputs, with no rows.
  Table layouts_;
  std::vector<std::size_t> sent_, counts_;
  bool learns_, has_notes_;
  std::string shared_;
};

}  // namespace qccl::detail
