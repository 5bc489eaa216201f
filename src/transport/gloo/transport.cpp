#include <gloo/common/error.h>

#include <atomic>
#include <map>

#include "qccl/gloo.hpp"
#include "transport/common.hpp"
#include "transport/gloo/io_thread.hpp"
#include "transport/gloo/operation.hpp"
#include "transport/gloo/roster.hpp"
#include "transport/gloo/sigpipe.hpp"

namespace qccl::detail {
namespace {

// The top byte of a slot names its user, and Gloo's collectives count theirs up from 0.
constexpr std::uint64_t message_slots = std::uint64_t{0x71} << 56;

/// Closing a context wakes none of its own waiters, so its transports share a flag that says so.
std::shared_ptr<std::atomic<bool>> abort_flag_of(const gloo::Context& context) {
  static std::mutex mutex;
  static std::map<const gloo::Context*, std::weak_ptr<std::atomic<bool>>> flags;
  const std::lock_guard lock(mutex);
  auto flag = flags[&context].lock();
  if (!flag) flags[&context] = flag = std::make_shared<std::atomic<bool>>(false);
  std::erase_if(flags, [](const auto& entry) { return entry.second.expired(); });
  return flag;
}

class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(std::shared_ptr<gloo::Context> context)
      : context_(std::move(context)),
        number_(static_cast<std::uint64_t>(context_->nextSlot())),
        roster_(*context_, number_, context_.use_count() == 1) {}

  ~GlooTransport() override {
    if (!*aborted_) roster_.bid_farewell(alarm_);
  }

  int rank() const override { return context_->rank; }
  int size() const override { return context_->size; }

  TransportTraits traits() const override {
    return {.chunk_bytes = gloo_chunk_bytes, .needs_polling = false};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override;

  void abort() noexcept override {
    *aborted_ = true;
    alarm_.ring_forever();
    // A second caller must wait too: it may be about to destroy a buffer with a receive posted.
    std::call_once(closed_, [&] { context_->closeConnections(); });
  }

  std::vector<int> lost() override { return roster_.lost(); }

  GlooOperation start(const Message& message, bool sends) {
    GlooOperation operation{context_->createUnboundBuffer(message.data, message.bytes),
                            message.peer, sends};
    const std::uint64_t slot =
        message_slots + number_ * max_channels + static_cast<std::uint64_t>(message.channel);
    attempt(operation, [&] {
      sends ? operation.buffer->send(message.peer, slot)
            : operation.buffer->recv(message.peer, slot);
    });
    return operation;
  }

  /// Returns at `deadline` or earlier, whether or not the operation is done.
  void await(GlooOperation& operation, Clock::time_point deadline) {
    attempt(operation, [&] { operation.done = alarm_.wait(operation, deadline); });
  }

  /// If the operation's connection is gone, it has either finished or never will.
  void check_connection(GlooOperation& operation) {
    if (operation.done || roster_.connected(operation.peer)) return;
    // Only a wait that nothing interrupts can tell which, and its timeout is then the failure.
    attempt(operation, [&] { operation.done = operation.wait({}); }, "the connection was lost");
  }

  void check_running() const {
    if (*aborted_) fail_transport("the transport has been aborted");
  }

 private:
  template <class Step>
  void attempt(const GlooOperation& operation, Step step, const char* cause = nullptr) {
    check_running();
    try {
      step();
    } catch (const std::exception& error) {
      check_running();
      fail_transport(operation.sends ? "a send to rank " : "a receive from rank ", operation.peer,
                     " failed: ", cause != nullptr ? cause : error.what());
    }
  }

  std::shared_ptr<gloo::Context> context_;
  std::uint64_t number_;
  Roster roster_;
  std::shared_ptr<std::atomic<bool>> aborted_ = abort_flag_of(*context_);
  std::once_flag closed_;
  Alarm alarm_;
};

class GlooFlight final : public Flight {
 public:
  explicit GlooFlight(GlooTransport& transport) : transport_(transport) {}

  /// A buffer's destructor waits until Gloo's thread has let go of its memory.
  ~GlooFlight() override {
    if (unfinished() != operations_.end()) transport_.abort();
  }

  /// Apart from the constructor, so that a batch which fails halfway is cleaned up.
  void start(const Batch& batch) {
    operations_.reserve(batch.receives.size() + batch.sends.size());
    const SigpipeGuard guard;
    // A send moves only once the peer has heard of its receive.
    for (const Message& each : batch.receives) operations_.push_back(transport_.start(each, false));
    for (const Message& each : batch.sends) operations_.push_back(transport_.start(each, true));
  }

  bool wait(const Wait& how) override {
    transport_.check_running();
    for (GlooOperation& operation : operations_) {
      while (!operation.done) {
        transport_.await(operation, how.deadline);
        if (operation.done) break;
        transport_.check_running();
        for (GlooOperation& any : operations_) transport_.check_connection(any);
        if (Clock::now() >= how.deadline) break;
      }
    }
    return unfinished() == operations_.end();
  }

  std::vector<int> pending() const override {
    std::vector<int> peers;
    for (const GlooOperation& operation : operations_) {
      if (!operation.done) peers.push_back(operation.peer);
    }
    return distinct(std::move(peers));
  }

 private:
  std::vector<GlooOperation>::const_iterator unfinished() const {
    return std::find_if(operations_.begin(), operations_.end(),
                        [](const GlooOperation& operation) { return !operation.done; });
  }

  GlooTransport& transport_;
  std::vector<GlooOperation> operations_;
};

std::unique_ptr<Flight> GlooTransport::post(const Batch& batch) {
  auto flight = std::make_unique<GlooFlight>(*this);
  flight->start(batch);
  return flight;
}

}  // namespace
}  // namespace qccl::detail

std::unique_ptr<qccl::Transport> qccl::gloo_transport(std::shared_ptr<gloo::Context> context) {
  if (!context) detail::reject("gloo_transport: the context is null");
  try {
    context->getDevice();
  } catch (const gloo::EnforceNotMet&) {
    detail::reject("gloo_transport: the context is not connected; call connectFullMesh first");
  }
  try {
    detail::prepare_io_thread(*context->getDevice());
    return std::make_unique<detail::GlooTransport>(std::move(context));
  } catch (const std::exception& error) {
    detail::fail_transport("gloo_transport: ", error.what());
  }
}
