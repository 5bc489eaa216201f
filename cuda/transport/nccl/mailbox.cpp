#include "cuda/transport/nccl/mailbox.hpp"

#include <algorithm>
#include <cstring>

#include "transport/common.hpp"

namespace qccl::detail {
namespace {

/// NCCL has no tags, so the channel travels too, and shows a message that meets the wrong receive.
struct alignas(16) Frame {
  std::array<std::byte, envelope_bytes> envelope;
  std::int32_t channel;
};

}  // namespace

struct Mailbox::Slot {
  /// Checks what has arrived. It makes no CUDA call and takes no lock, so a graph can run it.
  void read() const {
    if (failure->happened()) return;
    for (std::size_t i = 0; i < peers.size(); ++i) {
      if (inbox[i].channel == channel) continue;
      failure->publish(Failure::Kind::error,
                       concat("rank ", peers[i], " made its call on another communicator: those ",
                              "that share an NCCL transport need one order of calls on all ranks"));
      return;
    }
    if (!judge) return;
    std::vector<std::byte> envelopes;
    for (const Frame& frame : std::span(inbox, peers.size())) {
      envelopes.insert(envelopes.end(), frame.envelope.begin(), frame.envelope.end());
    }
    const std::string verdict = judge(envelopes);
    if (!verdict.empty()) failure->publish(Failure::Kind::error, verdict);
  }

  void write(std::span<const Message> envelopes) {
    peers.clear();
    for (const Message& message : envelopes) {
      Frame& frame = outbox[peers.size()];
      std::memcpy(frame.envelope.data(), message.data, envelope_bytes);
      frame.channel = message.channel;
      inbox[peers.size()] = frame;  // Stays, where the message is to this rank.
      peers.push_back(message.peer);
    }
  }

  int wire() const { return channel % channels_per_communicator; }

  std::shared_ptr<Failure> failure;
  std::shared_ptr<std::byte> memory;
  Frame* outbox;
  Frame* inbox;
  OwnedEvent event = make_event();
  std::vector<int> peers;
  /// On which this rank receives.
  int channel = 0;
  /// Empty if the host waits for the exchange.
  decltype(Announcement::judge) judge;
  std::atomic<bool> arrived = false;
  std::atomic<bool> in_graph = false;
};

class Mailbox::Exchange final : public Flight {
 public:
  Exchange(Mailbox& mailbox, Slot& slot, std::span<const Message> receives)
      : mailbox_(mailbox), slot_(slot), receives_(receives.begin(), receives.end()) {}
  ~Exchange() override {
    if (slot_.arrived) mailbox_.release(slot_);
  }

  bool wait(const Wait& how) override {
    const IgnoreCaptures relaxed;
    const bool arrived = poll_until(how.deadline, [&] {
      const bool failed = slot_.failure->happened();
      mailbox_.collect();
      if (failed && !slot_.arrived) slot_.failure->check();
      return slot_.arrived.load();
    });
    for (std::size_t i = 0; arrived && i < receives_.size(); ++i) {
      std::memcpy(receives_[i].data, slot_.inbox[i].envelope.data(), envelope_bytes);
    }
    return arrived;
  }

  /// A group ends as a whole, so only a lone peer can be named.
  std::vector<int> pending() const override {
    return slot_.peers.size() == 1 ? slot_.peers : std::vector<int>();
  }

 private:
  Mailbox& mailbox_;
  Slot& slot_;
  std::vector<Message> receives_;
};

Mailbox::Mailbox(int rank, int size, Wires& wires, std::shared_ptr<Failure> failure)
    : rank_(rank),
      size_(static_cast<std::size_t>(size)),
      wires_(wires),
      failure_(std::move(failure)) {
  grow();
}

Mailbox::~Mailbox() = default;

void Mailbox::grow() {
  const std::size_t slot_bytes = 2 * size_ * sizeof(Frame);
  const std::size_t count = std::clamp<std::size_t>((std::size_t{2} << 20) / slot_bytes, 16, 256);
  const auto memory = allocate_pinned(count * slot_bytes);
  for (std::size_t i = 0; i < count; ++i) {
    auto* frames = reinterpret_cast<Frame*>(memory.get() + i * slot_bytes);
    slots_.emplace_back(new Slot{failure_, memory, frames, frames + size_});
    release(*slots_.back());
  }
}

void Mailbox::release(Slot& slot) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(&slot);
}

