#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "lossless/frame.hpp"
#include "qccl/transport.hpp"
#include "support/memory.hpp"

namespace qccl::detail {

/// What the lossless stage has done for one pipeline.
struct FrameWork {
  /// The messages that it has sent and received, before and after coding.
  std::size_t plain_bytes = 0, framed_bytes = 0;
  /// What it has taken off the sends. Noise makes that negative.
  std::ptrdiff_t saved_bytes = 0;
  Clock::duration time{};
};

/// The form in which one slot of one chunk travels. It is made once, however many peers get it, and
/// one that has been received is passed on as it is.
struct Frame {
  lossless::Content content;
  /// Host memory of the transport's, for the slot's frame_bound.
  std::byte* room = nullptr;
  FrameWork* work = nullptr;
  /// 0 until the room holds it.
  std::size_t size = 0;
};

/// A message below this size has no header, which could add more than 1%, and so is not coded.
inline constexpr std::size_t least_framed_bytes = 1024;

/// The staging memory for a frame of `bytes`.
constexpr std::size_t frame_room(std::size_t bytes) {
  return bytes == 0 ? 0 : round_up(lossless::frame_bound(bytes), cache_line);
}

/// The lossless stage: a view of a transport through which messages in host memory travel as
/// frames. The transport never sees the memory of a message that has one.
class Framer final : public Transport {
 public:
  explicit Framer(Transport& inner) : inner_(inner) {}

  /// The frames of the next batch's messages, in order, with null for one that goes as it is. Each
  /// lasts as long as the batch.
  std::vector<Frame*> sends, receives;

  std::unique_ptr<Flight> post(const Batch& batch) override;

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  TransportTraits traits() const override { return inner_.traits(); }
  std::shared_ptr<std::byte> allocate(std::size_t bytes) override { return inner_.allocate(bytes); }
  void abort() noexcept override { inner_.abort(); }

 private:
  Transport& inner_;
  std::vector<Message> framed_sends_, framed_receives_;
};

}  // namespace qccl::detail
