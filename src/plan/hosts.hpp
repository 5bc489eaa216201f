#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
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
      places_.push_back(static_cast<int>(ranks_[entry->second].size()));
      ranks_[entry->second].push_back(static_cast<int>(of_.size()));
      of_.push_back(entry->second);
    }
    for (const std::vector<int>& host : ranks_) sizes_.insert(static_cast<int>(host.size()));
    rails_ = largest();
    const auto overloaded = [&](int ranks) {
      return ranks - 1 + rails_of_a_rank(ranks) * (size() - 1) > size() + largest();
    };
    while (std::ranges::any_of(sizes_, overloaded)) --rails_;
  }

  int size() const { return static_cast<int>(ranks_.size()); }
  int of(int rank) const { return of_[rank]; }
  /// Its number among the ranks of its host.
  int place(int rank) const { return places_[rank]; }
  /// In order.
  std::span<const int> ranks(int host) const { return ranks_[host]; }

  /// Whether some links are inside a host and others between hosts.
  bool two_level() const { return size() > 1 && ranks_.size() < of_.size(); }

  /// The numbers of ranks that hosts have.
  const std::set<int>& sizes() const { return sizes_; }
  int smallest() const { return *sizes_.begin(); }
  int largest() const { return *sizes_.rbegin(); }

  /// A rail is one rank of each host: the first ranks, the second ranks, and so on. On a host with
  /// fewer ranks than there are rails, a rank serves several, and has the peers of all. So there
  /// are as many rails as leave no rank more peers than hosts + ranks a host.
  int rails() const { return rails_; }
  /// The most rails that a rank serves on a host of so many ranks.
  int rails_of_a_rank(int ranks) const { return (rails_ + ranks - 1) / ranks; }
  int on_rail(int host, int rail) const {
    return ranks_[host][static_cast<std::size_t>(rail) % ranks_[host].size()];
  }

 private:
  std::vector<int> of_, places_;
  std::vector<std::vector<int>> ranks_;
  std::set<int> sizes_;
  int rails_;
};

}  // namespace qccl::detail
