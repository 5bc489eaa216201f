#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "engine/buffer.hpp"
#include "engine/executor.hpp"
#include "quantized/layout.hpp"

namespace qccl::detail {

/// Quantized inputs that are dequantized where they arrive.
///
/// A slot of codes holds a chunk's, and just the parameters that they use, so no rank need
/// hold all of a peer's. A raw slot holds results in the output's dtype.
class QuantizedPayload final : public Payload {
 public:
  /// A rank's tensor, and where its values start in the output.
  struct Source {
    Source(const Layout& layout, std::size_t start = 0)  // NOLINT(*-explicit-constructor)
        : layout(layout), grouping(layout.grouping()), start(start) {}

    Layout layout;
    Grouping grouping;
    std::size_t start;
    /// Its parameters, end to end, if they have been sent ahead.
    std::byte* parameters = nullptr;
    /// Set if it is some rows of this rank's input, and `start` is then where they are in that.
    const QuantizedView* part = nullptr;
  };

  struct Settings {
    /// Of the output, and of raw slots.
    DType dtype;
    Op op = Op::sum;
    /// The plan covers the tensors from this element on.
    std::size_t base = 0;
    /// If set, results are quantized with these parameters, whose first group starts at `base`.
    const Codes* requantize = nullptr;
    /// If set, results only widen the reach of the groups of `requantize`.
    Reach* reach = nullptr;
  };

  /// `sources` has an entry for each origin of a slot, or one for all. `input` is this rank's, if
  /// it has one.
  QuantizedPayload(Workspace& workspace, Stream stream, const Settings& settings,
                   std::span<const Source> sources, const QuantizedView* input,
                   const Buffer& output);

  std::size_t bytes(const Slot& slot, std::size_t count) const override;
  lossless::Content content(const Slot& slot) const override;
  Footprint footprint(std::size_t count) const override;
  std::byte* home(const Slot& slot, Range part) const override;
  void run(std::span<const Step> steps, const Chunk& chunk) override;

 private:
  const Source& source_of(int rank) const;
  Codes fill(int rank, std::size_t position, std::size_t count, std::byte* to) const;
  void gather_terms(const Step& step, const Chunk& chunk, Range part, std::byte* spare);
  void run(const Step& step, const Chunk& chunk, Range part);

  Settings settings_;
  std::span<const Source> sources_;
  const QuantizedView* input_;
  Buffer codes_;
  const Buffer& output_;
  Launch to_output_;
  std::vector<Codes> terms_;
};

/// Where groups interleave, every chunk would carry many parameters that others carry too. This
/// sends them once instead, if there is room, by the plan that `move` makes from each source's
/// range of bytes.
Task send_parameters_ahead(CallContext& context, Workspace& workspace, Stream stream,
                           std::span<QuantizedPayload::Source> sources, const QuantizedView* input,
                           std::function<Plan(std::span<const Range>)> move);

}  // namespace qccl::detail
