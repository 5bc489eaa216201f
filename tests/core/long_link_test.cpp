// How well calls fill a long link, with no clock: ranks are threads, and time is worked out from
// the order in which each posts and waits.

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>
#include <tuple>
#include <vector>

#include "qccl/qccl.hpp"
#include "support/catch.hpp"
#include "support/hash.hpp"

namespace qccl {
namespace {

constexpr double bytes_a_second = 1e9 / 8;

/// A network on which each rank has 1 Gbit/s, shared equally among its peers. Computing is free.
class Network {
 public:
  /// With a `rendezvous` it works as Gloo does, and otherwise as MPI over TCP.
  Network(int ranks, double round_trip, bool rendezvous)
      : ranks(ranks), delay(round_trip / 2), rendezvous(rendezvous) {}

  /// The messages from one rank to another on one channel.
  using Route = std::tuple<int, int, int>;
  struct Ticket {
    Route route;
    std::size_t number;
    bool sends;
  };

  Ticket post(Route route, bool sends, double now, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    Queue& queue = queues_[route];
    if (!sends) {
      queue.expected.push_back(now);
      return {route, queue.expected.size() - 1, false};
    }
    queue.offered.emplace_back(now, bytes);
    return {route, queue.offered.size() - 1, true};
  }

  /// When a message has left or arrived. Both its ends must have been posted.
  double finish(const Ticket& ticket) {
    const std::lock_guard lock(mutex_);
    Queue& queue = queues_[ticket.route];
    for (std::size_t i = queue.left.size(); i <= ticket.number; ++i) {
      const auto [offered, bytes] = queue.offered.at(i);
      const double heard = rendezvous ? queue.expected.at(i) + delay : 0;
      queue.left.push_back(std::max({offered, heard, i > 0 ? queue.left.back() : 0}) +
                           static_cast<double>(bytes) * (ranks - 1) / bytes_a_second);
    }
    return queue.left[ticket.number] + (ticket.sends ? 0 : delay);
  }

  const int ranks;
  const double delay;
  const bool rendezvous;

 private:
  struct Queue {
    std::vector<std::pair<double, std::size_t>> offered;
    std::vector<double> expected, left;
  };

  std::mutex mutex_;
  std::map<Route, Queue> queues_;
};

/// One rank's end of it.
class Endpoint final : public Transport {
 public:
  Endpoint(std::unique_ptr<Transport> inner, Network& network, double& now)
      : inner_(std::move(inner)), network_(network), now_(now) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  void abort() noexcept override { inner_->abort(); }
  TransportTraits traits() const override {
    const bool gloo = network_.rendezvous;
    return {.chunk_bytes = std::size_t{gloo ? 384U : 62U} << 10,
            .cancellable = gloo,
            .rendezvous = gloo};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    auto flight = std::make_unique<TimedFlight>(*this);
    for (const Message& each : batch.receives)
      flight->tickets.push_back(network_.post({each.peer, rank(), each.channel}, false, now_, 0));
    for (const Message& each : batch.sends) {
      flight->tickets.push_back(
          network_.post({rank(), each.peer, each.channel}, true, now_, each.bytes));
    }
    flight->inner = inner_->post(batch);
    return flight;
  }

 private:
  struct TimedFlight final : Flight {
    explicit TimedFlight(Endpoint& endpoint) : endpoint(endpoint) {}

    bool wait(const Wait& how) override {
      if (!inner->wait(how)) return false;
      for (const Network::Ticket& ticket : tickets) {
        // MPI's sends end once they are in a socket's buffer.
        if (ticket.sends && !endpoint.network_.rendezvous) continue;
        endpoint.now_ = std::max(endpoint.now_, endpoint.network_.finish(ticket));
      }
      return true;
    }
    std::vector<int> pending() const override { return inner->pending(); }

    Endpoint& endpoint;
    std::unique_ptr<Flight> inner;
    std::vector<Network::Ticket> tickets;
  };

