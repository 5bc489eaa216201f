#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <ucontext.h>

#include <exception>
#include <memory>

namespace qccl::pytorch {

/// Lets a signal handler make calls of its own while a blocking call is waiting.
///
/// A blocking call runs on its caller's thread, which is quickest, and Python's handlers run on
/// that same thread. A handler's call has to follow the interrupted one, which is then further down
/// the stack and cannot go on. So during a blocking call handlers get a stack of their own, and the
/// two take turns.
class Interruptible {
 public:
  /// Runs `call`, which must not throw. Throws what a handler raises after outlasting it.
  template <class Call>
  static void run(Call call) {
    Interruptible self;
    call();
    self.finish();
  }

  /// For any wait: runs the handlers of pending signals, and returns what they raise.
  static std::exception_ptr run_handlers();

  /// In a handler, lets the call that it has interrupted finish. Elsewhere it does nothing. Throws
  /// what the handler of a further signal raises.
  static void finish_interrupted_call();

 private:
  /// The handlers' stack, and where they and the call have each got to.
  struct Stacks {
    ucontext_t call, handlers;
    std::byte memory[std::size_t{8} << 20];
  };
  enum class Handlers : std::uint8_t { absent, running, waiting };

  Interruptible();
  ~Interruptible();

  void start_handlers();
  void resume_handlers();
  void finish();

  Interruptible* outer_;
  const c10::impl::LocalDispatchKeySet callers_keys_ = c10::impl::tls_local_dispatch_key_set();
  std::unique_ptr<Stacks> stacks_;
  Handlers handlers_ = Handlers::absent;
  std::exception_ptr raised_;
  bool finished_ = false;
};

}  // namespace qccl::pytorch
