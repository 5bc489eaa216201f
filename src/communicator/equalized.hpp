#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "communicator/arrange.hpp"
#include "engine/call.hpp"
#include "engine/operand.hpp"

namespace qccl::detail {

/// What an Equalizer has learned.
struct EqualizerState {
  /// What it is valid for.
  std::uint64_t layout;
  std::weak_ptr<const void> team;
  std::shared_ptr<Codec> codec;

  std::vector<ArrangedTensor> tensors;
  /// In the codec's memory, which `memory` owns.
  Arrangement arrangement;
  std::shared_ptr<std::byte> memory;
  std::uint64_t calls = 0;
};

/// The part of a dense call that its Equalizer takes over. The list is arranged into sections,
/// whose plans run side by side. Now and then, the ranks first bring their scales up to date.
class EqualizedCall {
 public:
  /// `shards` is this rank's part of the list. Changes nothing, and throws ArgumentError.
  EqualizedCall(CallContext& context, const Call& call, const Signature& signature,
                std::span<const TensorView> shards);

  /// If not, no tensor is compressed, and the call is an ordinary exact one.
  bool lossy() const { return layout_.lossy(); }
  /// Equal on ranks that would arrange the list alike and have the same scales. It has 24 bits, and
  /// is never 0.
  std::uint32_t fingerprint() const;

  /// `residual` may be null.
  Task run(const Buffer& input, const Buffer& output, DTypes dtypes, const Buffer* residual);

 private:
  /// The equalizer's state, unless that is of another list, team or device.
  EqualizerState* known_state() const;
  EqualizerState& start_afresh(const std::shared_ptr<Codec>& codec);
  Task update_scales(const Arrangement& arrangement, const Operand& input);
  Task exchange(const Operand& input, const Operand& output, const Operand* residual);
  Task exchange_copies(const Operand& input, const Operand& output, const Operand* residual);
  Plan plan_of(const ListLayout::Section& section) const;
  /// How many parts the input and the output have.
  std::size_t input_parts() const { return parts_if(Collective::reduce_scatter); }
  std::size_t output_parts() const { return parts_if(Collective::all_gather); }
  std::size_t parts_if(Collective collective) const;

  CallContext& context_;
  Equalizer& equalizer_;
  Stream stream_;
  Signature signature_;
  ListLayout layout_;
  Workspace* workspace_ = nullptr;
};

}  // namespace qccl::detail
