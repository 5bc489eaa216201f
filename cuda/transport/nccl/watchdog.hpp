#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <string>
#include <thread>

#include "cuda/transport/nccl/ballot_box.hpp"
#include "transport/stream_ordered.hpp"

namespace qccl::detail {

/// Pinned words that a team's stream writes, in graph replays too, which the host never sees.
struct Pulse {
  /// 1 from the start of a call to its end.
  std::uint32_t busy;
  /// Set at the start of each call, and cleared by the watchdog.
  std::uint32_t started;
};

/// Finds what calls which only enqueue cannot: a verdict against one, an error of NCCL's, a
/// neighbour that has gone, and a call that outlasts the timeout. After any failure it aborts the
/// wires.
///
/// Deadlines and the abort have a thread that never calls CUDA. Any such call can block on a lock
/// that the application holds while it waits for the stuck GPU, as in cudaFree.
class Watchdog {
 public:
  Watchdog(int device, Wires& wires, BallotBox& ballot_box, Failure& failure);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Starts to close the wires.
  ~Watchdog();

  void watch(Pulse& pulse);
  void forget(const Pulse& pulse);
  void watch(std::unique_ptr<Neighbours> neighbours);

  /// Publishes a failure if a neighbour has aborted. A kernel that NCCL aborts tells its peers on
  /// NVLink that it has sent everything, so their calls finish, with whatever the buffers held.
  void check_aborts();

  /// Publishes an error of NCCL's, unless a verdict that explains it arrives soon.
  void report(const std::string& trouble);

 private:
  struct Watched {
    Pulse* pulse;
    Clock::time_point since;
  };

  void listen(int device);
  void keep_time();
  struct Activity {
    /// A stream is in a call, or has been since the last look.
    bool busy = false, recent = false;
  };

  Activity check_deadlines();
  void check_neighbours(Activity activity);
  void close_wires();

  Wires& wires_;
  BallotBox& ballot_box_;
  Failure& failure_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Watched> watched_;
  std::unique_ptr<Neighbours> neighbours_;
  /// The first to be lost, who are the likeliest cause, and when to look again or to give up.
  std::vector<int> lost_;
  Clock::time_point next_look_;
  /// A call has run during or after a neighbour's abort.
  bool exposed_ = false;
  bool was_busy_ = false;
  bool stopping_ = false;
  std::once_flag closing_;
  std::thread listener_, timekeeper_;
};

}  // namespace qccl::detail
