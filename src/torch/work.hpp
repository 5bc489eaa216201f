#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <vector>

#include "torch/communicators.hpp"
#include "torch/worker.hpp"

namespace qccl::pytorch {

using TensorList = std::vector<at::Tensor>;

/// What PyTorch has asked for.
struct Task {
  /// As the profiler shows it.
  const char* title;
  c10d::OpType type;
  TensorList inputs, outputs;
  bool async = true;
  std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
  /// For a send or receive: its small host tensor only describes one that travels over NCCL.
  bool announces = false;

  /// That of the first tensor.
  c10::Device device() const;
};

/// A task's progress and result. On a GPU it completes once the task is on a stream, and waiting
/// makes the current stream wait.
class Work final : public c10d::Work {
 public:
  /// Moves the task along until a deadline, and returns whether the work has completed. `waited` is
  /// how long the wait has lasted, or zero if it has a timeout of its own.
  using Progress = std::function<bool(Clock::time_point deadline, Clock::duration waited)>;

  /// On the caller's thread, whose current stream the task will follow.
  Work(Task task, std::shared_ptr<Communicators> group, std::uint64_t sequence);

  const Task& task() const { return task_; }
  void set_source(int rank) { source_ = rank; }
  /// Makes `wait` call `progress` rather than sleep. Only before the work is handed out.
  void set_progress(Progress progress) { progress_ = std::move(progress); }

  /// Calls `body` with the task's stream current, as a job of `worker`, and then completes.
  void run(Worker& worker, const std::function<void(Stream)>& body) noexcept;
  void fail(const std::exception_ptr& error);

  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  void synchronize() override;
  void blockCurrentStream() override;
  void abort() override { group_->abort("the application called abort"); }
  int sourceRank() const override { return source_; }
  TensorList result() override { return task_.outputs; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override { return future_; }
  std::uint64_t getSequencenumber() const override { return sequence_; }

 private:
  void enter_stream(Worker& worker, c10::OptionalStreamGuard& guard);

  Task task_;
  std::shared_ptr<Communicators> group_;
  std::uint64_t sequence_;
  Progress progress_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
  int source_ = -1;
  /// The caller's stream, and the point on it at which the inputs are ready.
  std::optional<c10::Stream> stream_;
  std::optional<c10::Event> ready_;
};

/// A work that is complete when all of `works` are.
c10::intrusive_ptr<c10d::Work> all_of(std::vector<c10::intrusive_ptr<c10d::Work>> works);

}  // namespace qccl::pytorch
