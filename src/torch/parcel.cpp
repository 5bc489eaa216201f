#include "torch/parcel.hpp"

#include <algorithm>
#include <unordered_map>

#include "torch/stock.hpp"

namespace qccl::pytorch {
namespace {

/// The largest block of any format.
constexpr std::int64_t padded_to = 256;

Label label_of(const Parcel& parcel, std::size_t index) {
  return parcel.labels.empty() ? Label{} : parcel.labels[index];
}

std::string name_for(const Label& label) { return label.name.empty() ? "the tensor" : label.name; }

/// Throws ArgumentError for a tensor that cannot be read or, if it is `written`, be written.
Manifest describe(const Parcel& parcel, bool written) {
  Manifest manifest;
  manifest.reserve(parcel.tensors.size());
  for (const at::Tensor& tensor : parcel.tensors) {
    Label label = label_of(parcel, manifest.size());
    (written ? check_writable : check_readable)(view_of(tensor), name_for(label));
    manifest.push_back({std::move(label), tensor.scalar_type(), c10::DimVector(tensor.sizes())});
  }
  return manifest;
}

/// Under a dtype that PyTorch can copy.
at::Tensor copyable(const at::Tensor& tensor) { return stock::with_known_dtype(tensor); }

bool same_bits(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_quantized()) return a.equal(b);
  const at::Tensor x = copyable(a).contiguous(), y = copyable(b).contiguous();
  const auto bytes = [](const at::Tensor& dense) {
    return at::from_blob(dense.data_ptr(), {static_cast<std::int64_t>(dense.nbytes())},
                         dense.options().dtype(at::kByte));
  };
  return bytes(x).equal(bytes(y));
}

}  // namespace

Parcel Parcel::of(const Items& items) {
  Parcel parcel;
  for (const auto& [name, value] : items) {
    if (const auto* plain = std::get_if<at::Tensor>(&value)) {
      parcel.tensors.push_back(*plain);
      parcel.labels.push_back({.name = name, .compressible = true});
      continue;
    }
    std::size_t number = 0;
    for (const Codes& part : std::get<std::vector<Codes>>(value)) {
      std::string description = part.description + part.grouping();
      const bool compressible = description.empty();
      for (const at::Tensor& tensor : part.tensors()) {
        const bool first = number++ == 0;
        parcel.tensors.push_back(tensor);
        parcel.labels.push_back(
            {first ? name : detail::concat("part ", number, name.empty() ? "" : " of ", name),
             std::exchange(description, {}), compressible});
      }
    }
  }
  return parcel;
}

Parcel Parcel::for_receiving(const Manifest& manifest) {
  Parcel parcel;
  for (const Entry& entry : manifest) {
    const bool tied = entry.first < parcel.tensors.size();
    parcel.tensors.push_back(tied ? parcel.tensors[entry.first]
                                  : at::empty(entry.shape, entry.dtype));
    parcel.labels.push_back(entry.label);
  }
  return parcel;
}

Parcel Parcel::pinned() && {
  for (at::Tensor& tensor : tensors) {
    if (tensor.layout() == at::kStrided && !tensor.is_quantized()) tensor = tensor.tensor_data();
  }
  return std::move(*this);
}

std::vector<std::size_t> ties_of(const TensorList& tensors) {
  std::unordered_multimap<const void*, std::size_t> starting_at;
  std::vector<std::size_t> ties;
  for (const at::Tensor& tensor : tensors) {
    const std::size_t index = ties.size();
    ties.push_back(index);
    if (tensor.numel() == 0) continue;
    const auto [begin, end] = starting_at.equal_range(tensor.data_ptr());
    const auto found = std::find_if(begin, end, [&](const auto& entry) {
      const at::Tensor& other = tensors[entry.second];
      // Two tensors of a quantized dtype have a scale each, whatever memory they share.
      if (tensor.is_quantized()) return tensor.is_same(other);
      return other.dtype() == tensor.dtype() && other.sizes() == tensor.sizes() &&
             other.strides() == tensor.strides();
    });
    found != end ? void(ties.back() = found->second)
                 : void(starting_at.emplace(tensor.data_ptr(), index));
  }
  return ties;
}

