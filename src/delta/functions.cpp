// encode_delta and apply_delta: patches in a form to store, which docs/weights.md defines.

#include <algorithm>
#include <array>
#include <cstring>

#include "codec/unaligned.hpp"
#include "delta/patch.hpp"
#include "support/text.hpp"

namespace qccl {
namespace detail {
namespace {

using lossless::Reader;

struct Header {
  std::array<char, 4> magic{'Q', 'C', 'W', 'D'};
  std::uint32_t version = 1;
  std::uint64_t manifest_bytes = 0;
};

/// What starts a tensor: 0 if its patches follow, or else 1 + the earlier tensor whose patches
/// serve.
using Reference = std::uint32_t;

void append(std::vector<std::byte>& bytes, std::span<const std::byte> more) {
  bytes.resize(bytes.size() + more.size());
  std::ranges::copy(more, bytes.end() - std::ssize(more));
}

template <class T>
void append_value(std::vector<std::byte>& bytes, const T& value) {
  append(bytes, std::as_bytes(std::span(&value, 1)));
}

std::vector<std::byte> encode(const WeightList& before, const WeightList& after, const OnGpu& gpu) {
  const std::string manifest = before.manifest();
  check_alike(manifest, "the old state", after.manifest(), "the new one");
  std::vector<std::byte> delta;
  append_value(delta, Header{.manifest_bytes = manifest.size()});
  append(delta, std::as_bytes(std::span(manifest)));

  PieceWindow old_window(before, gpu), new_window(after, gpu);
  Patch patch(before.largest_piece());
  const auto room = allocate_host(patch_bound(before.largest_piece()));
  for (std::size_t tensor = 0; tensor < before.size(); ++tensor) {
    const std::size_t original = before[tensor].original;
    const bool tied = original != tensor && original == after[tensor].original;
    append_value(delta, static_cast<Reference>(tied ? original + 1 : 0));
    if (tied) continue;
    for (const Piece& piece : before.pieces(tensor)) {
      const std::span<const std::byte> old = old_window.open(piece);
      patch.compare(piece.dtype, old, checksum(old), new_window.open(piece).data());
      append(delta, {room.get(), patch.write(room.get(), old)});
    }
  }
  append_value(delta, checksum(delta));
  return delta;
}

/// Checks all that does not depend on the weights' values, and returns the tensors' part.
std::span<const std::byte> open(std::span<const std::byte> delta, const WeightList& weights) {
  if (delta.size() < sizeof(Header) + sizeof(Checksum)) {
    reject("this is no delta: it has only ", delta.size(), " bytes");
  }
  const auto contents = delta.first(delta.size() - sizeof(Checksum));
  Reader in(contents);
  const auto header = in.read<Header>();
  if (header.magic != Header{}.magic) reject("this is no delta: it does not start with QCWD");
  if (header.version != Header{}.version) {
    reject("the delta has version ", header.version, ", and this qccl reads only version 1");
  }
  lossless::expect(read<Checksum>(delta.data() + contents.size(), 0) == checksum(contents),
                   "its checksum is wrong");
  const auto* const manifest = reinterpret_cast<const char*>(in.take(header.manifest_bytes));
  check_alike({manifest, header.manifest_bytes}, "the delta", weights.manifest(), "the state");
  return contents.subspan(in.used());
}

class Applier {
 public:
  Applier(const WeightList& weights, const OnGpu& gpu) : weights_(weights), window_(weights, gpu) {}

  /// Patches a copy of each piece, so that every fault is found before anything is written.
  void rehearse(std::span<const std::byte> tensors) {
    Reader in(tensors);
    std::vector<std::vector<Checksum>> results(weights_.size());
    for (std::size_t tensor = 0; tensor < weights_.size(); ++tensor) {
      const auto reference = in.read<Reference>();
      lossless::expect(reference <= tensor, "a tensor refers to a later one");
      starts_.push_back(reference == 0 ? in : starts_[reference - 1]);
      Reader earlier = starts_.back();
      for (const Piece& piece : weights_.pieces(tensor)) {
        try_on_copy(reference == 0 ? in : earlier, piece);
        results[tensor].push_back(patch_.after);
      }
      if (const std::size_t original = weights_[tensor].original;
          results[tensor] != results[original]) {
        reject('"', weights_[tensor].name, "\" is tied to \"", weights_[original].name,
               "\", but the delta gives them different values");
      }
    }
    lossless::expect(in.left() == 0, "it goes on after its last tensor");
  }

  void apply() {
    for (std::size_t tensor = 0; tensor < weights_.size(); ++tensor) {
      if (weights_.is_tied(tensor)) continue;
      for (const Piece& piece : weights_.pieces(tensor)) {
        patch_.read(starts_[tensor], piece, [&] { return window_.open(piece); });
        if (!patch_.changes()) continue;
        patch_.apply(window_.open(piece));
        window_.store(piece);
      }
    }
  }

 private:
  void try_on_copy(Reader& in, const Piece& piece) {
    const std::span<const std::byte> values = window_.open(piece);
    const Checksum sum = checksum(values);
    const auto checked_values = [&] {
      if (sum == patch_.before) return values;
      reject('"', weights_[piece.tensor].name,
             "\" does not hold the values that the delta starts from",
             sum == patch_.after ? ": it seems to have been applied already" : "");
    };
    patch_.read(in, piece, checked_values);
    checked_values();
    if (!patch_.changes()) return;
    const std::span copy(copy_.get(), piece.bytes);
    std::ranges::copy(values, copy.begin());
    patch_.apply(copy);
    lossless::expect(checksum(copy) == patch_.after, "a patch does not give what it should");
  }

  const WeightList& weights_;
  PieceWindow window_;
  Patch patch_{weights_.largest_piece()};
  std::shared_ptr<std::byte> copy_ = allocate_host(weights_.largest_piece());
  /// At each tensor's first patch.
  std::vector<Reader> starts_;
};

void apply(const WeightList& weights, std::span<const std::byte> delta, const OnGpu& gpu) {
  const TensorView whole(delta.data(), DType::byte, {std::ssize(delta)});
  for (std::size_t tensor = 0; tensor < weights.size(); ++tensor) {
    if (overlap(*weights[tensor].view, whole)) {
      reject('"', weights[tensor].name, "\" shares memory with the delta");
    }
  }
  Applier applier(weights, gpu);
  try {
    applier.rehearse(open(delta, weights));
  } catch (const lossless::Malformed& fault) {
    reject("the delta is damaged: ", fault.what());
  }
  applier.apply();
}

}  // namespace
}  // namespace detail

std::vector<std::byte> encode_delta(const Weights& before, const Weights& after, const OnGpu& gpu) {
  return detail::in_call("encode_delta", [&] {
    return detail::encode({before, false, gpu}, {after, false, gpu}, gpu);
  });
}

void apply_delta(const Weights& weights, std::span<const std::byte> delta, const OnGpu& gpu) {
  detail::in_call("apply_delta", [&] { detail::apply({weights, true, gpu}, delta, gpu); });
}

}  // namespace qccl
