#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace qccl::detail {

/// Which ranks share a host. Hosts are numbered in the order of their lowest ranks.
class Hosts {
 public:
  /// `ids` has a value for each rank that is equal among those of one host.
  explicit Hosts(std::span<const std::uint64_t> ids) {
    std::map<std::uint64_t, int> numbers;
    for (const std::uint64_t id : ids) {
      const auto [entry, added] = numbers.try_emplace(id, size());
      if (added) ranks_.emplace_back();
      ranks_[entry->second].push_back(static_cast<int>(of_.size()));
      of_.push_back(entry->second);
    }
  }

  int size() const { return static_cast<int>(ranks_.size()); }
  int of(int rank) const { return of_[rank]; }
  /// In order.
  std::span<const int> ranks(int host) const { return ranks_[host]; }

  /// Whether some links are inside a host and others between hosts.
  bool two_level() const { return size() > 1 && ranks_.size() < of_.size(); }

 private:
  std::vector<int> of_;
  std::vector<std::vector<int>> ranks_;
};

}  // namespace qccl::detail
