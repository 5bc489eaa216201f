#pragma once

#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace qccl::perf {

/// The benchmark's own link between ranks, apart from the transport that it measures.
class World {
 public:
  /// The most that a rank may pass to `exchange`.
  static constexpr std::size_t max_message = 1024;

  virtual ~World() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual void barrier() = 0;

  /// Every rank's message, in rank order.
  virtual std::vector<std::string> exchange(std::string_view message) = 0;

  /// Ends all ranks with a non-zero status.
  [[noreturn]] virtual void abort() = 0;

  /// Every rank's value, in rank order.
  template <class T>
    requires std::is_trivially_copyable_v<T> && (sizeof(T) <= max_message)
  std::vector<T> gather(const T& value) {
    std::vector<T> values;
    for (const std::string& bytes : exchange({reinterpret_cast<const char*>(&value), sizeof(T)})) {
      std::memcpy(&values.emplace_back(), bytes.data(), sizeof(T));
    }
    return values;
  }

  /// The ranks on this rank's host, in order. All ranks call it together.
  std::vector<int> neighbours();

  /// Runs `step` on every rank. If it throws on any, all throw the same ArgumentError.
  void together(const std::function<void()>& step);
};

/// What a rank does. Returns its exit status.
using RankMain = std::function<int(World&)>;

// Each of these runs `rank_main` on all ranks, and returns the exit status of this process.

int run_threads(int ranks, const RankMain& rank_main);
int run_processes(int ranks, const RankMain& rank_main);

/// Null in a build without MPI. `threaded` asks for MPI_THREAD_MULTIPLE.
extern int (*const run_mpi)(bool threaded, const RankMain& rank_main);

}  // namespace qccl::perf
