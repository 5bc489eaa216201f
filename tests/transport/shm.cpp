// Shared memory between threads, each of which maps its peers' segments as a process would.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <thread>

#include "qccl/communicator.hpp"
#include "support/catch.hpp"
#include "transport/shm/peer.hpp"
#include "transport/world.hpp"

namespace qccl::test {

World make_world() {
  World world = local_transports(world_size);
  std::vector<std::jthread> ranks;
  for (auto& rank : world) ranks.emplace_back([&rank] { rank = shm_transport(std::move(rank)); });
  ranks.clear();
  return world;
}

void synchronize() {}

namespace {

/// A pattern in staging memory, too long to travel in a cell.
struct Staged {
  Staged(Transport& transport, std::size_t seed)
      : expected(pattern(100'000, seed)),
        memory(transport.allocate(expected.size())),
        bytes(memory.get(), expected.size()) {
    std::ranges::copy(expected, bytes.begin());
  }

  bool is_at(const std::byte* address) const {
    return std::equal(expected.begin(), expected.end(), address);
  }

  Bytes expected;
  std::shared_ptr<std::byte> memory;
  std::span<std::byte> bytes;
};

std::unique_ptr<Flight> borrow(Transport& to, int peer, Bytes& room) {
  const Message message{peer, 0, room.data(), room.size(), true};
  return to.post({.receives = {&message, 1}, .lends = true});
}

TEST_CASE("a borrowed message stays with its sender, whose send ends when it is given back") {
  const World world = make_world();
  const Staged sent(*world[0], 1);
  Bytes room(sent.bytes.size());
  const auto sending = send(*world[0], 1, sent.bytes);
  const auto receiving = borrow(*world[1], 0, room);
  REQUIRE(receiving->wait(patiently()));
  REQUIRE(receiving->borrowed(0) != nullptr);
  CHECK(sent.is_at(receiving->borrowed(0)));
  CHECK((room == Bytes(room.size())));
  CHECK_FALSE(sending->wait(within(5ms)));
  receiving->give_back();
  CHECK(sending->wait(patiently()));
}

TEST_CASE("borrowed bytes outlive a sender that aborts and frees them") {
  World world = make_world();
  Staged sent(*world[0], 1);
  Bytes room(sent.bytes.size());
  auto sending = send(*world[0], 1, sent.bytes);
  const auto receiving = borrow(*world[1], 0, room);
  REQUIRE(receiving->wait(patiently()));
  world[0]->abort();
  sending.reset();
  sent.memory.reset();
  static_cast<void>(Staged(*world[0], 2));
  world[0].reset();
  CHECK(sent.is_at(receiving->borrowed(0)));
}

TEST_CASE("freed staging memory gives up its pages and its addresses") {
  const World world = make_world();
  const std::byte* first = Staged(*world[0], 1).bytes.data();
  const auto again = world[0]->allocate(100'000);
  REQUIRE(again.get() == first);
  CHECK(std::count(first, first + 100'000, std::byte{0}) == 100'000);
  CHECK_THROWS_WITH(world[0]->allocate(SIZE_MAX), ContainsSubstring("no room"));
}

TEST_CASE("staging memory stays in place, and can be sent, as more is mapped") {
  const World world = make_world();
  std::vector<Staged> blocks;
  std::vector<std::shared_ptr<std::byte>> gaps;
  for (std::size_t seed = 0; seed < 10; ++seed) {
    blocks.emplace_back(*world[0], seed);
    gaps.push_back(world[0]->allocate(std::size_t{100'000} << seed));
  }
  for (const Staged& sent : blocks) {
    Bytes room(sent.bytes.size());
    const auto sending = send(*world[0], 1, sent.bytes);
    const auto receiving = borrow(*world[1], 0, room);
    REQUIRE(receiving->wait(patiently()));
    CHECK(sent.is_at(receiving->borrowed(0)));
    CHECK_FALSE(sending->wait({}));  // It was lent, and not copied.
    receiving->give_back();
    CHECK(sending->wait(patiently()));
  }
}

TEST_CASE("a full queue holds up neither posting nor another channel") {
  const World world = make_world();
  std::vector<Bytes> sent;
  std::vector<std::unique_ptr<Flight>> sends;
  for (std::size_t i = 0; i < 600; ++i) sent.push_back(pattern(1 + i * 37 % 9000, i));
  for (Bytes& bytes : sent) sends.push_back(send(*world[0], 1, bytes, &bytes == &sent.back()));
  CHECK_FALSE(sends.back()->wait({}));
  auto sender = std::async(std::launch::async, [&] { return sends.back()->wait(patiently()); });

  const auto arrives = [&](const Bytes& expected, int channel) {
    Bytes received(expected.size());
    return receive(*world[1], 0, received, channel)->wait(patiently()) && received == expected;
  };
  CHECK(arrives(sent.back(), 1));
  CHECK(sender.get());
  CHECK(std::all_of(sent.begin(), sent.end() - 1, [&](auto& bytes) { return arrives(bytes, 0); }));
}

TEST_CASE("an oversized message fails its receive and writes nothing") {
  const World world = make_world();
  Bytes sent = pattern(GENERATE(as<std::size_t>{}, 9, 100'000), 1);
  Bytes received(sent.size() - 1);
  const auto sending = send(*world[0], 1, sent);
  CHECK_THROWS_WITH(receive(*world[1], 0, received), ContainsSubstring("longer than its receive"));
  CHECK((received == Bytes(received.size())));
}

TEST_CASE("a cell that points outside its sender's heap is refused") {
  using namespace detail::shm;
  const Layout layout(2, 0);
  const File own_file = Segment::create(layout);
  const auto own = std::make_shared<Heap>(own_file, layout);
  Peer peer(7, Segment::create(layout), {}, 1, *own, 0);
  CHECK_THROWS_WITH(Segment(own_file, Layout(2, 1 << 30)), ContainsSubstring("sealed file of"));

  const std::vector<Cell> cells{{0, 64, 8, layout.heap},
                                {0, 64, layout.bytes - 63, layout.heap},
                                {0, 64, UINT64_MAX - 8, layout.heap},
                                {0, 64, layout.heap, layout.bytes},
                                {0, 64, layout.heap, layout.heap + 1},
                                {0, 20'000}};
  Bytes received(20'000);
  Ring(own->segment().ring(1), layout.ring_capacity, peer.status().bell)
      .push(cells[GENERATE(0, 1, 2, 3, 4, 5)], received.data());
  Operation receive{&peer, {7, 0, received.data(), received.size()}};
  CHECK_THROWS_WITH(peer.start(receive), ContainsSubstring("rank 7 sent a malformed message"));
}

TEST_CASE("a rank that aborts is lost, and one that leaves fails only the waits on it") {
  World world = make_world();
  Bytes received(8);
  const auto flight = receive(*world[0], 1, received);
  auto waiter = std::async(std::launch::async, [&] { return flight->wait(patiently()); });
  world[1].reset();
  CHECK_THROWS_WITH(waiter.get(), ContainsSubstring("rank 1 has closed"));
  CHECK(world[0]->lost().empty());
  world[2]->abort();
  CHECK(world[0]->lost() == std::vector{2});
}

/// Counts the waits that only poll.
class Watched final : public Transport {
 public:
  Watched(std::unique_ptr<Transport> inner, bool needs_polling, std::atomic<int>& polls)
      : inner_(std::move(inner)), needs_polling_(needs_polling), polls_(polls) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransportTraits traits() const override { return {.needs_polling = needs_polling_}; }
  void abort() noexcept override { inner_->abort(); }
  std::unique_ptr<Flight> post(const Batch& batch) override {
    return std::make_unique<Counted>(inner_->post(batch), polls_);
  }

 private:
  struct Counted final : Flight {
    Counted(std::unique_ptr<Flight> inner, std::atomic<int>& polls)
        : inner(std::move(inner)), polls(polls) {}
    bool wait(const Wait& how) override {
      if (how.deadline == Clock::time_point{}) ++polls;
      return inner->wait(how);
    }
    std::vector<int> pending() const override { return inner->pending(); }

    std::unique_ptr<Flight> inner;
    std::atomic<int>& polls;
  };

  std::unique_ptr<Transport> inner_;
  bool needs_polling_;
  std::atomic<int>& polls_;
};

TEST_CASE("a wait in shared memory polls the network only if that needs it") {
  const bool needs_polling = GENERATE(true, false);
  std::atomic<int> polls = 0;
  std::vector<std::future<void>> ranks;
  for (auto& inner : local_transports(3)) {
    auto transport = std::make_unique<Watched>(std::move(inner), needs_polling, polls);
    ranks.push_back(std::async(std::launch::async, [transport = std::move(transport)]() mutable {
      const int rank = transport->rank();
      Communicator comm(std::move(transport), {.timeout = 20s, .host = rank < 2 ? "a" : "b"});
      if (rank == 1) std::this_thread::sleep_for(20ms);
      comm.barrier();
    }));
  }
  for (auto& rank : ranks) rank.get();
  CHECK((polls > 0) == needs_polling);
}

TEST_CASE("shared memory alone refuses ranks of several hosts") {
  CHECK_THROWS_AS(shm_transport(nullptr), ArgumentError);
  std::vector<std::future<void>> ranks;
  World world = local_transports(2);
  for (auto& rank : world) {
    ranks.push_back(std::async(std::launch::async, [&rank, host = rank->rank() == 0 ? "a" : "b"] {
      shm_transport(std::move(rank), {.host = host});
    }));
  }
  for (auto& rank : ranks) CHECK_THROWS_WITH(rank.get(), ContainsSubstring("serves one host"));
}

}  // namespace
}  // namespace qccl::test
