#pragma once

#include <coroutine>
#include <exception>
#include <utility>

namespace qccl::detail {

/// A coroutine that starts at once.
///
/// Calls are written as straight-line code that awaits its transfers. Where a thread may block, a
/// task never suspends and is done when it is returned. It suspends only on a transport that must
/// be polled from the application's calls.
class [[nodiscard]] Task {
 public:
  // NOLINTBEGIN(readability-identifier-naming, readability-convert-member-functions-to-static)
  struct promise_type {
    std::coroutine_handle<> caller = std::noop_coroutine();
    std::exception_ptr error;

    struct ResumeCaller : std::suspend_always {
      std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
        return self.promise().caller;
      }
    };

    Task get_return_object() { return Task(Handle::from_promise(*this)); }
    std::suspend_never initial_suspend() { return {}; }
    ResumeCaller final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { error = std::current_exception(); }
  };
  // NOLINTEND(readability-identifier-naming, readability-convert-member-functions-to-static)

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  ~Task() {
    if (handle_) handle_.destroy();
  }

  bool done() const { return handle_.done(); }
  /// Of a task that is done; null if it succeeded.
  std::exception_ptr error() const { return handle_.promise().error; }

  bool await_ready() const { return done(); }
  void await_suspend(std::coroutine_handle<> caller) const { handle_.promise().caller = caller; }
  void await_resume() const {
    if (handle_.promise().error) std::rethrow_exception(error());
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;

  explicit Task(Handle handle) : handle_(handle) {}

  Handle handle_;
};

}  // namespace qccl::detail