  std::unique_ptr<Transport> inner_;
  Network& network_;
  double& now_;
};

struct Cost {
  double seconds = 0;
  /// The most that a rank has sent, as the time that takes.
  double wire_seconds = 0;
  double root_seconds = 0;
};

/// What `calls` take on the slowest rank, when all start together.
Cost cost_of(Network& network, const std::function<void(Communicator&)>& calls, Config config = {},
             std::optional<bool> lossless = false) {
  const double hop = network.delay * (network.rendezvous ? 2 : 1);
  config.link_speed = 8 * bytes_a_second;
  config.round_trip = std::chrono::microseconds(std::lround(2e6 * hop));
  config.shared_memory = false;
  config.lossless = lossless;
  constexpr double start = 100;  // Long after the ranks have connected.

  std::vector<Cost> costs(static_cast<std::size_t>(network.ranks));
  std::vector<std::jthread> threads;
  for (auto& transport : local_transports(network.ranks)) {
    threads.emplace_back([&, transport = std::move(transport)]() mutable {
      double now = 0;
      Communicator comm(std::make_unique<Endpoint>(std::move(transport), network, now), config);
      now = start;
      calls(comm);
      Cost& cost = costs[comm.rank()];
      cost.seconds = now - start;
      for (const Counter& counter : comm.stats())
        cost.wire_seconds += static_cast<double>(counter.wire_bytes) / bytes_a_second;
    });
  }
  threads.clear();
  return {std::ranges::max(costs, {}, &Cost::seconds).seconds,
          std::ranges::max(costs, {}, &Cost::wire_seconds).wire_seconds, costs[0].seconds};
}

TEST_CASE("a large call takes little more than its bytes and two round trips") {
  const auto [ranks, round_trip] =
      GENERATE(std::pair(2, 0.1), std::pair(2, 0.004), std::pair(4, 0.1));
  const bool rendezvous = GENERATE(false, true);
  const Format format = GENERATE(exact, int8);
  constexpr std::size_t count = std::size_t{16} << 20;
  static std::vector<float> memory(4 * count);

  using Calls = std::function<void(Communicator&, std::span<float>, std::span<float>)>;
  const Options options{.format = format};
  std::map<std::string, Calls> collectives{
      {"all_reduce", [&](auto& comm, auto all, auto) { comm.all_reduce(all, options); }}};
  if (ranks == 4 && format == exact) {
    collectives.emplace("reduce", [&](auto& comm, auto all, auto) { comm.reduce(all, all, 0); });
  }
  if (ranks == 2 && round_trip == 0.1) {
    collectives.insert(
        {{"all_gather",
          [&](auto& comm, auto all, auto mine) { comm.all_gather(mine, all, options); }},
         {"all_to_all", [&](auto& comm, auto all, auto) { comm.all_to_all(all, all, options); }},
         {"broadcast", [&](auto& comm, auto all, auto) { comm.broadcast(all, 0, options); }},
         {"send", [&](auto& comm, auto all, auto) {
            comm.rank() == 0 ? comm.send(all, 1) : comm.recv(all, 0);
          }}});
  }
  for (const auto& entry : collectives) {
    CAPTURE(entry.first, ranks, round_trip, rendezvous, to_string(format));
    Network network(ranks, round_trip, rendezvous);
    const Cost cost = cost_of(network, [&](Communicator& comm) {
      const auto rank = static_cast<std::size_t>(comm.rank()), part = count / comm.size();
      const std::span all = std::span(memory).subspan(rank * count, count);
      entry.second(comm, all, all.subspan(rank * part, part));
    });
    CHECK(cost.seconds >= cost.wire_seconds + round_trip / 2);
    CHECK(cost.seconds <= (ranks == 2 ? 1.05 : 1.15) * (cost.wire_seconds + 2 * round_trip));
  }
}

TEST_CASE("by default the lossless stage gains where the window has room, and never loses") {
  const double round_trip = GENERATE(0.02, 0.1);
  const bool rendezvous = GENERATE(false, true);
  const std::uint32_t kept_bits = GENERATE(0xFFFFFFFF, 0x3F7F0000);
  CAPTURE(round_trip, rendezvous, kept_bits);
  std::vector<std::uint32_t> values(std::size_t{16} << 20);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = detail::mix(i) & kept_bits;
  Network network(2, round_trip, rendezvous);
  const auto all_reduce = [&](Communicator& comm) {
    std::vector mine = values;
    comm.all_reduce(mine);
  };
  const double seconds = cost_of(network, all_reduce, {}, std::nullopt).seconds;
  const double plain = 4 * static_cast<double>(values.size()) / bytes_a_second;
  const bool gains = kept_bits != 0xFFFFFFFF && round_trip == 0.02;
  CHECK(seconds <= 1.1 * ((gains ? 0.45 : 1) * plain + 2 * round_trip));
}

/// Starts an all_reduce of each tensor, and then waits.
auto all_reduces(const std::vector<std::size_t>& counts, Format format) {
  return [=](Communicator& comm) {
    std::deque<std::vector<float>> tensors;
    std::vector<Request> requests;
    requests.reserve(counts.size());
    for (const std::size_t count : counts)
      requests.push_back(comm.all_reduce_async(tensors.emplace_back(count), {.format = format}));
  };
}

TEST_CASE("asynchronous calls share their round trips") {
  constexpr double round_trip = 0.02;
  const int ranks = GENERATE(2, 4);
  const bool rendezvous = GENERATE(false, true);
  CAPTURE(ranks, rendezvous);
  const auto seconds = [&](const std::vector<std::size_t>& counts, Format format) {
    Network network(ranks, round_trip, rendezvous);
    return cost_of(network, all_reduces(counts, format), {.deferred = true}).seconds;
  };
  CHECK(seconds(std::vector<std::size_t>(32, 1024), exact) <= 2.25 * round_trip);

  // The parameters of 12 layers of a transformer.
  constexpr std::size_t width = 192, matrix = width * width;
  std::vector<std::size_t> counts;
  for (int layer = 0; layer < 12; ++layer) {
    counts.insert(counts.end(), {width, width, 3 * matrix, 3 * width, matrix, width, width, width,
                                 4 * matrix, 4 * width, 4 * matrix, width});
  }
  CHECK(seconds(counts, int8) <= 1.4 * seconds({std::reduce(counts.begin(), counts.end())}, int8));
}

TEST_CASE("a barrier starts only once its rank has finished the calls before it") {
  constexpr double round_trip = 0.02;
  const auto seconds = [](bool with_barrier) {
    Network network(2, round_trip, false);
    const auto calls = [&](Communicator& comm) {
      std::vector<float> tensor(1 << 20);
      const Request request = comm.broadcast_async(tensor, 0);
      if (with_barrier) comm.barrier();
    };
    return cost_of(network, calls, {.deferred = true});
  };
  // The root, whose sends end at once, hears from its peer after all the data has arrived there.
  CHECK(seconds(true).root_seconds >= seconds(false).seconds + round_trip / 2);
}

TEST_CASE("the delay decides between fewer bytes and fewer hops") {
  const auto cost = [](double round_trip, std::size_t count, Format format, int ranks) {
    Network network(ranks, round_trip, false);
    return cost_of(network, all_reduces({count}, format), {.deferred = true});
  };
  // Whole tensors go to every peer only where a hop is dearer than their bytes.
  constexpr double tensor_seconds = 7168 * sizeof(float) / bytes_a_second;
  CHECK(cost(100e-6, 7168, exact, 4).wire_seconds < 1.6 * tensor_seconds);
  CHECK(cost(0.02, 7168, exact, 4).seconds < 0.02 / 2 + 3.1 * tensor_seconds);

  for (const double round_trip : {100e-6, 0.02}) {
    for (const std::size_t count : {8 << 10, 1 << 20}) {
      CAPTURE(round_trip, count);
      const auto seconds = [&](Format format) {
        return cost(round_trip, count, format, 2).seconds;
      };
      CHECK(seconds(automatic) <= 1.001 * std::min(seconds(exact), seconds(int8)));
    }
  }
}

}  // namespace
}  // namespace qccl