void assign(const Parcel& outputs, const TensorList& sources) {
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const std::vector<std::size_t> ties = ties_of(outputs.tensors);
  for (std::size_t i = 0; i < ties.size(); ++i) {
    const at::Tensor& output = outputs.tensors[i];
    if (ties[i] != i || output.is_same(sources[i])) continue;
    output.is_quantized() ? assign_quantized(output, sources[i])
                          : void(copyable(output).copy_(copyable(sources[i])));
  }
  for (std::size_t i = 0; i < ties.size(); ++i) {
    if (sources[i].is_same(sources[ties[i]]) || same_bits(sources[i], sources[ties[i]])) continue;
    detail::reject(name_for(label_of(outputs, i)), " is tied to ",
                   name_for(label_of(outputs, ties[i])), ", but the two differ at the sender");
  }
}

Shipment::Shipment(const Parcel& parcel, Format format, std::size_t exact_below_bytes)
    : parcel_(parcel), manifest_(describe(parcel, false)), places_(parcel.tensors) {
  const std::vector<std::size_t> ties = ties_of(places_);
  for (std::size_t i = 0; i < places_.size(); ++i) {
    Entry& entry = manifest_[i];
    entry.first = ties[i];
    entry.lossy = ties[i] == i && format.encoding != Encoding::exact && !places_[i].is_complex() &&
                  why_exact(Collective::send, core_dtype(entry.dtype), Op::sum, format,
                            places_[i].nbytes(), 2, exact_below_bytes) == nullptr;
    if (!entry.label.compressible) manifest_[ties[i]].lossy = false;
    if (!places_[i].is_quantized()) continue;
    entry.header = (parameters_[i] = Parameters::of(places_[i])).header;
  }
  lay_out();
}

Shipment::Shipment(const Parcel& parcel, Manifest manifest, int sender, int receiver)
    : parcel_(parcel), manifest_(std::move(manifest)) {
  check_alike(sender, manifest_, receiver, describe(parcel, true));
  const std::vector<std::size_t> ties = ties_of(parcel.tensors);
  for (std::size_t i = 0; i < ties.size(); ++i) {
    const Entry& entry = manifest_[i];
    const at::Tensor& output = parcel.tensors[i];
    // An output that is tied here and not at the sender arrives apart, to be compared.
    places_.push_back(entry.first != i ? places_[entry.first]
                      : ties[i] != i   ? at::empty(output.sizes(), output.options())
                                       : output);
    if (!output.is_quantized()) continue;
    check_can_take(output, entry.header);
    parameters_[i] = Parameters::for_receiving(output, entry.header);
  }
  lay_out();
  check_apart();
}

void Shipment::check_apart() const {
  if (lossy_.empty()) return;
  const TensorList& tensors = parcel_.tensors;
  const std::vector<std::size_t> ties = ties_of(tensors);
  std::unordered_map<const void*, std::vector<std::size_t>> by_storage;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (ties[i] != i) continue;
    std::vector<std::size_t>& neighbours = by_storage[tensors[i].storage().data()];
    for (const std::size_t other : neighbours) {
      if (!overlap(view_of(tensors[i]), view_of(tensors[other]))) continue;
      detail::reject(name_for(label_of(parcel_, i)), " overlaps ",
                     name_for(label_of(parcel_, other)), ", and a lossy format would write both");
    }
    neighbours.push_back(i);
  }
}

void Shipment::lay_out() {
  exact_.reserve(places_.size() + 2 * parameters_.size());
  for (std::size_t i = 0; i < places_.size(); ++i) {
    const Entry& entry = manifest_[i];
    const at::Tensor& place = places_[i];
    exact_.push_back({entry.first == i && !entry.lossy ? view_of(place) : TensorView()});
    if (!entry.lossy) continue;
    const std::int64_t gap = (padded_to - place.numel() % padded_to) % padded_to;
    std::vector<TensorView>& list = lossy_[entry.dtype];
    list.push_back(view_of(place));
    if (gap > 0) list.push_back(view_of(padding_.emplace_back(at::zeros({gap}, place.options()))));
  }
  // As plain tensors, so that whatever PyTorch can hold arrives as it is.
  for (const auto& [index, parameters] : parameters_) {
    exact_.insert(exact_.end(), {{view_of(parameters.scale)}, {view_of(parameters.zero_point)}});
  }
}

void Shipment::finish() const {
  for (const auto& [index, parameters] : parameters_) parameters.give_to(places_[index]);
  assign(parcel_, places_);
}

}  // namespace qccl::pytorch