Mailbox::Slot& Mailbox::take(bool may_wait) {
  Slot* slot = nullptr;
  const auto try_take = [&] {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return false;
    slot = idle_.back();
    idle_.pop_back();
    return true;
  };
  if (try_take()) return *slot;

  std::erase_if(in_graphs_, [&](Slot* held) {
    if (held->in_graph) return false;
    release(*held);
    return true;
  });
  // With half of the slots out in graphs, waiting would leave the GPU too little to do.
  if (may_wait && 2 * in_graphs_.size() < slots_.size()) {
    const IgnoreCaptures relaxed;
    poll_until(Clock::time_point::max(), [&] {
      failure_->check();
      const bool none_expected = collect();
      return try_take() || none_expected;
    });
  }
  while (slot == nullptr && !try_take()) grow();
  return *slot;
}

void Mailbox::send(Slot& slot) {
  wires_.run(slot.wire(), [&](ncclComm_t comm, cudaStream_t stream) {
    for (std::size_t i = 0; i < slot.peers.size(); ++i) {
      const int peer = slot.peers[i];
      if (peer == rank_) continue;
      check_nccl(ncclRecv(&slot.inbox[i], sizeof(Frame), ncclUint8, peer, comm, stream),
                 "receiving an envelope");
      check_nccl(ncclSend(&slot.outbox[i], sizeof(Frame), ncclUint8, peer, comm, stream),
                 "sending an envelope");
    }
  });
}

void Mailbox::expect(Slot& slot) {
  record(slot.event.get(), wires_.stream(slot.wire()));
  slot.arrived = false;
  const std::lock_guard lock(mutex_);
  expected_[slot.wire()].push_back(&slot);
}

std::unique_ptr<Flight> Mailbox::post(const Batch& batch) {
  const auto pairs = [](const Message& send, const Message& receive) {
    return send.peer == receive.peer && send.bytes == envelope_bytes && receive.bytes == send.bytes;
  };
  if (batch.sends.empty() || !std::ranges::equal(batch.sends, batch.receives, pairs)) {
    fail_transport("the NCCL transport moves only GPU memory");
  }
  if (Capture(wires_.stream(batch.sends[0].channel % channels_per_communicator))) {
    fail_transport("this call waits for its peers, which it cannot while a CUDA graph is captured");
  }
  Slot& slot = take(true);
  slot.write(batch.sends);
  slot.channel = batch.receives[0].channel;
  slot.judge = nullptr;
  send(slot);
  expect(slot);
  return std::make_unique<Exchange>(*this, slot, batch.receives);
}

Mailbox::Slot& Mailbox::prepare(const Announcement& announcement) {
  Slot& slot = take(!Capture(announcement.stream));
  slot.write(announcement.envelopes);
  slot.judge = announcement.judge;
  for (std::size_t i = 0; i < slot.peers.size(); ++i) {
    const bool own = slot.peers[i] == rank_;
    if (own) slot.channel = announcement.envelopes[i].channel;
    if (announcement.faults == nullptr) continue;
    check_cuda(cudaMemcpyAsync(own ? &slot.inbox[i] : &slot.outbox[i], announcement.faults,
                               sizeof *announcement.faults, cudaMemcpyDeviceToHost,
                               cuda_stream(announcement.stream)),
               "reporting on parameters");
  }
  return slot;
}

void Mailbox::announce(Slot& slot) {
  send(slot);
  cudaStream_t stream = wires_.stream(slot.wire());
  const Capture capture(stream);
  if (!capture) return expect(slot);

  // The next replay overwrites the inbox, perhaps before a poll has seen it, so the graph reads it.
  const auto read = [](void* held) { static_cast<Slot*>(held)->read(); };
  const auto let_go = [](void* held) { static_cast<Slot*>(held)->in_graph = false; };
  slot.in_graph = true;
  in_graphs_.push_back(&slot);
  cudaUserObject_t hold = nullptr;
  check_cuda(cudaUserObjectCreate(&hold, &slot, let_go, 1, cudaUserObjectNoDestructorSync),
             "tying memory to a graph");
  check_cuda(cudaGraphRetainUserObject(capture.graph, hold, 1, cudaGraphUserObjectMove),
             "tying memory to a graph");
  check_cuda(cudaLaunchHostFunc(stream, read, &slot), "adding the agreement to a graph");
}

bool Mailbox::collect() {
  const std::lock_guard lock(mutex_);
  bool none_left = true;
  for (std::deque<Slot*>& slots : expected_) {
    // An abort, which follows a failure, ends an exchange with nothing delivered.
    while (!slots.empty() && has_happened(slots.front()->event.get()) && !failure_->happened()) {
      Slot& slot = *slots.front();
      slot.read();
      if (failure_->happened()) break;
      slots.pop_front();
      if (slot.judge) idle_.push_back(&slot);
      slot.arrived = true;
    }
    none_left &= slots.empty();
  }
  return none_left;
}

bool Mailbox::captured() const {
  return std::ranges::any_of(in_graphs_, [](const Slot* slot) { return slot->in_graph.load(); });
}

}  // namespace qccl::detail
