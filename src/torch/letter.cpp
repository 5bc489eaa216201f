#include "torch/letter.hpp"

#include <cstring>

#include "lossless/frame.hpp"
#include "support/text.hpp"
#include "torch/call.hpp"
#include "torch/quantized.hpp"

namespace qccl::pytorch {
namespace {

namespace lossless = detail::lossless;

bool is_sound(const Notice& notice) {
  if (notice.count < 0 || static_cast<std::uint8_t>(notice.dtype) >= c10::NumScalarTypes) {
    return false;
  }
  if (notice.route == Notice::Route::communicator) return true;
  if (c10::isQIntType(notice.dtype)) return false;
  return notice.route == Notice::Route::mesh ||
         (notice.route == Notice::Route::enclosed &&
          std::cmp_less_equal(notice.count,
                              Notice::most_enclosed / c10::elementSize(notice.dtype)));
}

}  // namespace

bool is_plain_bytes(const at::Tensor& tensor) {
  return !tensor.is_quantized() && tensor.is_contiguous();
}

std::span<std::byte> bytes_in(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

Envelope::Envelope(const at::Tensor& tensor, int tag, Notice::Route route, bool announces,
                   bool compresses) {
  const std::span enclosed =
      route == Notice::Route::enclosed ? bytes_in(tensor) : std::span<std::byte>();
  memory_ =
      std::make_shared_for_overwrite<std::byte[]>(size_ + lossless::frame_bound(enclosed.size()));
  std::byte* const payload = memory_.get() + size_;
  if (compresses) {
    const auto content = lossless::Content::of(core_dtype(tensor.scalar_type()));
    saved_ =
        enclosed.size() - std::min(enclosed.size(), lossless::compress(enclosed, content, payload));
  }
  if (saved_ == 0) std::ranges::copy(enclosed, payload);
  size_ += enclosed.size() - saved_;
  const Notice notice{.route = route,
                      .dtype = tensor.scalar_type(),
                      .announces = announces,
                      .framed = saved_ > 0,
                      .tag = tag,
                      .count = tensor.numel()};
  std::memcpy(memory_.get(), &notice, sizeof notice);
}

Letter::Letter(Communicators& communicators, int peer, std::span<std::byte> envelope)
    : communicators_(communicators), peer_(peer) {
  std::memcpy(&notice_, envelope.data(), sizeof notice_);
  if (!is_sound(notice_)) detail::fail_transport("rank ", peer, " sent a malformed notice");
  if (notice_.route != Notice::Route::enclosed) return;
  enclosed_ = envelope.subspan(sizeof notice_, notice_.count * c10::elementSize(notice_.dtype));
  if (notice_.framed != 0)
    lossless::decompress_from(peer, std::exchange(enclosed_, {}), bytes_in(make_room()));
}

bool Letter::fits(const at::Tensor& output, bool announces) const {
  return notice_.announces == announces && notice_.dtype == output.scalar_type() &&
         notice_.count == output.numel() &&
         (notice_.route == Notice::Route::mesh ? is_plain_bytes(output) : !output.is_quantized());
}

void Letter::copy_out() {
  if (!copy_.defined())
    std::ranges::copy(std::exchange(enclosed_, {}), bytes_in(make_room()).begin());
}

const at::Tensor& Letter::make_room() { return copy_ = at::empty({notice_.count}, notice_.dtype); }

void Letter::fetch() {
  if (c10::isQIntType(notice_.dtype)) {
    copy_ = receive_quantized(communicators_.host(), notice_.dtype, at::kCPU, peer_, {});
  } else {
    communicators_.host().recv(Tensors(view_of(make_room())), peer_);
  }
}

void Letter::check_match(const at::Tensor& output, bool announces) const {
  const auto expect = [&](const char* field, const auto& sent, const auto& wanted) {
    if (sent == wanted) return;
    detail::reject("recv: ranks disagree on ", field, ": rank ", peer_, " has ", sent, ", rank ",
                   communicators_.mesh().rank(), " has ", wanted);
  };
  const auto kind = [](bool on_nccl) -> std::string_view {
    return on_nccl ? "a plain GPU tensor" : "a host or quantized tensor";
  };
  try {
    expect("device", kind(notice_.announces), kind(announces));
  } catch (const ArgumentError&) {
    communicators_.abort();  // One of the ranks is stuck in NCCL.
    throw;
  }
  if (notice_.dtype != output.scalar_type()) {
    expect("dtype", c10::getDtypeNames(notice_.dtype).first,
           c10::getDtypeNames(output.scalar_type()).first);
  }
  expect("count", notice_.count, output.numel());
  if (output.is_quantized()) expect("shape", copy_.sizes(), output.sizes());
}

void Letter::deliver(const at::Tensor& output, bool announces) {
  check_match(output, announces);
  if (notice_.route != Notice::Route::communicator) {
    if (!announces) communicators_.count(Collective::recv, output.nbytes(), 0);
  } else if (!copy_.defined()) {
    communicators_.host().recv(Tensors(view_of(output)), peer_);
  }
  if (!enclosed_.empty() && !is_plain_bytes(output)) copy_out();

  if (!copy_.defined()) {
    if (!enclosed_.empty()) std::ranges::copy(enclosed_, bytes_in(output).begin());
  } else if (is_plain_bytes(copy_) && is_plain_bytes(output)) {
    std::ranges::copy(bytes_in(copy_),
                      bytes_in(output).begin());  // PyTorch cannot copy every dtype.
  } else {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    if (output.is_quantized()) return assign_quantized(output, copy_);
    output.copy_(copy_.view(output.sizes()));
  }
}

}  // namespace qccl::pytorch
