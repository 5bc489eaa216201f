// Input past a stated limit, from the caller or from a peer.

#include <sys/mman.h>

#include <atomic>
#include <climits>
#include <cstring>

#include "faults/ranks.hpp"
#include "protocol/descriptor.hpp"
#include "support/catch.hpp"

namespace qccl::faults {
namespace {

using detail::Descriptor;

/// Changes a message on its way. Gets the message's number among those of its sender.
using Corrupt = std::function<void(int number, std::span<std::byte>)>;

class Corrupting final : public Transport {
 public:
  Corrupting(std::unique_ptr<Transport> inner, Corrupt corrupt)
      : inner_(std::move(inner)), corrupt_(std::move(corrupt)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return claimed_size.value_or(inner_->size()); }
  TransportTraits traits() const override { return inner_->traits(); }
  void abort() noexcept override { inner_->abort(); }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    for (const Message& message : batch.sends) corrupt_(sent_++, {message.data, message.bytes});
    return inner_->post(batch);
  }

  std::optional<int> claimed_size;

 private:
  std::unique_ptr<Transport> inner_;
  Corrupt corrupt_;
  int sent_ = 0;
};

/// Ranks of which the last one's messages are corrupted.
Transports corrupting(int ranks, Corrupt corrupt) {
  Transports transports = local_transports(ranks);
  transports.back() =
      std::make_unique<Corrupting>(std::move(transports.back()), std::move(corrupt));
  return transports;
}

/// Overwrites part of each message that is sent while `armed`.
template <class T>
Corrupt overwrite(const std::atomic<bool>& armed, std::size_t offset, T value) {
  return [&armed, offset, value](int, std::span<std::byte> message) {
    if (armed && offset + sizeof value <= message.size()) {
      std::memcpy(&message[offset], &value, sizeof value);
    }
  };
}

/// A per-channel int8 tensor.
struct Weights {
  std::array<std::int8_t, 6> codes{1, 2, 3, 4, 5, 6};
  std::array<float, 2> scales{1, 2};

