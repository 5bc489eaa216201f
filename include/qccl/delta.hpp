#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "qccl/on_gpu.hpp"
#include "qccl/tensor.hpp"

// Sending a model's weights as what has changed in them. docs/weights.md is the guide.
namespace qccl {

class Communicator;

/// A model's tensors by name, of any dtypes, shapes and strides. Several names may have the very
/// same view, as tied weights do.
using Weights = std::map<std::string, TensorView>;

/// What turns `before` into `after`, which has the same names, dtypes and shapes.
std::vector<std::byte> encode_delta(const Weights& before, const Weights& after, const OnGpu& = {});

/// Turns `weights` into the `after` of the delta, bit for bit. Throws ArgumentError, and changes
/// nothing, if they are not its `before` or if it is damaged.
void apply_delta(const Weights& weights, std::span<const std::byte> delta, const OnGpu& = {});

/// Keeps every rank's weights equal to those of one rank, which holds a copy of them in host
/// memory. The others keep nothing between updates, so they may start from any values and join at
/// any time.
class WeightSync {
 public:
  /// What an update sent. It is the same on all ranks.
  struct Report {
    /// All that the source broadcast.
    std::size_t sent_bytes = 0;
    /// The weights that went whole, because some rank did not hold the last update's.
    std::size_t mended_bytes = 0;
  };

  WeightSync();
  WeightSync(WeightSync&&) noexcept;
  WeightSync& operator=(WeightSync&&) noexcept;
  ~WeightSync();

  /// A collective. It returns when this rank's weights have the bits of `source`'s, which it only
  /// reads. If the ranks differ in names, dtypes or shapes, all throw ArgumentError.
  Report update(Communicator& comm, const Weights& weights, int source, const OnGpu& = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace qccl
