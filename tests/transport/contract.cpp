// The contract of qccl::Transport. One thread drives every rank that is in this process, which
// works because posting never waits for a peer.

#include <algorithm>
#include <future>
#include <thread>

#include "support/catch.hpp"
#include "transport/world.hpp"

namespace qccl::test {
namespace {

TEST_CASE("every rank exchanges with every other in one batch") {
  const std::size_t size = GENERATE(as<std::size_t>{}, 1, 4097, 3 << 20);
  const bool background = GENERATE(false, true);
  const World world = make_world();
  std::vector<Bytes> sent(world_size * world_size);
  std::vector<Bytes> received(sent.size(), Bytes(size));
  std::vector<std::unique_ptr<Flight>> flights;
  for (int rank = 0; rank < world_size; ++rank) {
    if (!world[rank]) continue;
    REQUIRE(world[rank]->rank() == rank);
    REQUIRE(world[rank]->size() == world_size);
    std::vector<Message> sends;
    std::vector<Message> receives;
    for (int peer = 0; peer < world_size; ++peer) {
      if (peer == rank) continue;
      const int out = rank * world_size + peer;
      sent[out] = pattern(size, out);
      sends.push_back({peer, 0, sent[out].data(), size});
      receives.push_back({peer, 0, received[peer * world_size + rank].data(), size});
    }
    flights.push_back(world[rank]->post({sends, receives}));
  }
  for (const auto& flight : flights) REQUIRE(flight->wait({patiently().deadline, background}));
  for (int in = 0; in < world_size * world_size; ++in) {
    const int rank = in % world_size;
    if (world[rank] && rank != in / world_size) CHECK((received[in] == pattern(size, in)));
  }
}

TEST_CASE("messages on a channel match in order, however they are waited for") {
  const World world = make_world();
  std::vector<Bytes> sent;
  for (std::size_t i = 0; i < 16; ++i) sent.push_back(pattern(i % 2 == 0 ? 300'000 : 8, i));
  std::vector<Bytes> received;
  for (const Bytes& bytes : sent) received.emplace_back(bytes.size());
  std::vector<std::unique_ptr<Flight>> flights;
  for (std::size_t i = 0; i < sent.size(); ++i) {
    if (world[0]) flights.push_back(send(*world[0], 1, sent[i]));
  }
  for (std::size_t i = 0; i < sent.size(); ++i) {
    if (world[1]) flights.push_back(receive(*world[1], 0, received[i]));
  }
  for (; !flights.empty(); flights.pop_back()) REQUIRE(flights.back()->wait(patiently()));
  if (world[1]) CHECK((received == sent));
}

TEST_CASE("a message that waits on one channel neither delays nor matches another") {
  const World world = make_world();
  Bytes first = pattern(1 << 20, 1);
  Bytes second = pattern(1 << 20, 2);
  Bytes received(first.size());
  std::vector<std::unique_ptr<Flight>> sends;
  if (world[0]) {
    sends.push_back(send(*world[0], 2, first, 0));
    sends.push_back(send(*world[0], 2, second, max_channels - 1));
  }
  if (world[2]) {
    REQUIRE(receive(*world[2], 0, received, max_channels - 1)->wait(patiently()));
    CHECK((received == second));
    REQUIRE(receive(*world[2], 0, received, 0)->wait(patiently()));
    CHECK((received == first));
  }
  for (const auto& flight : sends) CHECK(flight->wait(patiently()));
}

TEST_CASE("a short message leaves the rest of its receive alone") {
  const World world = make_world();
  Bytes sent = pattern(10, 1);
  Bytes received = pattern(1000, 2);
  Bytes expected = received;
  std::copy(sent.begin(), sent.end(), expected.begin());
  const auto sending = world[1] ? send(*world[1], 0, sent) : nullptr;
  if (world[0]) {
    REQUIRE(receive(*world[0], 1, received)->wait(patiently()));
    CHECK((received == expected));
  }
  if (sending) CHECK(sending->wait(patiently()));
}

TEST_CASE("a deadline names the silent peer and harms nothing") {
  const World world = make_world();
  Bytes sent = pattern(8, 1);
  Bytes late(8);
  Bytes prompt(8);
  const auto prompt_send = world[2] ? send(*world[2], 0, sent) : nullptr;
  const std::vector<Message> receives{{1, 0, late.data(), 8}, {2, 0, prompt.data(), 8}};
  const auto flight = world[0] ? world[0]->post({.receives = receives}) : nullptr;
  if (prompt_send) REQUIRE(prompt_send->wait(patiently()));
  synchronize();
  const auto give_up = patiently().deadline;
  if (flight) {
    do {
      const Wait how = within(30ms);
      REQUIRE_FALSE(flight->wait(how));
      CHECK(Clock::now() >= how.deadline);
    } while (flight->pending().size() > 1 && Clock::now() < give_up);
    CHECK(flight->pending() == std::vector{1});
    CHECK_FALSE(flight->wait({}));
  }
  synchronize();
  if (world[1]) REQUIRE(send(*world[1], 0, sent)->wait(patiently()));
  if (flight) {
    while (!flight->wait({})) REQUIRE(Clock::now() < give_up);  // Polling alone makes progress.
    CHECK((late == sent && prompt == sent));
  }
}

TEST_CASE("abort fails this rank's waits, on any thread, and those of its peers") {
  const World world = make_world();
  std::vector<std::shared_ptr<std::byte>> staging(world_size);
  std::vector<std::unique_ptr<Flight>> flights(world_size);
  for (int rank = 0; rank < world_size; ++rank) {
    if (!world[rank]) continue;
    staging[rank] = world[rank]->allocate(8);
    CHECK(reinterpret_cast<std::uintptr_t>(staging[rank].get()) % 64 == 0);
    flights[rank] = receive(*world[rank], (rank + 1) % world_size, {staging[rank].get(), 8});
  }
  synchronize();
  if (world[0]) {
    REQUIRE(world[0]->traits().concurrent);
    auto waiter = std::async(std::launch::async, [&] { return flights[0]->wait(patiently()); });
    std::this_thread::sleep_for(20ms);
    world[0]->abort();
    CHECK_THROWS_AS(waiter.get(), TransportError);
    CHECK_THROWS_AS(flights[0]->wait(patiently()), TransportError);
    CHECK_THROWS_AS(send(*world[0], 1, {staging[0].get(), 8}), TransportError);
  }
  for (const int rank : {2, 1}) {
    if (!world[rank]) continue;
    CHECK_THROWS_WITH(flights[rank]->wait(patiently()),
                      ContainsSubstring("rank " + std::to_string((rank + 1) % world_size)));
    world[rank]->abort();
  }
}

TEST_CASE("threads use separate channels at once") {
  const World world = make_world();
  const auto play = [&](int rank, int channel) {
    bool right = true;
    for (std::size_t round = 0; round < 50; ++round) {
      Bytes sent = pattern(2000, round + channel);
      Bytes received(sent.size());
      const auto receiving = receive(*world[rank], 1 - rank, received, channel);
      right &= send(*world[rank], 1 - rank, sent, channel)->wait(patiently());
      right &= receiving->wait(patiently()) && received == sent;
    }
    return right;
  };
  std::vector<std::future<bool>> threads;
  for (const int rank : {0, 1}) {
    for (const int channel : {1, 2, 3}) {
      if (world[rank]) threads.push_back(std::async(std::launch::async, play, rank, channel));
    }
  }
  for (auto& thread : threads) CHECK(thread.get());
}

TEST_CASE("a rank may leave while its peer still waits for others") {
  World world = make_world();
  Bytes sent = pattern(4 << 20, 1);
  Bytes early(sent.size());
  Bytes late(sent.size());
  const std::vector<Message> receives{{1, 0, late.data(), late.size()},
                                      {2, 0, early.data(), early.size()}};
  const auto flight = world[0] ? world[0]->post({.receives = receives}) : nullptr;
  if (world[2]) REQUIRE(send(*world[2], 0, sent)->wait(patiently()));
  world[2].reset();
  if (flight) CHECK_FALSE(flight->wait(within(150ms)));
  synchronize();
  if (world[1]) REQUIRE(send(*world[1], 0, sent)->wait(patiently()));
  if (flight) {
    REQUIRE(flight->wait(patiently()));
    CHECK((early == sent && late == sent));
  }
}

}  // namespace
}  // namespace qccl::test
