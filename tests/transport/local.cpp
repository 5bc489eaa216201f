#include <future>

#include "support/catch.hpp"
#include "transport/world.hpp"

namespace qccl::test {

World make_world() { return local_transports(world_size); }
void synchronize() {}

TEST_CASE("a world needs a rank") { CHECK_THROWS_AS(local_transports(0), ArgumentError); }

TEST_CASE("an oversized message fails both ends and writes nothing") {
  const World world = make_world();
  Bytes sent = pattern(9, 1);
  Bytes received(8);
  const auto sending = send(*world[0], 1, sent);
  const auto receiving = receive(*world[1], 0, received);
  CHECK_THROWS_WITH(sending->wait(patiently()), ContainsSubstring("longer than its receive"));
  CHECK_THROWS_AS(receiving->wait(patiently()), TransportError);
  CHECK((received == Bytes(8)));
}

TEST_CASE("destroying a transport fails the waits on it") {
  World world = make_world();
  Bytes received(8);
  const auto flight = receive(*world[0], 1, received);
  auto waiter = std::async(std::launch::async, [&] { return flight->wait(patiently()); });
  world[1].reset();
  CHECK_THROWS_WITH(waiter.get(), ContainsSubstring("rank 1 has closed"));
}

TEST_CASE("a matched message is not copied after its receiver has aborted") {
  const World world = make_world();
  Bytes sent = pattern(8, 1);
  Bytes received(8);
  const auto sending = send(*world[0], 1, sent);
  auto receiving = receive(*world[1], 0, received);
  world[1]->abort();
  receiving.reset();
  CHECK_THROWS_AS(sending->wait(patiently()), TransportError);
  CHECK((received == Bytes(8)));
}

}  // namespace qccl::test
