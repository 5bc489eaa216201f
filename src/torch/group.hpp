#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "torch/arguments.hpp"
#include "torch/call.hpp"
#include "torch/communicators.hpp"
#include "torch/flight_log.hpp"
#include "torch/gpu_checker.hpp"
#include "torch/gpu_transfers.hpp"
#include "torch/tagged_transfers.hpp"
#include "torch/work.hpp"

namespace qccl::pytorch {

/// A process group's connections and the order of its calls. Its backends, one for each format in
/// use, share it.
class Group {
 public:
  using Body = std::function<void(Call&, const Task&)>;

  Group(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route, const Settings& settings,
        std::chrono::milliseconds timeout, GroupLabel label);
  ~Group() { close(brief); }

  /// Runs `body` after the collectives before it. A task that is not async has finished, or thrown,
  /// when this returns, and one on NCCL has been enqueued. An empty `format` is exact.
  c10::intrusive_ptr<Work> submit(Task task, Terms terms, std::string format, Body body);
  WorkPtr send(Task task, int peer, int tag);
  WorkPtr receive(Task task, int peer, int tag);

  Communicators& communicators() { return *communicators_; }
  /// The number of calls so far.
  std::uint64_t sequence() const { return sequence_; }

  /// Works made between these two calls, as one.
  void start_batch();
  WorkPtr end_batch();

  /// Gives the calls under way this long to finish, aborts the rest, and disconnects. If it
  /// `awaits_checks`, the peers have the group's timeout to make the calls that are on the GPU.
  void close(std::chrono::milliseconds grace, bool awaits_checks = false);
  /// The grace for a group that the program has dropped, as it does when it fails.
  static constexpr std::chrono::seconds brief{1};

 private:
  std::uint64_t admit(const Task& task);
  template <class Handle>
  Handle batched(Handle work);
  bool is_on_gpu(const TensorList& tensors) const;

  /// A collective, from its submission to its turn.
  struct Pending {
    c10::intrusive_ptr<Work> work;
    Terms terms;
    std::string format;
    Body body;
    /// Set if it has started ahead of its turn.
    std::optional<Call::Early> early;
  };

  Arguments arguments_of(const Pending& pending) const;
  bool start_early(Pending& pending) noexcept;
  void run_to_the_end(Pending& pending, const Arguments& arguments, Stream stream,
                      ScopedTimeout& limit);
  void enqueue_on_nccl(const Work& work, const Arguments& arguments, const Body& body,
                       Stream stream, ScopedTimeout& limit);
  void await_checks(ScopedTimeout& limit);
  void compare(Communicator& comm, const Signature& signature, Timing timing);
  std::shared_ptr<GpuCall> mark_current_stream() const;
  void await_gpu(GpuCall& earlier_work);

  /// Works can abort it, and may outlive the group.
  std::shared_ptr<Communicators> communicators_;
  std::shared_ptr<TaggedTransfers> tagged_;
  GpuTransfers gpu_transfers_;
  GpuChecker checker_;
  FlightLog flight_log_;
  /// For the asynchronous collectives on a GPU.
  std::optional<c10::Stream> side_stream_;
  std::once_flag side_stream_made_;
  /// Whether collectives have used each of the two ways over NCCL.
  std::atomic<bool> stock_connected_ = false, core_connected_ = false;

  std::atomic<std::uint64_t> sequence_ = 0;
  std::atomic<bool> closed_ = false;
  std::optional<std::vector<WorkPtr>> batch_;
  std::shared_ptr<Worker> collectives_ =
      std::make_shared<Worker>(communicators_->host().round_trip());
};

}  // namespace qccl::pytorch
