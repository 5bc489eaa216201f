#include "transport/gloo/io_thread.hpp"

#include <gloo/transport/tcp/device.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <future>
#include <system_error>

#include "transport/gloo/sigpipe.hpp"

namespace qccl::detail {
namespace {

namespace tcp = gloo::transport::tcp;

/// The I/O thread spins until it gets a connection's lock. If it has just preempted the holder, it
/// spins for a whole time slice, and a message takes milliseconds rather than microseconds.
void stop_preempting() {
  const sched_param priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);
}

/// Gets a device's I/O thread to prepare itself, by handing it a descriptor that is already
/// readable.
class Errand final : public tcp::Handler {
 public:
  explicit Errand(tcp::Device& device) : device_(device), event_(eventfd(1, EFD_CLOEXEC)) {
    if (event_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  Errand(const Errand&) = delete;
  ~Errand() override { close(event_); }

  void run() {
    const auto done = done_.get_future();
    device_.registerDescriptor(event_, EPOLLIN, this);
    done.wait();
  }

  // Which of the two is the override depends on Gloo's version.
  // NOLINTBEGIN(modernize-use-override)
#pragma GCC diagnostic push
#ifdef __clang__
#pragma GCC diagnostic ignored "-Winconsistent-missing-override"
#endif
  void handleEvents(tcp::Loop& /*loop*/, int events) { handleEvents(events); }
  void handleEvents(int /*events*/) {
    block_sigpipe();
    stop_preempting();
    device_.unregisterDescriptor(event_, this);
    std::promise(std::move(done_)).set_value();  // This object may be gone before that returns.
  }
#pragma GCC diagnostic pop
  // NOLINTEND(modernize-use-override)

 private:
  tcp::Device& device_;
  int event_;
  std::promise<void> done_;
};

}  // namespace

void prepare_io_thread(gloo::transport::Device& device) {
  if (auto* tcp_device = dynamic_cast<tcp::Device*>(&device)) Errand(*tcp_device).run();
}

}  // namespace qccl::detail
