#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "torch/agreement.hpp"
#include "torch/communicators.hpp"
#include "torch/worker.hpp"

namespace qccl::pytorch {

/// Compares GPU collectives with the peers' while they run, over the host communicator. A call does
/// not wait for its check, and the calls made during one exchange share the next.
class GpuChecker {
 public:
  explicit GpuChecker(Communicators& communicators) : communicators_(communicators) {}

  /// Marks the call as checked in due course, or fails the group.
  void check(Signature signature, std::shared_ptr<GpuCall> call);

  /// Returns whether all checks finished by the deadline. Until they have, no other collective may
  /// use the host communicator.
  bool drain(Clock::time_point deadline) { return worker_.drain(deadline); }

 private:
  void run();

  Communicators& communicators_;
  std::mutex mutex_;
  /// Those that `run` has not taken yet.
  std::vector<Signature> signatures_;
  std::vector<std::shared_ptr<GpuCall>> calls_;
  Worker worker_;
};

}  // namespace qccl::pytorch
