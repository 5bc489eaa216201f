#pragma once

#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "torch/codes.hpp"
#include "torch/manifest.hpp"

namespace qccl::pytorch {

/// The values of a dict or list by name, each a plain tensor or the parts that
/// python/qccl/_parts.py gives.
using Items = std::vector<std::pair<std::string, std::variant<at::Tensor, std::vector<Codes>>>>;

/// Tensors that move as one, and whose meaning is more than the core compares: those of a dict, a
/// list or a subclass, or one of a quantized dtype.
struct Parcel {
  static Parcel of(const Items& items);
  /// New host tensors that can take what `manifest` announces.
  static Parcel for_receiving(const Manifest& manifest);

  /// With tensor objects of our own, since the program may give its ones other memory, as
  /// `p.data = q` does. Those of quantized dtypes stay, as they are to get the sender's scales.
  Parcel pinned() &&;

  TensorList tensors;
  /// One for each tensor, or none.
  std::vector<Label> labels;
};

/// For each tensor, the index of the first with the very same elements, as tied weights have.
std::vector<std::size_t> ties_of(const TensorList& tensors);

/// Gives each tensor of `outputs` the bits of its source, which may be itself. Throws
/// ArgumentError, after it has written the rest, if tied outputs have sources that differ.
void assign(const Parcel& outputs, const TensorList& sources);

/// One end's share of a parcel's move, as arguments for the core. The parcel must outlive it.
class Shipment {
 public:
  /// At the sender. A tensor travels in `format` if it would do so on its own. Like the other
  /// constructor, this throws ArgumentError.
  Shipment(const Parcel& parcel, Format format, std::size_t exact_below_bytes);
  /// At the `receiver`, of what `sender` has announced.
  Shipment(const Parcel& parcel, Manifest manifest, int sender, int receiver);

  const Manifest& manifest() const { return manifest_; }
  /// What travels bit for bit. A tensor that does not is there too, with no elements.
  const std::vector<QuantizedView>& exact() const { return exact_; }
  /// The rest, as a list for each dtype. It is padded so that no block holds values of two tensors.
  const std::map<at::ScalarType, std::vector<TensorView>>& lossy() const { return lossy_; }

  /// For an end whose tensors are written. The core checks each list for overlaps, but sees only
  /// one at a time, so this throws ArgumentError for any if there are several lists.
  void check_apart() const;

  /// At the receiver, once all that has arrived. Throws as `assign` does.
  void finish() const;

 private:
  void lay_out();

  const Parcel& parcel_;
  Manifest manifest_;
  /// Where each tensor leaves from or arrives.
  TensorList places_;
  /// By index, for the tensors of quantized dtypes.
  std::map<std::size_t, Parameters> parameters_;
  TensorList padding_;
  std::vector<QuantizedView> exact_;
  std::map<at::ScalarType, std::vector<TensorView>> lossy_;
};

}  // namespace qccl::pytorch
