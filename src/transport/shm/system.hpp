#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "qccl/transport.hpp"

namespace qccl::detail::shm {

/// Throws a TransportError that names `call` and errno, unless `succeeded`.
void check(bool succeeded, const char* call);

/// Owns a file descriptor.
class File {
 public:
  File() = default;
  explicit File(int descriptor) : descriptor_(descriptor) {}
  /// Takes the result of `call`, and throws TransportError if that failed.
  File(int result, const char* call) : descriptor_(result) { check(result >= 0, call); }
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File();

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_ = -1;
};

/// Whether `file` has input, or has hung up, by the deadline.
bool readable(const File& file, Clock::time_point deadline = {});

/// Wakes the threads of one process from any other. It lives in shared memory, and starts as zeros.
/// What a ring announces must be stored, and looked for, with sequential consistency.
class Bell {
 public:
  /// Makes no system call unless a thread sleeps.
  void ring() {
    if (sleepers_ != 0) wake();
  }

  /// Sleeps until a ring or for `time`, unless `ready()`.
  template <class Ready>
  void sleep_unless(Ready ready, Clock::duration time) {
    ++sleepers_;
    const std::uint32_t rings = rings_;
    if (!ready()) sleep(rings, time);
    --sleepers_;
  }

 private:
  void wake();
  void sleep(std::uint32_t rings, Clock::duration time);

  std::atomic<std::uint32_t> sleepers_, rings_;
};

/// Tells the core that this thread is spinning.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace qccl::detail::shm
