#pragma once

// Gloo writes to its sockets with writev, so a dead peer raises SIGPIPE in the writing thread. The
// signal's disposition belongs to the application; masks, which are per thread, are ours to use.

namespace qccl::detail {

/// While it lives, a SIGPIPE that this thread raises is discarded.
class SigpipeGuard {
 public:
  SigpipeGuard();
  SigpipeGuard(const SigpipeGuard&) = delete;
  ~SigpipeGuard();

 private:
  bool was_blocked_;
};

/// Blocks SIGPIPE in this thread for good.
void block_sigpipe();

}  // namespace qccl::detail
