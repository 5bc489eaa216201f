#pragma once

#include <coroutine>
#include <deque>
#include <exception>
#include <optional>
#include <vector>

#include "engine/window.hpp"

namespace qccl::detail {

/// Lets several calls of a team share their round trips, on one thread and one channel.
///
/// In the agreement of a call, each rank says how many more it has ready, and all then start the
/// fewest of those. A call runs until it would wait for an exchange, or has a plan to run, and is
/// suspended there. Exchanges land in the order posted, and once there are none the plans all go
/// through one Window. Each call makes the same exchanges and plans on every rank, so that is one
/// order for all of them.
class Overlap {
 public:
  /// These suspend a call until the batch has landed, or the pipeline has finished.
  Task land(CallContext& context, Flight& flight);
  Task run(CallContext& context, Pipeline& pipeline);

  /// Waits on the clock of `oldest`, a call that is suspended here, and resumes the call whose turn
  /// has come. After a failure that is all of them.
  Task step(CallContext& oldest);

 private:
  struct Suspended {
    std::coroutine_handle<> call;
    Flight* flight = nullptr;
    Pipeline* pipeline = nullptr;
  };
  struct Suspend;

  Task wait(CallContext& oldest, std::coroutine_handle<>& next);
  void rethrow(const CallContext& context) const;

  std::deque<Suspended> exchanges_;
  /// The plans for the next window, and those in this one.
  std::deque<Suspended> planned_, running_;
  std::vector<Pipeline*> pipelines_;
  std::optional<Window> window_;
  std::exception_ptr error_;
  const CallContext* failed_ = nullptr;
};

}  // namespace qccl::detail