  QuantizedView view() {
    return {.data = TensorView(codes.data(), {2, 3}), .scale = std::span(scales), .axis = 0};
  }
};

TEST_CASE("more ranks than the limit are refused before any message") {
  int sent = 0;
  auto transport = std::make_unique<Corrupting>(std::move(local_transports(1)[0]),
                                                [&](int, std::span<std::byte>) { ++sent; });
  transport->claimed_size = GENERATE(65537, INT_MAX, 0, -1);
  CHECK_THAT(error_of([&] { Communicator(std::move(transport)).rank(); }),
             ContainsSubstring("ArgumentError") && ContainsSubstring("the limit is 65536 ranks"));
  CHECK(sent == 0);
}

TEST_CASE("a view has up to 16 dimensions and 2^52 elements") {
  Communicator comm(std::move(local_transports(1)[0]));
  float value = 0;
  const auto reduce = [&](const std::vector<std::int64_t>& shape) {
    return error_of([&] { comm.all_reduce(TensorView(&value, DType::float32, shape)); });
  };
  CHECK(reduce(std::vector<std::int64_t>(max_dims, 1)).empty());
  CHECK_THAT(reduce(std::vector<std::int64_t>(max_dims + 1, 1)),
             ContainsSubstring("ArgumentError") && ContainsSubstring("16"));
  CHECK_THAT(reduce({1 << 27, 1 << 26}), ContainsSubstring("ArgumentError"));
  CHECK_THAT(reduce({1LL << 32, 1LL << 32}), ContainsSubstring("ArgumentError"));
}

/// One more view than a list may have, in memory that cannot be read.
template <class View>
std::span<const View> too_many() {
  static const void* memory = mmap(nullptr, (max_tensors + 1) * sizeof(View), PROT_NONE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return {static_cast<const View*>(memory), max_tensors + 1};
}

TEST_CASE("a list that is too long is refused on every rank, unread") {
  const bool quantized = GENERATE(false, true);
  const auto errors = errors_of(local_transports(2), [&](Communicator& comm) {
    Weights weights;
    if (comm.rank() == 0) {
      quantized ? comm.broadcast(weights.view(), 0) : comm.all_reduce(weights.view().scale);
    } else {
      quantized ? comm.broadcast(too_many<QuantizedView>(), 0)
                : comm.all_reduce(too_many<TensorView>());
    }
  });
  for (const std::string& error : errors) {
    CHECK_THAT(error, ContainsSubstring("ArgumentError") && ContainsSubstring("on rank 1") &&
                          ContainsSubstring("1048577 tensors") && ContainsSubstring("1048576"));
  }
}

TEST_CASE("settings past their limits are refused") {
  const auto connect = [](const Config& config) {
    return errors_of(local_transports(2), [](Communicator&) {}, config).at(0);
  };
  CHECK_THAT(connect({.timeout = 0s}), ContainsSubstring("timeout must be positive"));
  CHECK_THAT(connect({.staging_bytes = 1000}), ContainsSubstring("staging_bytes is 1000"));
  CHECK_THAT(connect({.chunk_bytes = (1 << 30) + 1}), ContainsSubstring("limit of 1 GiB"));
  CHECK(connect({.timeout = std::chrono::milliseconds::max()}).empty());
}

TEST_CASE("a peer's descriptor is checked before it sizes a note or a payload") {
  // Above eight ranks, descriptors are passed on with a payload that `offer` gives the length of.
  const int ranks = GENERATE(2, 9);
  std::atomic<bool> armed = false;
  const Corrupt corrupt = ranks == 2
                              ? overwrite(armed, offsetof(Descriptor, note_bytes), (256U << 20) + 1)
                              : overwrite(armed, offsetof(Descriptor, offer), 1ULL << 40);
  std::string all;
  for (const std::string& error : errors_of(corrupting(ranks, corrupt), [&](Communicator& comm) {
         if (comm.rank() == ranks - 1) armed = true;
         for (int i = 0; i < 2; ++i) comm.barrier();
       })) {
    CHECK_THAT(error, ContainsSubstring("TransportError"));
    all += error;
  }
  CHECK_THAT(all, ContainsSubstring("rank " + std::to_string(ranks - 1) + " sent a malformed"));
}

TEST_CASE("a peer's table is checked before it sizes a tensor") {
  // The header's number of tensors, the table's length, and the high half of the total.
  const std::size_t field = GENERATE(8, 12, 20);
  std::atomic<bool> armed = false;
  const auto errors =
      errors_of(corrupting(2, overwrite(armed, sizeof(Descriptor) + field, 1 << 30)),
                [&](Communicator& comm) {
                  if (comm.rank() == 1) armed = true;
                  comm.all_gather(Weights().view());
                });
  CHECK_THAT(errors[0], ContainsSubstring("TransportError") &&
                            (ContainsSubstring("limit is") || ContainsSubstring("inconsistent")));
}

TEST_CASE("a peer's channel is checked before a group uses it") {
  std::atomic<bool> armed = false;
  const int channel = GENERATE(-1, max_channels - 1, INT_MAX);
  const auto errors =
      errors_of(corrupting(2, overwrite(armed, sizeof(Descriptor) + 3 * sizeof(int), channel)),
                [&](Communicator& comm) {
                  if (comm.rank() == 1) armed = true;
                  comm.split(0);
                });
  CHECK_THAT(errors[0], ContainsSubstring("TransportError") && ContainsSubstring("malformed"));
}

// Payloads have no checksum, so a result may be wrong. Sanitizers give this test its teeth.
TEST_CASE("whichever byte of a call's first message is corrupt, every rank comes back") {
  using Body = void (*)(Communicator&);
  const std::array<Body, 5> bodies{
      [](Communicator& comm) { comm.all_reduce(Weights().view().scale); },
      [](Communicator& comm) { comm.all_gather(Weights().view()); },
      [](Communicator& comm) { comm.all_reduce(Weights().view(), Weights().view()); },
      [](Communicator& comm) { comm.split(0); },
      [](Communicator& comm) {
        comm.rank() == 1 ? comm.send(Weights().view(), 0) : void(comm.recv_quantized(1));
      }};
  for (const Body body : bodies) {
    int noticed = 0;
    for (std::size_t at = 0; at < sizeof(Descriptor) + 40; ++at) {
      for (const std::byte flip : {std::byte{0x01}, std::byte{0xf0}}) {
        const auto corrupt = [&](int number, std::span<std::byte> message) {
          if (number == 1 && at < message.size()) message[at] ^= flip;
        };
        const auto errors = errors_of(corrupting(2, corrupt), body, {.timeout = 300ms});
        noticed += static_cast<int>(!errors[0].empty());
        CHECK_THAT(errors[0], !ContainsSubstring("bad_alloc"));
      }
    }
    CHECK(noticed > 20);
  }
}

}  // namespace
}  // namespace qccl::faults
