#include "transport/gloo/sigpipe.hpp"

#include <gloo/transport/tcp/device.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <system_error>

namespace qccl::detail {
namespace {

namespace tcp = gloo::transport::tcp;

sigset_t sigpipe_set() {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGPIPE);
  return set;
}

/// Returns whether the signal was blocked before.
bool mask_sigpipe(int how) {
  const sigset_t set = sigpipe_set();
  sigset_t before;
  pthread_sigmask(how, &set, &before);
  return sigismember(&before, SIGPIPE) == 1;
}

/// Gets a device's I/O thread to mask itself, by handing it a descriptor that is already readable.
class Masker final : public tcp::Handler {
 public:
  explicit Masker(tcp::Device& device) : device_(device), event_(eventfd(1, EFD_CLOEXEC)) {
    if (event_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  Masker(const Masker&) = delete;
  ~Masker() override { close(event_); }

  void run() {
    const auto masked = masked_.get_future();
    device_.registerDescriptor(event_, EPOLLIN, this);
    masked.wait();
  }

  // Which of the two is the override depends on Gloo's version.
  // NOLINTBEGIN(modernize-use-override)
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Winconsistent-missing-override"
#endif
  void handleEvents(tcp::Loop& /*loop*/, int events) { handleEvents(events); }
  void handleEvents(int /*events*/) {
    mask_sigpipe(SIG_BLOCK);
    device_.unregisterDescriptor(event_, this);
    std::promise(std::move(masked_)).set_value();  // This object may be gone before that returns.
  }
#pragma GCC diagnostic pop
  // NOLINTEND(modernize-use-override)

 private:
  tcp::Device& device_;
  int event_;
  std::promise<void> masked_;
};

}  // namespace

SigpipeGuard::SigpipeGuard() : was_blocked_(mask_sigpipe(SIG_BLOCK)) {}

SigpipeGuard::~SigpipeGuard() {
  if (was_blocked_) return;
  const sigset_t set = sigpipe_set();
  const timespec now{};
  sigtimedwait(&set, nullptr, &now);
  mask_sigpipe(SIG_UNBLOCK);
}

void block_sigpipe_in(gloo::transport::Device& device) {
  if (auto* tcp_device = dynamic_cast<tcp::Device*>(&device)) Masker(*tcp_device).run();
}

}  // namespace qccl::detail
