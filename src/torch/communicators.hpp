#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "qccl/communicator.hpp"
#include "qccl/stats.hpp"
#include "torch/gpu_watchdog.hpp"
#include "torch/mesh.hpp"
#include "torch/scoped_timeout.hpp"

namespace qccl::pytorch {

/// How a group's GPU tensors travel.
struct GpuRoute {
  /// Makes a stock backend, PyTorch's own for NCCL, on a device: for the whole group, or for this
  /// rank and one peer. With none, they travel through host memory.
  std::function<c10::intrusive_ptr<c10d::Backend>(c10::Device, std::optional<int> peer)> make_stock;
  /// Where there is no GPU, tests let the CPU and Gloo stand in for it and NCCL.
  c10::DeviceType device = c10::kCUDA;
};

/// What a group's communicators are made with. Their timeouts and callbacks are the backend's.
struct Settings : Config {
  /// What `host` is to refer to.
  std::string host_name;
};

/// A group's connections, which fail together: one for the host, and for a GPU the stock backend
/// and a communicator of the core's, each made at its first use. Any thread may call these methods.
class Communicators : public std::enable_shared_from_this<Communicators> {
 public:
  Communicators(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route, Settings settings,
                std::chrono::milliseconds timeout);

  Mesh& mesh() { return mesh_; }
  GpuWatchdog& watchdog() { return watchdog_; }
  std::chrono::milliseconds timeout() const { return timeout_; }
  /// Throws ArgumentError unless it is positive.
  void set_timeout(std::chrono::milliseconds timeout);

  /// Whether tensors on `device` travel over NCCL, where a call only enqueues work.
  bool on_nccl(c10::Device device) const { return device.type() == nccl_device_; }
  /// Makes `device` the group's GPU, or throws if it has another.
  void use_gpu(c10::Device device);
  std::optional<c10::Device> gpu() const;
  /// This process's groups that have used a GPU.
  static std::vector<std::shared_ptr<Communicators>> all_on_gpus();

  Communicator& host() { return host_.value(); }
  /// Whether asynchronous calls on the host gain from being started together.
  bool overlaps() const { return overlaps_; }
  /// A communicator of the same ranks as `comm`, on which no call is ever queued behind another.
  Communicator& aside(Communicator& comm) { return aside_ && &comm == &*host_ ? *aside_ : comm; }
  std::size_t exact_below_bytes() const { return settings_.exact_below_bytes; }
  /// Making it is collective, and only the collective whose turn it is may ask.
  Communicator& for_gpu();
  /// Null until then.
  Communicator* for_gpu_if_made() { return on_gpu_ ? &*on_gpu_ : nullptr; }
  /// That of the whole group, or that which this rank shares with `peer` alone.
  c10::intrusive_ptr<c10d::Backend> stock(std::optional<int> peer = {});
  /// Connects that of the whole group now, unless it has been made. All ranks call this together.
  void connect_stock(c10::Device device);
  /// How long a check beside a call waits for a silent peer.
  std::chrono::milliseconds check_timeout() const;

  /// Counts a call that no communicator of the core's has seen.
  void count(Collective collective, std::size_t logical_bytes, std::size_t wire_bytes,
             Format format = exact, ExactReason why_exact = nullptr, std::int64_t saved_bytes = 0,
             Clock::duration time = {});
  std::vector<Counter> stats() const;
  void reset_stats();

  /// Fails every call, here and on the peers. Errors here give the first cause as theirs.
  ///
  /// Streams then come free with undefined results. So if a call on NCCL has not settled, this does
  /// what the stock backend does and ends the process first, unless TORCH_NCCL_ASYNC_ERROR_HANDLING
  /// says otherwise.
  void abort(std::string_view cause);
  /// Likewise, for the exception that is being handled.
  void abort();
  /// As `abort`, at the application's wish, and so never ending the process.
  void cancel(std::string_view cause);

  /// Returns `waits()`. If a signal handler raises during it, cancels and throws that.
  template <class Waits>
  auto cancel_if_interrupted(const ScopedTimeout& limit, Waits waits) {
    try {
      return waits();
    } catch (const TransportError&) {
      if (!limit.interruption()) throw;
    }
    cancel("a signal interrupted a call");
    std::rethrow_exception(limit.interruption());
  }

  /// The first cause, if the group has been aborted or NCCL has failed. Otherwise null.
  std::exception_ptr failure();
  /// Throws that.
  void check();
  /// Likewise, for a wait on `call`. Under TORCH_NCCL_BLOCKING_WAIT, it first lets that settle.
  void check(GpuCall& call);
  /// Returns whether `call` settled in time. Throws the group's failure.
  bool await(GpuCall& call, std::chrono::milliseconds timeout);

  /// `hook` is to run when a failure on NCCL is found, before the process ends. PyTorch's flight
  /// recorder writes its trace from one. An empty `hook` removes that of `id`.
  void set_failure_hook(std::int64_t id, std::function<void()> hook);

  /// Releases everything. No call may be under way. Closing NCCL `together` waits for the peers.
  void close(bool together);

 private:
  void fail(const std::exception_ptr& error, std::string_view cause, bool unwanted);
  Config config() const;
  void patrol();
  void run_failure_hooks();

  Mesh mesh_;
  const Settings settings_;
  bool overlaps_ = false;
  Counters counters_{mesh_.rank()};
  std::atomic<std::chrono::milliseconds> timeout_;
  const std::optional<c10::DeviceType> nccl_device_;
  const bool blocking_wait_, ends_process_;

  /// Held while the stock backend is made, which takes Python's lock.
  std::mutex making_stock_;
  decltype(GpuRoute::make_stock) make_stock_;

  std::mutex hooks_mutex_;
  std::map<std::int64_t, std::function<void()>> failure_hooks_;

  mutable std::mutex mutex_;
  std::exception_ptr failure_;
  std::optional<c10::Device> gpu_;
  std::optional<Communicator> host_, aside_, on_gpu_;
  std::map<std::optional<int>, c10::intrusive_ptr<c10d::Backend>> stock_;

  GpuWatchdog watchdog_{[this] { patrol(); }};
};

}  // namespace qccl::pytorch
