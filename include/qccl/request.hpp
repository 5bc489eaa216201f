#pragma once

#include <memory>

namespace qccl {

namespace detail {
class Engine;
class Job;
}  // namespace detail

/// An asynchronous call. Its tensors and error feedback belong to qccl until it has finished.
/// Requests may be waited for in any order, and may outlive their communicator.
class [[nodiscard]] Request {
 public:
  /// A finished request.
  Request() = default;
  Request(Request&&) noexcept = default;
  Request& operator=(Request other) noexcept;

  /// Waits. While an exception unwinds the stack, it aborts the communicator once a
  /// peer has been silent for a second. An error that no one has seen is written to stderr, and
  /// closes the communicator.
  ~Request();

  /// Whether the call has finished. Throws its error, if it had one. A collective's timeout counts
  /// from its first `test` or `wait`, and that of a send or recv from its `wait`.
  bool test();

  /// Returns when the call has finished. Throws its error, if it had one.
  void wait();

 private:
  friend detail::Engine;
  explicit Request(std::shared_ptr<detail::Job> job) : job_(std::move(job)) {}

  std::shared_ptr<detail::Job> job_;
};

}  // namespace qccl
