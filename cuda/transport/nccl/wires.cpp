#include "cuda/transport/nccl/wires.hpp"

#include <algorithm>
#include <utility>

#include "support/poll.hpp"
#include "transport/common.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

std::string describe(ncclResult_t status, std::string_view doing) {
  const std::string_view detail = ncclGetLastError(nullptr);
  return concat("NCCL failed while ", doing, ": ", ncclGetErrorString(status),
                detail.empty() ? "" : "; it last logged: ", detail);
}

bool is_error(ncclResult_t status) { return status != ncclSuccess && status != ncclInProgress; }

/// Whether all that the communicator has sent has left, which a dead peer can prevent.
bool flush(ncclComm_t comm) {
  ncclResult_t state = ncclCommFinalize(comm);
  if (is_error(state)) return false;
  poll_until(Clock::now() + 10s, [&] { return (state = state_of(comm)) != ncclInProgress; });
  return state == ncclSuccess;
}

}  // namespace

void check_nccl(ncclResult_t status, std::string_view doing) {
  if (is_error(status)) fail_transport(describe(status, doing));
}

ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  const ncclResult_t status = ncclCommGetAsyncError(comm, &state);
  return status == ncclSuccess ? state : status;
}

Wires::Wires(int device, const Failure& failure) : device_(device), failure_(failure) {
  std::ranges::generate(streams_, make_stream);
}

bool Wires::finished(ncclComm_t comm, std::string_view doing) {
  const ncclResult_t state = state_of(comm);
  check_nccl(state, doing);
  if (state == ncclInProgress) return false;
  --unfinished_;
  return true;
}

void Wires::await(ncclComm_t comm, std::string_view doing) {
  // After a failure, a launch that is under way must land first, or nothing could be ordered after
  // its kernel. One that takes longer is waiting for a peer, and only the abort ends that.
  auto give_up = Clock::time_point::max();
  const bool done = poll_until(Clock::now() + timeout.load(), [&] {
    if (finished(comm, doing)) return true;
    if (failure_.happened()) give_up = std::min(give_up, Clock::now() + 1s);
    if (Clock::now() >= give_up) failure_.check();
    return false;
  });
  if (done) return;
  failure_.check();
  throw TimeoutError(concat("NCCL timed out waiting for a peer while ", doing));
}

Circuit Wires::open(int wire, const ncclUniqueId& id, int rank, int size, int most_channels) {
  const std::lock_guard lock(mutex_);
  failure_.check();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.maxCTAs = most_channels;
  ++unfinished_;
  check_nccl(ncclCommInitRankConfig(&comms_.emplace_back(), size, id, rank, &config),
             "making a communicator");
  await(comms_.back(), "making a communicator");
  return {comms_.size() - 1, wire};
}

void Wires::start_group(Circuit circuit, const Calls& calls) {
  failure_.check();
  check_nccl(ncclGroupStart(), "starting a group");
  try {
    calls(comms_[circuit.comm], stream(circuit.wire));
  } catch (...) {
    ncclGroupEnd();  // The group is the thread's, and would swallow the application's next calls.
    throw;
  }
  ++unfinished_;
  check_nccl(ncclGroupEnd(), "launching a group");
}

void Wires::run(Circuit circuit, const Calls& calls) {
  const std::lock_guard lock(mutex_);
  start_group(circuit, calls);
  await(comms_[circuit.comm], "launching a group");
}

void Wires::start(Circuit circuit, const Calls& calls) {
  const std::lock_guard lock(mutex_);
  start_group(circuit, calls);
}

bool Wires::launched(Circuit circuit) {
  const std::lock_guard lock(mutex_);
  failure_.check();
  return finished(comms_[circuit.comm], "launching a group");
}

std::string Wires::trouble() {
  // A thread that holds the lock is polling for itself.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return {};
  for (ncclComm_t comm : comms_) {
    if (comm == nullptr) continue;
    if (const ncclResult_t state = state_of(comm); is_error(state)) {
      return describe(state, "communicating");
    }
  }
  return {};
}

void Wires::close() {
  const std::lock_guard lock(mutex_);
  for (ncclComm_t& owned : comms_) {
    if (owned == nullptr) continue;
    ++*closing_;
    // All at once: freeing one waits for the whole GPU, and so for the others' stuck kernels.
    std::thread([comm = std::exchange(owned, nullptr), failed = failure_.happened(),
                 device = device_, closing = closing_] {
      cudaSetDevice(device);
      const IgnoreCaptures relaxed;
      const bool flushed = !failed && flush(comm);
      flushed ? ncclCommDestroy(comm) : ncclCommAbort(comm);
      --*closing;
    }).detach();
  }
}

}  // namespace qccl::detail
