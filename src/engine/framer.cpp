#include "engine/framer.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace qccl::detail {
namespace {

bool is_coded(const Message& message) { return message.bytes >= least_framed_bytes; }

std::size_t capacity_for(const Message& message) {
  return is_coded(message) ? lossless::frame_bound(message.bytes) : message.bytes;
}

/// Sets the frame's size to what `code` returns, and accounts for it.
template <class Code>
void timed(Frame& frame, const Message& message, Code code) {
  const auto start = Clock::now();
  frame.size = code();
  frame.work->time += Clock::now() - start;
  frame.work->plain_bytes += message.bytes;
  frame.work->framed_bytes += frame.size;
}

std::size_t copy_bytes(const std::byte* from, std::byte* to, std::size_t bytes) {
  std::memcpy(to, from, bytes);
  return bytes;
}

/// A batch whose receives are decoded once it has landed.
class FramedFlight final : public Flight {
 public:
  /// Each frame, with the message that it stands for.
  std::vector<std::pair<Frame*, Message>> arrivals;
  std::unique_ptr<Flight> inner;

  bool wait(const Wait& how) override {
    if (!inner->wait(how)) return false;
    for (const auto& arrival : std::exchange(arrivals, {})) decode(*arrival.first, arrival.second);
    return true;
  }
  std::vector<int> pending() const override { return inner->pending(); }
  std::byte* borrowed(std::size_t receive) override { return inner->borrowed(receive); }
  void give_back() override { inner->give_back(); }

 private:
  static void decode(Frame& frame, const Message& to) {
    timed(frame, to, [&] {
      return is_coded(to) ? lossless::decompress_from(to.peer, {frame.room, capacity_for(to)},
                                                      {to.data, to.bytes})
                          : copy_bytes(frame.room, to.data, to.bytes);
    });
  }
};

void encode(Frame& frame, const Message& from) {
  timed(frame, from, [&] {
    return is_coded(from) ? lossless::compress({from.data, from.bytes}, frame.content, frame.room)
                          : copy_bytes(from.data, frame.room, from.bytes);
  });
}

}  // namespace

std::unique_ptr<Flight> Framer::post(const Batch& batch) {
  const auto is_null = [](const Frame* frame) { return frame == nullptr; };
  if (std::ranges::all_of(sends, is_null) && std::ranges::all_of(receives, is_null)) {
    return inner_.post(batch);
  }
  auto flight = std::make_unique<FramedFlight>();
  framed_receives_.assign(batch.receives.begin(), batch.receives.end());
  for (std::size_t i = 0; i < receives.size(); ++i) {
    if (receives[i] == nullptr) continue;
    Message& message = framed_receives_[i];
    flight->arrivals.emplace_back(receives[i], message);
    message = {message.peer, message.channel, receives[i]->room, capacity_for(message)};
  }
  framed_sends_.assign(batch.sends.begin(), batch.sends.end());
  for (std::size_t i = 0; i < sends.size(); ++i) {
    if (sends[i] == nullptr) continue;
    Frame& frame = *sends[i];
    Message& message = framed_sends_[i];
    if (frame.size == 0) encode(frame, message);
    frame.work->saved_bytes += static_cast<std::ptrdiff_t>(message.bytes - frame.size);
    message = {message.peer, message.channel, frame.room, frame.size};
  }
  Batch framed = batch;
  framed.sends = framed_sends_;
  framed.receives = framed_receives_;
  flight->inner = inner_.post(framed);
  return flight;
}

}  // namespace qccl::detail
