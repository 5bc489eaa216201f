#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/executor.hpp"
#include "engine/operand.hpp"

namespace qccl::detail {

/// Tensors of dense values, whose slots hold them as they are or in a lossy format.
class DensePayload final : public Payload {
 public:
  /// What one of a concatenation's plans holds.
  struct Section {
    Format format;
    /// Those of its own plan.
    Bounds most;
    std::size_t longest;
  };

  struct Settings {
    DTypes dtype;
    Op op = Op::sum;
    /// Of the encoded slots.
    Format format = exact;
    /// How many ranks a reduction is over.
    int ranks = 1;
    /// Of error feedback: an fp32 value for each of the input.
    const Operand* residual = nullptr;
    bool bundles = false;
    /// Empty unless the plan is a concatenation. They then replace `format`.
    std::span<const Section> sections;
    /// The concatenation's.
    Bounds most;
    /// Whether the residual is cleared where a block that this rank only decodes is not finite.
    bool clears = false;
    /// What the values really are, if `dtype` is only that of their bytes.
    std::optional<DType> holds;
  };

  DensePayload(Workspace& workspace, Stream stream, const Settings& settings, const Operand& input,
               const Operand& output);

  std::size_t bytes(const Slot& slot, std::size_t count) const override;
  lossless::Content content(const Slot& slot) const override;
  Footprint footprint(std::size_t count) const override;
  std::byte* home(const Slot& slot, Range part) const override;
  void run(std::span<const Step> steps, const Chunk& chunk) override;

  /// The format of a slot, should it be encoded.
  Format format_of(const Slot& slot) const;

  /// Puts the first round's small messages in the agreement's envelopes.
  void enclose(const Team& team, const Plan& plan, Agreement& agreement);

 private:
  /// Where a step's part of a chunk is in the input and the output, in bytes.
  struct Span {
    std::size_t input, input_bytes, output, output_bytes;
  };

  using Operands = std::span<const std::byte* const>;
  /// The parts of the scratch memory. No call needs both a host's sum and a copy of the residual.
  enum Scratch : std::uint8_t { for_input, for_output, for_host, for_residual = for_host };

  Span span_of(const Step& step, Range part) const;
  void encode(const Slot& slot, Chunk chunk, std::byte* to);
  bool fuses(const Step& step, const Chunk& chunk, Range part) const;
  /// Whether a step is a copy that a GPU had better make along with others.
  bool packs(const Step& step, const Chunk& chunk, Range part) const;
  void run_exact(const Step& step, const Chunk& chunk, Range part);
  void add_fused(const Step& step, const Chunk& chunk, Range part);
  HostTerms raw_terms(const Step& step, const Chunk& chunk);
  void run_wide(const Step& step, const Chunk& chunk, Range part);
  void fuse(std::span<const FusedStep> steps, Launch launch) const;
  void flush_fused();
  Operands operands(const Chunk& chunk, Terms slots, const std::byte* own);
  void store(FusedStep fused, const Step& step, const Chunk& chunk, Span span);
  void store_with_residual(FusedStep fused, const Step& step, const Chunk& chunk, Span span);
  float weight() const;
  const std::byte* read_input(Span span, const Chunk& chunk);
  std::byte* scratch(const Chunk& chunk, Scratch use);

  DTypes dtypes_;
  std::optional<DType> holds_;
  Op op_;
  Format format_;
  int ranks_;
  const Operand* residual_;
  std::span<const Section> sections_;
  Bounds most_;
  bool clears_;
  /// The bytes of a value of the input, and of the output, which is never narrower.
  std::size_t element_, output_element_;
  Operand input_, output_;
  Launch to_output_;
  std::vector<const std::byte*> operands_;
  /// What `fused_` points into.
  std::vector<Term> terms_;
  std::vector<const std::byte*> neighbours_;
  std::vector<FusedStep> fused_;
  /// The format of those steps.
  Format fused_format_;
  /// Whether they only pass the input on, so that what they store keeps its dtype.
  bool offering_ = false;
};

}  // namespace qccl::detail
