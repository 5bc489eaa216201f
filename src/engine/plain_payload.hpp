#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/buffer.hpp"
#include "engine/executor.hpp"

namespace qccl::detail {

/// Tensors of plain values, whose slots hold them as they are or in a lossy format.
class PlainPayload final : public Payload {
 public:
  PlainPayload(Workspace& workspace, Stream stream, DType dtype, const Buffer& input,
               const Buffer& output);

  /// Of the encoded slots.
  Format format = exact;
  /// Of error feedback: one value for each of the input.
  float* residual = nullptr;

  std::size_t bytes(const Slot& slot, std::size_t count) const override;
  Footprint footprint(std::size_t count) const override;
  std::byte* home(const Slot& slot, Range part) const override;
  void run(std::span<const Step> steps, const Chunk& chunk) override;

  /// Puts the first round's small messages in the agreement's envelopes.
  void enclose(const Lane& lane, const Plan& plan, Agreement& agreement) const;

 private:
  /// Where a step's part of a chunk is in the input and the output, in bytes.
  struct Span {
    std::size_t input, output, bytes;
  };

  Span span_of(const Step& step, Range part) const;
  void run_exact(const Step& step, const Chunk& chunk, Range part);
  void add_fused(const Step& step, const Chunk& chunk, Range part);
  void flush_fused();
  const std::byte* read_input(Span span, const Chunk& chunk);
  std::byte* scratch(const Chunk& chunk, std::size_t half);

  std::size_t element_;
  const Buffer& input_;
  const Buffer& output_;
  Launch to_output_;
  std::vector<const std::byte*> operands_;
  std::vector<Term> terms_;
  std::vector<FusedStep> fused_;
};

}  // namespace qccl::detail
