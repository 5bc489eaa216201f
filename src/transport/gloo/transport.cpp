#include <gloo/common/error.h>
#include <gloo/transport/unbound_buffer.h>

#include <atomic>
#include <map>
#include <numeric>

#include "qccl/gloo.hpp"
#include "transport/common.hpp"
#include "transport/gloo/io_thread.hpp"
#include "transport/gloo/sigpipe.hpp"
#include "transport/gloo_mesh.hpp"

namespace qccl::detail {
namespace {

/// Closing a context wakes none of its own waiters, so its transports share a flag that says so.
GlooMesh::AbortFlag abort_flag_of(const gloo::Context& context) {
  static std::mutex mutex;
  static std::map<const gloo::Context*, std::weak_ptr<std::atomic<bool>>> flags;
  const std::lock_guard lock(mutex);
  auto flag = flags[&context].lock();
  if (!flag) flags[&context] = flag = std::make_shared<std::atomic<bool>>(false);
  std::erase_if(flags, [](const auto& entry) { return entry.second.expired(); });
  return flag;
}

/// Gloo counts completions by buffer, so each operation has a buffer of its own.
struct BufferOperation final : GlooDriver::Operation {
  bool wait(std::chrono::milliseconds timeout) override {
    return sends ? buffer->waitSend(timeout) : buffer->waitRecv(timeout);
  }
  void interrupt() override { sends ? buffer->abortWaitSend() : buffer->abortWaitRecv(); }

  std::unique_ptr<gloo::transport::UnboundBuffer> buffer;
  bool sends = false;
};

class ContextDriver final : public GlooDriver {
 public:
  explicit ContextDriver(std::shared_ptr<gloo::Context> context)
      : context_(std::move(context)),
        number_(static_cast<std::uint64_t>(context_->nextSlot())),
        shared_(context_.use_count() > 1) {}

  int rank() const override { return context_->rank; }
  int size() const override { return context_->size; }

  std::unique_ptr<Operation> post(bool sends, int peer, int tag,
                                  std::span<std::byte> memory) override {
    auto operation = std::make_unique<BufferOperation>();
    operation->sends = sends;
    const auto& buffer = operation->buffer =
        context_->createUnboundBuffer(memory.data(), memory.size());
    sends ? buffer->send(peer, slot_of(tag)) : buffer->recv(peer, slot_of(tag));
    return operation;
  }

  void close() noexcept override { context_->closeConnections(); }

  bool shared() const override { return shared_; }

  /// Gloo remembers that a send was offered, and only then does a receive from any rank touch the
  /// connection.
  bool offered(int peer, int tag) override {
    std::byte unused{};
    const auto probe = context_->createUnboundBuffer(&unused, 1);
    return breaks([&] { probe->recv(std::vector{peer}, slot_of(tag)); });
  }

 private:
  /// The top byte of a slot names its user, and Gloo's collectives count theirs up from 0. Gloo
  /// searches the slots that have something posted, so sentinels, which stay so, all have one.
  std::uint64_t slot_of(int tag) const {
    constexpr std::uint64_t first_slot = std::uint64_t{0x71} << 56;
    if (tag == sentinel_tag) return first_slot;
    return first_slot + number_ * (first_free_tag + max_channels) + static_cast<std::uint64_t>(tag);
  }

  std::shared_ptr<gloo::Context> context_;
  /// Tells this transport from the context's others.
  std::uint64_t number_;
  bool shared_;
};

std::vector<int> all_ranks(const GlooMesh& mesh) {
  std::vector<int> ranks(static_cast<std::size_t>(mesh.size()));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// Has a mesh to itself, and masks SIGPIPE wherever that writes.
class ContextTransport final : public GlooTransport {
 public:
  explicit ContextTransport(std::unique_ptr<GlooMesh> mesh)
      : GlooTransport(*mesh, all_ranks(*mesh), GlooDriver::first_free_tag),
        own_link_(std::move(mesh)) {}

  ~ContextTransport() override {
    const SigpipeGuard guard;
    own_link_.reset();
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    const SigpipeGuard guard;
    return GlooTransport::post(batch);
  }

 private:
  std::unique_ptr<GlooMesh> own_link_;
};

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
    const detail::SigpipeGuard guard;
    auto aborted = detail::abort_flag_of(*context);
    return std::make_unique<detail::ContextTransport>(std::make_unique<detail::GlooMesh>(
        std::make_unique<detail::ContextDriver>(std::move(context)), std::move(aborted)));
  } catch (const std::exception& error) {
    detail::fail_transport("gloo_transport: ", error.what());
  }
}
