#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "torch/communicators.hpp"
#include "torch/parcel.hpp"

namespace qccl::pytorch {

/// What goes ahead of each tensor or parcel that is sent.
struct Notice {
  /// How the tensor follows. None is zero, so a receiver can see a notice arrive in its memory.
  enum class Route : std::uint8_t {
    /// In the same message. For small tensors that are contiguous or encoded.
    enclosed = 1,
    /// Straight from one tensor to the other over Gloo. For other contiguous tensors, unless
    /// the ranks share memory or the link is slow enough for the lossless stage. Also for an
    /// encoded one on a long link, which a communicator's staging memory would not fill.
    mesh,
    /// By the communicator's send and recv, which take anything.
    communicator,
  };

  enum class Kind : std::uint8_t {
    tensor,
    /// A tensor that its sender has encoded whole.
    encoded,
    /// As Task::announces.
    announcement,
    /// The parcel of a dict, a list or a subclass.
    labelled,
    /// A receiver's answer to the send whose `serial` is its tag. It encloses the error, if any.
    verdict,
  };

  /// Up to this size, copying a tensor twice is quicker than sending it apart from its notice.
  static constexpr std::size_t most_enclosed = std::size_t{256} << 10;

  Format format() const { return {encoding, block, adaptive != 0}; }
  /// Whether a manifest comes first.
  bool is_parcel() const { return kind == Kind::labelled || c10::isQIntType(dtype); }
  /// Of the enclosed tensor, or of one on the route `mesh`.
  std::size_t bytes() const;

  Route route;
  Kind kind;
  at::ScalarType dtype = at::kByte;
  /// 1 if an enclosed tensor is in a frame of the lossless stage.
  std::uint8_t framed = 0;
  /// The format that the sender has named.
  Encoding encoding = Encoding::exact;
  std::uint8_t adaptive = 0;
  std::uint16_t block = exact.block;
  std::int32_t tag = 0;
  /// Unless 0, the sender waits for a verdict with this tag.
  std::int32_t serial = 0;
  std::int64_t count = 0;
};

/// What a send has, or a receive wants.
struct Cargo {
  /// A notice of it, with no route yet.
  Notice notice(int tag) const;

  /// One tensor, unless the kind is `labelled`.
  Parcel parcel;
  Notice::Kind kind;
  Format format;
};

/// Whether the tensor is just its bytes, in order.
bool is_plain_bytes(const at::Tensor& tensor);
std::span<std::byte> bytes_in(const at::Tensor& tensor);

/// The message that holds a notice.
class Envelope {
 public:
  /// If it `compresses`, what is enclosed goes in a frame where that is shorter.
  Envelope(Notice notice, std::span<const std::byte> enclosed, bool compresses);

  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }
  const std::shared_ptr<std::byte[]>& memory() const { return memory_; }
  std::size_t saved_bytes() const { return saved_; }

 private:
  std::size_t size_ = sizeof(Notice), saved_ = 0;
  std::shared_ptr<std::byte[]> memory_;
};

/// A tensor or parcel that a peer has announced.
class Letter {
 public:
  /// An enclosed tensor stays in `envelope` until `copy_out`. Throws TransportError.
  Letter(Communicators& communicators, int peer, std::span<std::byte> envelope);

  const Notice& notice() const { return notice_; }
  int peer() const { return peer_; }
  /// That of a verdict.
  std::string text() const;

  /// Whether its notice is that of what is wanted.
  bool matches(const Cargo& wanted) const;
  /// Whether the tensor, which is not enclosed, can arrive straight into the output.
  bool fits(const Cargo& wanted) const;

  // Each route has a way to take the tensor before its receive can.

  void copy_out();
  /// For the route `mesh`: memory to receive it into.
  const at::Tensor& make_room();
  /// For the route `communicator`.
  void fetch();

  /// Completes a receive. If the tensor has not been taken it must fit, and on the route `mesh`
  /// have arrived. Throws ArgumentError if it is not what is wanted. Its time counts from `start`.
  void deliver(const Cargo& wanted, Clock::time_point start);

 private:
  void check_match(const Notice& wanted) const;
  void deliver_parcel(const Parcel& outputs);

  Communicators& communicators_;
  int peer_;
  Notice notice_{};
  /// The tensor's bytes, while they are in the envelope.
  std::span<std::byte> enclosed_;
  /// The tensor or its encoded form, if it has been taken.
  at::Tensor copy_;
  /// A parcel's manifest once that has been taken, and likewise its tensors.
  std::optional<Manifest> manifest_;
  std::optional<Parcel> copies_;
};

}  // namespace qccl::pytorch
