#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <deque>
#include <map>
#include <optional>
#include <utility>

namespace qccl::relay {

using Time = std::chrono::steady_clock::time_point;

/// Says when packets arrive, in a network of hosts around one switch that loses nothing. Each host
/// has a link of the same rate in each direction. Flows take turns on their sender's link, as under
/// a fair queueing discipline, and then queue in order for their receiver's.
template <class Packet>
class Network {
 public:
  /// One direction of a connection. It must stay where it is while it has packets.
  struct Flow {
    int from = 0;
    int to = 0;
    std::deque<std::pair<Packet, Time::duration>> waiting;
  };

  /// `delay` is one way. A rate of 0 is unlimited.
  Network(Time::duration delay, double bits_a_second)
      : delay_(delay), a_byte_(bits_a_second > 0 ? 8 / bits_a_second : 0) {}

  void send(Time now, Flow& flow, Packet packet, std::size_t bytes) {
    transmit_until(now);
    Host& host = hosts_[flow.from];
    if (host.turns.empty()) host.uplink_free = std::max(host.uplink_free, now);
    if (flow.waiting.empty()) host.turns.push_back(&flow);
    flow.waiting.emplace_back(std::move(packet),
                              std::chrono::round<Time::duration>(a_byte_ * bytes));
  }

  /// Sends a packet that is delayed, but waits in no queue.
  void send_express(Time now, Packet packet) { arrivals_.emplace(now + delay_, std::move(packet)); }

  /// The next packet that has arrived by `now`.
  std::optional<Packet> receive(Time now) {
    transmit_until(now);
    if (arrivals_.empty() || arrivals_.begin()->first > now) return std::nullopt;
    return std::move(arrivals_.extract(arrivals_.begin()).mapped());
  }

  /// None of the packets sent so far arrives before this.
  Time next_arrival() {
    const Time queued = arrivals_.empty() ? Time::max() : arrivals_.begin()->first;
    const Host* const host = next_sender();
    return host != nullptr ? std::min(queued, host->uplink_free + delay_) : queued;
  }

 private:
  struct Host {
    Time uplink_free;
    Time downlink_free;
    /// The flows that have packets to send.
    std::deque<Flow*> turns;
  };

  Host* next_sender() {
    Host* first = nullptr;
    for (auto& [id, host] : hosts_) {
      if (host.turns.empty()) continue;
      if (first == nullptr || host.uplink_free < first->uplink_free) first = &host;
    }
    return first;
  }

  // Works from the times at which links came free, so a late call loses none of their rate.
  void transmit_until(Time now) {
    for (Host* host; (host = next_sender()) != nullptr && host->uplink_free <= now;) {
      Flow& flow = *host->turns.front();
      auto [packet, length] = std::move(flow.waiting.front());
      flow.waiting.pop_front();
      host->turns.pop_front();
      if (!flow.waiting.empty()) host->turns.push_back(&flow);

      Time& downlink_free = hosts_[flow.to].downlink_free;
      downlink_free = std::max(downlink_free, host->uplink_free) + length;
      host->uplink_free += length;
      arrivals_.emplace(downlink_free + delay_, std::move(packet));
    }
  }

  Time::duration delay_;
  std::chrono::duration<double> a_byte_;
  std::map<int, Host> hosts_;
  std::multimap<Time, Packet> arrivals_;
};

}  // namespace qccl::relay
