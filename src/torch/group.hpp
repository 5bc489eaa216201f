#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "torch/call.hpp"
#include "torch/communicators.hpp"
#include "torch/mail.hpp"
#include "torch/work.hpp"

namespace qccl::pytorch {

/// A process group's connections and the order of its calls. Its backends, one for each format in
/// use, share it.
class Group {
 public:
  using Body = std::function<void(Call&, const Task&)>;

  Group(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route, std::chrono::milliseconds timeout);
  ~Group() { close(brief); }

  /// Runs `body` after the collectives before it. A task that is not async has finished, or thrown,
  /// when this returns. An empty `format` is exact.
  c10::intrusive_ptr<Work> submit(Task task, Terms terms, std::string format, Body body);
  c10::intrusive_ptr<Work> send(TensorList tensors, int peer, int tag);
  c10::intrusive_ptr<Work> receive(TensorList tensors, int peer, int tag);

  Communicators& communicators() { return *communicators_; }
  /// The number of calls so far.
  std::uint64_t sequence() const { return sequence_; }

  /// Works made between these two calls, as one.
  void start_batch();
  c10::intrusive_ptr<c10d::Work> end_batch();

  /// Gives the calls under way this long to finish, aborts the rest, and disconnects.
  void close(std::chrono::milliseconds grace);
  /// The grace for a group that the program has dropped, as it does when it fails.
  static constexpr std::chrono::seconds brief{1};

 private:
  c10::intrusive_ptr<Work> make_work(Task task);

  /// Works can abort it, and may outlive the group.
  std::shared_ptr<Communicators> communicators_;
  std::shared_ptr<Mail> mail_;
  Worker collectives_;
  std::atomic<std::uint64_t> sequence_ = 0;
  std::atomic<bool> closed_ = false;
  std::optional<std::vector<c10::intrusive_ptr<c10d::Work>>> batch_;
};

}  // namespace qccl::pytorch
