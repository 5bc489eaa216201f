#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>

#include "torch/communicators.hpp"

namespace qccl::pytorch {

/// What goes ahead of each tensor that is sent.
struct Notice {
  /// How the tensor follows. None is zero, so a receiver can see a notice arrive in its memory.
  enum class Route : std::uint8_t {
    /// In the same message. For small, contiguous tensors.
    enclosed = 1,
    /// Straight from one tensor to the other over Gloo. For other contiguous tensors, unless
    /// the ranks share memory or the link is slow enough for the lossless stage.
    mesh,
    /// By the communicator's send and recv, which take anything.
    communicator,
  };

  /// Up to this size, copying a tensor twice is quicker than sending it apart from its notice.
  static constexpr std::size_t most_enclosed = std::size_t{256} << 10;

  Route route;
  at::ScalarType dtype;
  /// As Task::announces.
  bool announces;
  /// 1 if an enclosed tensor is in a frame of the lossless stage.
  std::uint8_t framed = 0;
  std::int32_t tag;
  std::int64_t count;
};

/// Whether the tensor is just its bytes, in order.
bool is_plain_bytes(const at::Tensor& tensor);
std::span<std::byte> bytes_in(const at::Tensor& tensor);

/// The message that holds the notice of a tensor.
class Envelope {
 public:
  /// If it `compresses`, an enclosed tensor goes in a frame where that is shorter.
  Envelope(const at::Tensor& tensor, int tag, Notice::Route route, bool announces, bool compresses);

  std::span<std::byte> bytes() const { return {memory_.get(), size_}; }
  const std::shared_ptr<std::byte[]>& memory() const { return memory_; }
  std::size_t saved_bytes() const { return saved_; }

 private:
  std::size_t size_ = sizeof(Notice), saved_ = 0;
  std::shared_ptr<std::byte[]> memory_;
};

/// A tensor that a peer has announced.
class Letter {
 public:
  /// An enclosed tensor stays in `envelope` until `copy_out`. Throws TransportError.
  Letter(Communicators& communicators, int peer, std::span<std::byte> envelope);

  const Notice& notice() const { return notice_; }
  int peer() const { return peer_; }

  /// Whether the tensor, which is not enclosed, can arrive straight into `output`.
  bool fits(const at::Tensor& output, bool announces) const;

  // Each route has a way to take the tensor before its receive can.

  void copy_out();
  /// For the route `mesh`: memory to receive it into.
  const at::Tensor& make_room();
  /// For the route `communicator`.
  void fetch();

  /// Completes a receive. If the tensor has not been taken it must fit, and on the route `mesh`
  /// have arrived. Throws ArgumentError if `output` does not match it.
  void deliver(const at::Tensor& output, bool announces);

 private:
  void check_match(const at::Tensor& output, bool announces) const;

  Communicators& communicators_;
  int peer_;
  Notice notice_{};
  /// The tensor's bytes, while they are in the envelope.
  std::span<std::byte> enclosed_;
  /// The tensor, if it has been taken.
  at::Tensor copy_;
};

}  // namespace qccl::pytorch
