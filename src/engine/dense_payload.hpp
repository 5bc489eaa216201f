#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/buffer.hpp"
#include "engine/executor.hpp"

namespace qccl::detail {

/// Tensors of dense values, whose slots hold them as they are or in a lossy format.
class DensePayload final : public Payload {
 public:
  struct Settings {
    DType dtype;
    Op op = Op::sum;
    /// Of the encoded slots.
    Format format = exact;
    /// How many ranks a reduction is over.
    int ranks = 1;
    /// Of error feedback: one value for each of the input.
    float* residual = nullptr;
    bool bundles = false;
  };

  DensePayload(Workspace& workspace, Stream stream, const Settings& settings, const Buffer& input,
               const Buffer& output);

  std::size_t bytes(const Slot& slot, std::size_t count) const override;
  Footprint footprint(std::size_t count) const override;
  std::byte* home(const Slot& slot, Range part) const override;
  void run(std::span<const Step> steps, const Chunk& chunk) override;

  /// Puts the first round's small messages in the agreement's envelopes.
  void enclose(const Team& team, const Plan& plan, Agreement& agreement);

 private:
  /// Where a step's part of a chunk is in the input and the output, in bytes.
  struct Span {
    std::size_t input, output, bytes;
  };

  using Operands = std::span<const std::byte* const>;
  /// The parts of the scratch memory.
  enum Scratch : std::uint8_t { for_input, for_output, for_host };

  Span span_of(const Step& step, Range part) const;
  void encode(const Slot& slot, Chunk chunk, std::byte* to);
  /// Whether a step is a copy that a GPU had better make along with others.
  bool packs(const Step& step, const Chunk& chunk, Range part) const;
  void run_exact(const Step& step, const Chunk& chunk, Range part);
  void add_fused(const Step& step, const Chunk& chunk, Range part);
  void run_wide(const Step& step, const Chunk& chunk, Range part);
  void fuse(std::span<const FusedStep> steps, Launch launch) const;
  void flush_fused();
  Operands operands(const Chunk& chunk, Terms slots, const std::byte* own);
  void store(FusedStep fused, const Step& step, const Chunk& chunk, Span span);
  float weight() const;
  const std::byte* read_input(Span span, const Chunk& chunk);
  std::byte* scratch(const Chunk& chunk, Scratch use);

  DType dtype_;
  Op op_;
  Format format_;
  int ranks_;
  float* residual_;
  std::size_t element_;
  const Buffer& input_;
  const Buffer& output_;
  Launch to_output_;
  std::vector<const std::byte*> operands_;
  /// What `fused_` points into.
  std::vector<Term> terms_;
  std::vector<const std::byte*> neighbours_;
  std::vector<FusedStep> fused_;
};

}  // namespace qccl::detail
