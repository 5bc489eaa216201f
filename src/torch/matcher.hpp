#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "torch/mesh.hpp"

namespace qccl::pytorch {

/// Pairs receives with messages by peer and tag, oldest first, in logarithmic time. It keeps
/// whichever of the two comes first.
template <class Receive, class Message>
class Matcher {
 public:
  /// Returns the oldest message for the receive, or keeps the receive. `peer` may be
  /// Mesh::any_peer.
  std::optional<Message> post(int peer, int tag, const Receive& receive) {
    if (const auto found = oldest(by_peer_, tag, peer); found != by_peer_.end()) {
      const Age age = std::get<Age>(found->first);
      const int source = found->second;
      by_peer_.erase({tag, Mesh::any_peer, age});
      by_peer_.erase({tag, source, age});
      return std::move(messages_.extract(age).mapped());
    }
    receives_.emplace(Key{tag, peer, next_++}, receive);
    return std::nullopt;
  }

  /// Returns the oldest receive that would take a message, and forgets it.
  std::optional<Receive> take_receive(int peer, int tag) {
    auto found = oldest(receives_, tag, peer);
    const auto any = oldest(receives_, tag, Mesh::any_peer);
    if (any != receives_.end() &&
        (found == receives_.end() || std::get<Age>(any->first) < std::get<Age>(found->first))) {
      found = any;
    }
    if (found == receives_.end()) return std::nullopt;
    return std::move(receives_.extract(found).mapped());
  }

  /// Keeps a message that no receive would take.
  void keep(int peer, int tag, Message message) {
    const Age age = next_++;
    by_peer_.emplace(Key{tag, peer, age}, peer);
    by_peer_.emplace(Key{tag, Mesh::any_peer, age}, peer);
    messages_.emplace(age, std::move(message));
  }

  std::vector<Receive> take_all_receives() {
    std::vector<Receive> all;
    for (auto& [key, receive] : std::exchange(receives_, {})) all.push_back(std::move(receive));
    return all;
  }

 private:
  using Age = std::uint64_t;
  /// Tag, peer and age.
  using Key = std::tuple<int, int, Age>;

  static auto oldest(auto& map, int tag, int peer) {
    const auto found = map.lower_bound({tag, peer, 0});
    return found != map.end() && found->first < Key{tag, peer + 1, 0} ? found : map.end();
  }

  std::map<Key, Receive> receives_;
  std::map<Age, Message> messages_;
  /// The source of each message, under both peers that a receive may name: that one, and any.
  std::map<Key, int> by_peer_;
  Age next_ = 0;
};

}  // namespace qccl::pytorch
