#pragma once

#include <c10/core/Event.h>

#include <functional>
#include <vector>

#include "torch/communicators.hpp"
#include "torch/gpu_call.hpp"
#include "torch/task.hpp"
#include "torch/worker.hpp"

namespace qccl::pytorch {

/// A task's progress and result.
///
/// On a GPU it behaves as a work of the stock backend does. Its future completes once the task is
/// on a stream, `wait` makes the current stream wait for that one, and `isCompleted` asks the GPU.
class Work final : public c10d::Work {
 public:
  /// Moves the task along until a deadline, and returns whether the work has completed. `waited` is
  /// how long the wait has lasted, or zero if it has a timeout of its own.
  using Progress = std::function<bool(Clock::time_point deadline, Clock::duration waited)>;

  /// `format` is a collective's, for the profiler to show.
  Work(Task task, std::shared_ptr<Communicators> group, std::uint64_t sequence,
       std::string_view format = {});

  // These are for the caller's thread, before the work is handed out.

  /// For a collective, which `worker` is to run in its turn.
  void set_worker(const std::shared_ptr<Worker>& worker);
  /// The task is to follow the current stream: on `side_stream` if it is asynchronous.
  void set_on_gpu(std::optional<c10::Stream> side_stream);
  /// Makes `wait` call `progress` rather than sleep.
  void set_progress(Progress progress) { progress_ = std::move(progress); }
  /// `deliver` is to end the task, by making `results` of its outputs.
  void set_result(TensorList results, std::function<void()> deliver);

  const Task& task() const { return task_; }
  /// Null unless it is on a GPU.
  const std::shared_ptr<GpuCall>& gpu_call() const { return gpu_call_; }
  void set_source(int rank) { source_ = rank; }

  /// Calls `body` with the task's stream current, and then completes. Any error but an
  /// ArgumentError aborts the group. The future's callbacks run on this thread.
  void run(const std::function<void(Stream)>& body) noexcept;
  void fail(const std::exception_ptr& error);

  /// Waits until `run` has returned, and throws its error.
  void await_run(std::chrono::milliseconds timeout = kNoTimeout);

  /// A future with the result of `future`, which is this work's or descends from it. Its callbacks
  /// run after the collectives that have been called so far, and before any later one. So the calls
  /// that they make have one place in the order on all ranks, however soon `future` completes.
  FuturePtr in_turn(const FuturePtr& future);

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  bool isCompleted() override;
  bool isSuccess() const override { return !exception(); }
  std::exception_ptr exception() const override;
  void synchronize() override;
  void blockCurrentStream() override;
  void abort() override { group_->cancel("the application called abort"); }
  int sourceRank() const override { return source_; }
  TensorList result() override { return results_; }
  FuturePtr getFuture() override;
  FuturePtr getFutureResult() override { return gpu_call_ ? gpu_call_->result() : result_.get(); }
#if TORCH_VERSION_MINOR >= 16
  bool hasFutureResult() const override { return true; }
#endif
  std::uint64_t getSequencenumber() const override { return sequence_; }

 private:
  bool on_nccl() const { return gpu_call_ && group_->on_nccl(gpu_call_->device()); }
  bool catch_up();
  void end_callbacks();

  Task task_;
  TensorList results_;
  std::shared_ptr<Communicators> group_;
  std::uint64_t sequence_;
  std::weak_ptr<Worker> worker_;
  Progress progress_;
  std::function<void()> deliver_;
  FuturePtr future_;
  ResultFuture result_;
  /// Turns of callbacks that have not ended. As on Gloo, a wait outlasts them.
  std::atomic<int> callbacks_ = 1;
  int source_ = -1;

  std::shared_ptr<GpuCall> gpu_call_;
  /// The task's stream, and the point on the caller's at which the inputs are ready.
  std::optional<c10::Stream> stream_;
  std::optional<c10::Event> ready_;
};

/// A work that is complete when all of `works` are.
WorkPtr all_of(std::vector<WorkPtr> works);

}  // namespace qccl::pytorch
