// The model behind tools/shaped-link's relay, on a clock of the test's own.

#include "relay/network.hpp"

#include <string>

#include "support/catch.hpp"

namespace qccl::test {
namespace {

using namespace std::chrono_literals;
using Network = relay::Network<char>;

// A packet of this size takes 1 ms.
constexpr std::size_t bytes = 1000;
constexpr double rate = 8e6;

// Each packet, and the millisecond at which it arrives.
std::string arrivals(Network& network) {
  std::string all;
  for (relay::Time now; (now = network.next_arrival()) != relay::Time::max();) {
    while (const auto packet = network.receive(now)) {
      all += *packet + std::to_string(now.time_since_epoch() / 1ms) + ' ';
    }
  }
  return all;
}

TEST_CASE("each host of the relay has the rate in each direction") {
  Network network(10ms, rate);
  Network::Flow a{0, 1};
  const auto beside = [&](Network::Flow b) {
    for (int i = 0; i < 3; ++i) network.send({}, a, 'a', bytes);
    network.send({}, b, 'b', bytes);
    return arrivals(network);
  };
  SECTION("the way back") { CHECK(beside({1, 0}) == "a11 b11 a12 a13 "); }
  SECTION("other hosts") { CHECK(beside({2, 3}) == "a11 b11 a12 a13 "); }
  SECTION("one sender") { CHECK(beside({0, 2}) == "a11 a12 b13 a14 "); }
  SECTION("one receiver") { CHECK(beside({2, 1}) == "a11 b12 a13 a14 "); }
}

TEST_CASE("an idle link of the relay saves up no burst") {
  Network network(10ms, rate);
  Network::Flow flow{0, 1};
  const relay::Time later(50ms);
  network.send(later, flow, 'a', bytes);
  network.send(later, flow, 'b', bytes);
  network.send_express(later, 'c');
  CHECK(arrivals(network) == "c60 a61 b62 ");
}

}  // namespace
}  // namespace qccl::test
