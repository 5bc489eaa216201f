#include "transport/shm/system.hpp"

#include <linux/futex.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <system_error>

#include "transport/common.hpp"

namespace qccl::detail::shm {
namespace {

timespec to_timespec(Clock::duration time) {
  const std::chrono::nanoseconds left = std::max(time, {});
  return {left.count() / std::nano::den, left.count() % std::nano::den};
}

}  // namespace

void check(bool succeeded, const char* call) {
  if (!succeeded) fail_transport(call, ": ", std::generic_category().message(errno));
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool readable(const File& file, Clock::time_point deadline) {
  pollfd request{file.get(), POLLIN, 0};
  for (;;) {
    const timespec left = to_timespec(deadline - Clock::now());
    const int ready = ppoll(&request, 1, &left, nullptr);
    if (ready >= 0) return ready > 0;
    check(errno == EINTR, "ppoll");
  }
}

void Bell::wake() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Bell::sleep(std::uint32_t rings, Clock::duration time) {
  const timespec left = to_timespec(time);
  syscall(SYS_futex, &rings_, FUTEX_WAIT, rings, &left, nullptr, 0);
}

}  // namespace qccl::detail::shm
