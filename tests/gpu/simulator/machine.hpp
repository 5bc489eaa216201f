#pragma once

// The simulator's state. One lock guards all of it.

#include <cuda_runtime_api.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

#include "simulator/simulator.hpp"

namespace qccl::simulator {

/// For each timeline of a GPU, how many of its operations are known to come before.
class VectorClock {
 public:
  std::uint32_t operator[](std::size_t line) const { return line < at_.size() ? at_[line] : 0; }
  void raise(std::size_t line, std::uint32_t tick) {
    if (line >= at_.size()) at_.resize(line + 1);
    at_[line] = std::max(at_[line], tick);
  }
  void join(const VectorClock& other) {
    for (std::size_t line = other.at_.size(); line-- > 0;) raise(line, other.at_[line]);
  }

 private:
  std::vector<std::uint32_t> at_;
};

struct Span {
  const void* data;
  std::size_t bytes;
  bool writes;
  /// The bytes between those of a strided view belong to others, so only the bounds are checked.
  bool sparse = false;
};

struct Operation {
  const char* name;
  std::vector<Span> spans;
  /// Called for each launch. The result runs the operation, or returns false if it cannot finish.
  std::function<std::function<bool()>()> launch;
};

/// An operation that always finishes.
Operation kernel(const char* name, std::vector<Span> spans, std::function<void()> run);

struct Gpu;

/// A stream's operations, in order.
struct Timeline {
  Gpu& gpu;
  std::size_t index;
  bool owned = true;
  std::uint32_t issued = 0, finished = 0;
  VectorClock clock;
  std::deque<std::function<bool()>> queue;
};

/// A place on a timeline. By default, one that is long past.
struct Point {
  Timeline* line = nullptr;
  std::uint32_t tick = 0;
  VectorClock clock;

  bool reached() const { return line == nullptr || line->finished >= tick; }
};

struct Gpu {
  Timeline& open_timeline();

  int index;
  std::deque<Timeline> timelines;
  /// What the host has seen finish. A thread that only polls in the background tells the others
  /// only of pinned memory, so what it has seen must not hide a race in the GPU's own.
  VectorClock seen, seen_in_background;
  /// Captures under way that bind every thread.
  std::vector<CUgraph_st*> strict_captures;
  std::size_t allocated = 0;
  /// Threads that are freeing memory. They may hold a lock of CUDA's that a query needs.
  int freeing = 0;
};

struct Allocation {
  struct Access {
    const std::byte* begin;
    const std::byte* end;
    bool writes;
    std::size_t line;
    std::uint32_t tick;
    const char* name;
  };

  Gpu* gpu;
  std::size_t bytes;
  bool pinned;
  std::list<Access> accesses;
};

struct Machine {
  Gpu& gpu(int index);
  Gpu& current_gpu() { return gpu(current_device); }

  void fault(const std::string& what);

  /// The allocation that holds an address, or null for pageable memory.
  std::pair<const std::byte* const, Allocation>* find(const void* address);

  void issue(Timeline& line, const Operation& operation);
  Point mark(Timeline& line);
  void hold(Timeline& line, const Point& point);

  /// Runs work until `done`, and returns whether it is. Blocks only if it is given the lock.
  bool run_until(const std::function<bool()>& done, std::unique_lock<std::mutex>* lock);
  /// Waits for all of a GPU's work, and returns where each timeline then ended.
  std::vector<Point> drain(Gpu& gpu, std::unique_lock<std::mutex>& lock);

  /// Notes the site that called its caller, and returns whether that is to do nothing.
  bool dropped();

  std::mutex mutex;
  std::condition_variable changed;
  std::mt19937 random;
  Interconnect interconnect = Interconnect::network;
  std::map<int, Gpu> gpus;
  std::map<const std::byte*, Allocation> allocations;
  std::set<std::string> faults;
  std::set<WaitSite> sites;
  std::optional<WaitSite> dropped_site;

  static inline thread_local int current_device = 0;
  static inline thread_local std::size_t stalls = 0;
  static inline thread_local auto capture_mode = cudaStreamCaptureModeGlobal;

 private:
  void access(Timeline& line, const Span& span, const char* name);
  bool run_some();
};

Machine& machine();

/// GPU pointers have a bit set that no mapped address has.
inline constexpr std::uintptr_t gpu_bit = std::uintptr_t{1} << 55;

template <class T>
T* backing(T* pointer) {
  return reinterpret_cast<T*>(reinterpret_cast<std::uintptr_t>(pointer) & ~gpu_bit);
}

// These are in streams.cpp, and need the lock.

/// Issues an operation, or adds it to the stream's capture.
void enqueue(cudaStream_t stream, Operation operation);
Gpu& gpu_of(cudaStream_t stream);
/// Keeps `held` as long as the graph that the stream is capturing, if any.
void tie_to_capture(cudaStream_t stream, std::shared_ptr<void> held);
/// Counts a stall, and returns an error if a capture forbids `call`.
cudaError_t stall(const char* call);

}  // namespace qccl::simulator
