#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "torch/communicators.hpp"
#include "torch/task.hpp"

namespace qccl::pytorch {

/// A group as PyTorch's tools show it.
struct GroupLabel {
  std::string name, description;
  std::vector<std::uint64_t> global_ranks;
};

/// Enters a group's calls in PyTorch's flight recorder, which takes those of other backends since
/// 2.16. PyTorch would itself enter only the calls that pass its dispatcher, and so no gradients.
///
/// An entry has no field for a format, but it names a group. So the calls of each lossy format are
/// entered under a group of their own, such as "0:int8".
class FlightLog {
 public:
  static constexpr bool supported = TORCH_VERSION_MINOR >= 16;

  FlightLog(Communicators& group, GroupLabel label);
  ~FlightLog();

  /// The entry stays open until `work` has succeeded. `root` is the peer of a send or receive.
  void record(const Task& task, const std::string& format, int root, const WorkPtr& work);

 private:
  class Page;

  Communicators& group_;
  const GroupLabel label_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Page>> pages_;
};

}  // namespace qccl::pytorch
