#include "torch/letter.hpp"

#include <cstring>

#include "lossless/frame.hpp"
#include "support/messages.hpp"
#include "torch/encoded.hpp"
#include "torch/parcel_calls.hpp"

namespace qccl::pytorch {
namespace {

namespace lossless = detail::lossless;
using Kind = Notice::Kind;

static_assert(std::has_unique_object_representations_v<Notice>);

bool is_sound(const Notice& notice) {
  if (notice.count >> 56 != 0 || static_cast<std::uint8_t>(notice.dtype) >= c10::NumScalarTypes ||
      notice.kind > Kind::verdict) {
    return false;
  }
  if (notice.route == Notice::Route::communicator) return notice.kind != Kind::encoded;
  if (notice.is_parcel()) return false;
  return notice.route == Notice::Route::mesh ||
         (notice.route == Notice::Route::enclosed && notice.bytes() <= Notice::most_enclosed);
}

}  // namespace

std::size_t Notice::bytes() const {
  if (kind != Kind::encoded) return static_cast<std::size_t>(count) * c10::elementSize(dtype);
  return encoded_size(c10::isComplexType(dtype) ? 2 * count : count, format());
}

Notice Cargo::notice(int tag) const {
  Notice notice{.kind = kind, .tag = tag};
  if (format.encoding != Encoding::exact) {
    notice.encoding = format.encoding;
    notice.adaptive = format.adaptive ? 1 : 0;
    notice.block = static_cast<std::uint16_t>(format.block);
  }
  if (kind != Kind::labelled) {
    notice.dtype = parcel.tensors[0].scalar_type();
    notice.count = parcel.tensors[0].numel();
  }
  return notice;
}

bool is_plain_bytes(const at::Tensor& tensor) {
  return !tensor.is_quantized() && tensor.is_contiguous();
}

std::span<std::byte> bytes_in(const at::Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

Envelope::Envelope(Notice notice, std::span<const std::byte> enclosed, bool compresses) {
  memory_ =
      std::make_shared_for_overwrite<std::byte[]>(size_ + lossless::frame_bound(enclosed.size()));
  std::byte* const payload = memory_.get() + size_;
  if (compresses) {
    const auto content = notice.kind == Kind::encoded
                             ? lossless::Content::of(notice.format())
                             : lossless::Content::of(core_dtype(notice.dtype));
    saved_ =
        enclosed.size() - std::min(enclosed.size(), lossless::compress(enclosed, content, payload));
  }
  // GCC 12's ranges::copy takes const bytes one at a time.
  if (saved_ == 0) std::copy(enclosed.begin(), enclosed.end(), payload);
  size_ += enclosed.size() - saved_;
  notice.framed = saved_ > 0 ? 1 : 0;
  std::memcpy(memory_.get(), &notice, sizeof notice);
}

Letter::Letter(Communicators& communicators, int peer, std::span<std::byte> envelope)
    : communicators_(communicators), peer_(peer) {
  std::memcpy(&notice_, envelope.data(), sizeof notice_);
  if (!is_sound(notice_)) detail::fail_transport("rank ", peer, " sent a malformed notice");
  if (notice_.route != Notice::Route::enclosed) return;
  enclosed_ = envelope.subspan(sizeof notice_, notice_.bytes());
  if (notice_.framed != 0)
    lossless::decompress_from(peer, std::exchange(enclosed_, {}), bytes_in(make_room()));
}

std::string Letter::text() const {
  return {reinterpret_cast<const char*>(enclosed_.data()), enclosed_.size()};
}

bool Letter::matches(const Cargo& wanted) const {
  const Notice own = wanted.notice(notice_.tag);
  return (notice_.kind == Kind::encoded ? Kind::tensor : notice_.kind) == own.kind &&
         notice_.format() == own.format() && notice_.dtype == own.dtype &&
         notice_.count == own.count;
}

bool Letter::fits(const Cargo& wanted) const {
  return matches(wanted) && notice_.kind != Kind::encoded &&
         (notice_.route != Notice::Route::mesh || is_plain_bytes(wanted.parcel.tensors[0]));
}

void Letter::copy_out() {
  if (!copy_.defined())
    std::ranges::copy(std::exchange(enclosed_, {}), bytes_in(make_room()).begin());
}

const at::Tensor& Letter::make_room() {
  return copy_ = notice_.kind == Kind::encoded
                     ? at::empty({static_cast<std::int64_t>(notice_.bytes())}, at::kByte)
                     : at::empty({notice_.count}, notice_.dtype);
}

void Letter::fetch() {
  Communicator& host = communicators_.host();
  if (!notice_.is_parcel()) {
    return host.recv(Tensors(view_of(make_room())), peer_, {.format = notice_.format()});
  }
  if (!manifest_) manifest_ = receive_manifest(host, peer_);
  copies_ = Parcel::for_receiving(*manifest_);
  receive_parcel(host, {*copies_, *manifest_, peer_, host.rank()}, peer_, notice_.format());
}

void Letter::check_match(const Notice& wanted) const {
  const auto expect = [&](const char* field, auto value_of) {
    if (value_of(notice_) == value_of(wanted)) return;
    detail::reject(detail::disagreement(field, peer_, c10::str(value_of(notice_)),
                                        communicators_.mesh().rank(), c10::str(value_of(wanted))));
  };
  try {
    expect("device", [](const Notice& notice) -> std::string_view {
      return notice.kind == Kind::announcement ? "a plain GPU tensor"
                                               : "a host or quantized tensor";
    });
  } catch (const ArgumentError& error) {
    communicators_.abort(detail::concat("recv: ", error.what()));  // A rank is stuck in NCCL.
    throw;
  }
  expect("kind", [](const Notice& notice) -> std::string_view {
    return notice.kind == Kind::labelled ? "a dict, a list or a tensor of parts" : "one tensor";
  });
  if (notice_.format() != wanted.format())
    expect("format", [](const Notice& notice) { return to_string(notice.format()); });
  if (notice_.dtype != wanted.dtype)
    expect("dtype", [](const Notice& notice) { return name_of(notice.dtype); });
  expect("count", [](const Notice& notice) { return notice.count; });
}

/// A parcel that is refused must still be taken, or its sender would wait.
void Letter::deliver_parcel(const Parcel& outputs) {
  Communicator& host = communicators_.host();
  if (!manifest_) manifest_ = receive_manifest(host, peer_);
  std::optional<Shipment> shipment;
  try {
    shipment.emplace(outputs, *manifest_, peer_, host.rank());
  } catch (const ArgumentError&) {
    if (!copies_) fetch();
    throw;
  }
  copies_ ? assign(outputs, copies_->tensors)
          : receive_parcel(host, *shipment, peer_, notice_.format());
}

void Letter::deliver(const Cargo& wanted, Clock::time_point start) {
  check_match(wanted.notice(notice_.tag));
  if (notice_.is_parcel()) return deliver_parcel(wanted.parcel);

  const at::Tensor& output = wanted.parcel.tensors[0];
  const bool encoded = notice_.kind == Kind::encoded;
  if (notice_.route == Notice::Route::communicator) {
    if (!copy_.defined())
      communicators_.host().recv(Tensors(view_of(output)), peer_, {.format = wanted.format});
  } else if (notice_.kind != Kind::announcement) {
    communicators_.count(Collective::recv, output.nbytes(), 0, wanted.format,
                         why_transfer_is_exact(communicators_, output, wanted.format, peer_), 0,
                         Clock::now() - start);
  }
  if (encoded)
    return decode_tensor(copy_.defined() ? bytes_in(copy_) : enclosed_, wanted.format, output);
  if (!enclosed_.empty() && !is_plain_bytes(output)) copy_out();

  if (!copy_.defined()) {
    if (!enclosed_.empty()) std::ranges::copy(enclosed_, bytes_in(output).begin());
  } else if (is_plain_bytes(output)) {
    // PyTorch cannot copy every dtype.
    std::ranges::copy(bytes_in(copy_), bytes_in(output).begin());
  } else {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    output.copy_(copy_.view(output.sizes()));
  }
}

}  // namespace qccl::pytorch
