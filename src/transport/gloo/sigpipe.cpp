#include "transport/gloo/sigpipe.hpp"

#include <csignal>

namespace qccl::detail {
namespace {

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

}  // namespace

SigpipeGuard::SigpipeGuard() : was_blocked_(mask_sigpipe(SIG_BLOCK)) {}

SigpipeGuard::~SigpipeGuard() {
  if (was_blocked_) return;
  const sigset_t set = sigpipe_set();
  const timespec now{};
  sigtimedwait(&set, nullptr, &now);
  mask_sigpipe(SIG_UNBLOCK);
}

void block_sigpipe() { mask_sigpipe(SIG_BLOCK); }

}  // namespace qccl::detail
