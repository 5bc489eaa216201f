#include "torch/channel.hpp"

#include <atomic>

#include "qccl/error.hpp"

namespace qccl::pytorch {
namespace {

class MeshOperation final : public Channel::Operation {
 public:
  MeshOperation(Mesh& mesh, Mesh::Transfer transfer, std::span<std::byte> memory)
      : mesh_(mesh), transfer_(std::move(transfer)), memory_(memory) {}

  bool wait(const Wait& how) override {
    if (!mesh_.wait(transfer_, how.deadline)) mesh_.check(transfer_);
    return transfer_.done;
  }

  /// Gloo has no test that does not block, but its thread writes to the memory.
  bool arrived() override { return std::atomic_ref(memory_.front()).load() != std::byte{}; }

 private:
  Mesh& mesh_;
  Mesh::Transfer transfer_;
  std::span<std::byte> memory_;
};

class MeshChannel final : public Channel {
 public:
  MeshChannel(Mesh& mesh, bool sends, int peer, int tag, std::size_t ahead)
      : mesh_(mesh), sends_(sends), peer_(peer), tag_(tag), ahead_(ahead) {}

  std::unique_ptr<Operation> start(std::span<std::byte> memory) override {
    return std::make_unique<MeshOperation>(mesh_, mesh_.start(sends_, peer_, tag_, memory), memory);
  }

  std::size_t receives_ahead() const override { return ahead_; }

 private:
  Mesh& mesh_;
  bool sends_;
  int peer_, tag_;
  std::size_t ahead_;
};

class SharedMemoryOperation final : public Channel::Operation {
 public:
  explicit SharedMemoryOperation(std::unique_ptr<Flight> flight) : flight_(std::move(flight)) {}

  bool wait(const Wait& how) override {
    const auto deadline = std::min(how.deadline, Clock::now() + detail::Alarm::period);
    return flight_->wait({deadline, how.background, how.on_worker});
  }

  bool arrived() override {
    try {
      return flight_->wait({});
    } catch (const TransportError&) {
      return false;  // Its peer has gone, which matters only to a receive that names it.
    }
  }

 private:
  std::unique_ptr<Flight> flight_;
};

class SharedMemoryChannel final : public Channel {
 public:
  SharedMemoryChannel(Transport& transport, bool sends, int peer)
      : transport_(transport), sends_(sends), peer_(peer) {}

  std::unique_ptr<Operation> start(std::span<std::byte> memory) override {
    const Message message{peer_, max_channels - 1, memory.data(), memory.size()};
    Batch batch;
    (sends_ ? batch.sends : batch.receives) = {&message, 1};
    return std::make_unique<SharedMemoryOperation>(transport_.post(batch));
  }

  /// A message needs no receive to be sent, and one left posted would slow the collectives.
  std::size_t receives_ahead() const override { return 1; }

 private:
  Transport& transport_;
  bool sends_;
  int peer_;
};

}  // namespace

std::unique_ptr<Channel> mesh_channel(Mesh& mesh, bool sends, int peer, int tag,
                                      std::chrono::microseconds round_trip) {
  // No more messages than this can arrive in a round trip.
  const std::size_t ahead = round_trip < std::chrono::milliseconds(1) ? 4 : 64;
  return std::make_unique<MeshChannel>(mesh, sends, peer, tag, ahead);
}

std::unique_ptr<Channel> shared_memory_channel(Transport& transport, bool sends, int peer) {
  return std::make_unique<SharedMemoryChannel>(transport, sends, peer);
}

}  // namespace qccl::pytorch
