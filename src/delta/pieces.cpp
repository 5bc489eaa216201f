#include "delta/pieces.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "codec/codec.hpp"
#include "support/text.hpp"
#include "tensor/aliasing.hpp"

namespace qccl::detail {
namespace {

bool is_direct(const TensorView& view) { return view.contiguous() && view.device() == Device::cpu; }

std::size_t piece_bytes(const TensorView& view) { return piece_values * bytes_of(view.dtype()); }

std::byte* address_of(const TensorView& view, const Piece& piece) {
  return static_cast<std::byte*>(view.data()) + piece.offset;
}

/// Equal for views of the same elements in the same order.
auto identity_of(const TensorView& view) {
  const auto list = [](std::span<const std::int64_t> dims) {
    return std::vector(dims.begin(), dims.end());
  };
  return std::tuple(view.data(), view.device(), view.dtype(), list(view.shape()),
                    list(view.strides()));
}

/// The name in quotes, on one line whatever it holds.
std::string quoted_name(std::string_view name) {
  std::string text = "\"";
  for (const char letter : name) {
    if (letter == '\n' || letter == '\\') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

}  // namespace

WeightList::WeightList(const Weights& weights, bool output, const OnGpu& gpu) {
  std::map<decltype(identity_of({})), std::size_t> originals;
  Aliasing aliasing(weights.size());
  std::size_t position = 0;
  for (const auto& [name, view] : weights) {
    const std::string label = quoted_name(name);
    output ? check_writable(view, label) : check_readable(view, label);
    if (view.device() != Device::cpu && view.count() != 0 && !gpu.codec) {
      reject(label, " is in CUDA memory: pass qccl::cuda::on(stream)");
    }
    const std::size_t original =
        view.count() == 0 ? size() : originals.try_emplace(identity_of(view), size()).first->second;
    if (output && original == size()) aliasing.add_output(view, position);
    position += view.bytes();
    largest_piece_ = std::max(largest_piece_, std::min(view.bytes(), piece_bytes(view)));
    entries_.push_back({name, &view, original});
  }
  aliasing.check();
}

std::vector<Piece> WeightList::pieces(std::size_t tensor) const {
  const TensorView& view = *entries_[tensor].view;
  const std::size_t most = piece_bytes(view);
  std::vector<Piece> pieces;
  for (std::size_t offset = 0; offset < view.bytes(); offset += most) {
    pieces.push_back({tensor, view.dtype(), offset, std::min(most, view.bytes() - offset)});
  }
  return pieces;
}

std::string WeightList::manifest() const {
  std::string text;
  for (const Entry& entry : entries_) {
    text.append(quoted_name(entry.name)).append(" ").append(to_string(entry.view->dtype()));
    text += " [";
    for (const std::int64_t size : entry.view->shape()) {
      text.append(text.ends_with('[') ? "" : ", ").append(std::to_string(size));
    }
    text += "]\n";
  }
  return text;
}

void check_alike(std::string_view a, std::string_view owner_of_a, std::string_view b,
                 std::string_view owner_of_b) {
  if (a == b) return;
  const auto common = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  const std::size_t start = a.substr(0, common).rfind('\n') + 1;
  const auto line = [start](std::string_view text) {
    const std::size_t length = std::min<std::size_t>(text.substr(start).find('\n'), 400);
    return start == text.size() ? "no more tensors" : text.substr(start, length);
  };
  reject("the tensors differ: in the order of their names, ", owner_of_a, " has ", line(a),
         " where ", owner_of_b, " has ", line(b));
}

/// Where the piece is contiguous on the GPU.
std::byte* PieceWindow::on_gpu(const TensorView& view, const Piece& piece) {
  if (view.contiguous()) return address_of(view, piece);
  if (!gpu_copy_) gpu_copy_ = gpu_.codec->allocate(weights_.largest_piece());
  return gpu_copy_.get();
}

std::span<std::byte> PieceWindow::open(const Piece& piece, bool load) {
  const TensorView& view = *weights_[piece.tensor].view;
  if (is_direct(view)) return {address_of(view, piece), piece.bytes};
  if (!host_copy_) host_copy_ = cpu_codec()->allocate(weights_.largest_piece());
  if (load && view.device() == Device::cpu) {
    cpu_codec()->gather(strided(view), piece.offset, piece.bytes, host_copy_.get(), {});
  } else if (load) {
    std::byte* const flat = on_gpu(view, piece);
    if (!view.contiguous()) {
      gpu_.codec->gather(strided(view), piece.offset, piece.bytes, flat, {gpu_.stream});
    }
    gpu_.codec->copy(flat, host_copy_.get(), piece.bytes, {gpu_.stream});
    gpu_.codec->synchronize(gpu_.stream);
  }
  return {host_copy_.get(), piece.bytes};
}

void PieceWindow::store(const Piece& piece) {
  const TensorView& view = *weights_[piece.tensor].view;
  if (is_direct(view)) return;
  if (view.device() == Device::cpu) {
    return cpu_codec()->scatter(host_copy_.get(), strided(view), piece.offset, piece.bytes, {});
  }
  std::byte* const flat = on_gpu(view, piece);
  gpu_.codec->copy(host_copy_.get(), flat, piece.bytes, {gpu_.stream});
  if (!view.contiguous()) {
    gpu_.codec->scatter(flat, strided(view), piece.offset, piece.bytes, {gpu_.stream});
  }
  gpu_.codec->synchronize(gpu_.stream);
}

}  // namespace qccl::detail
