#include "torch/gpu_checker.hpp"

#include "torch/scoped_timeout.hpp"

namespace qccl::pytorch {

void GpuChecker::check(Signature signature, std::shared_ptr<GpuCall> call) {
  call->set_checked(false);
  const std::lock_guard lock(mutex_);
  signatures_.push_back(std::move(signature));
  calls_.push_back(std::move(call));
  if (calls_.size() == 1) worker_.enqueue([this] { run(); });
}

void GpuChecker::run() {
  std::unique_lock lock(mutex_);
  const std::vector signatures = std::exchange(signatures_, {});
  const std::vector calls = std::exchange(calls_, {});
  lock.unlock();
  try {
    const ScopedTimeout limit(communicators_.check_timeout());
    Communicator& host = communicators_.host();
    for (std::size_t done = 0; done < calls.size();) {
      const std::size_t agreed =
          agree(host, communicators_.aside(host), std::span(signatures).subspan(done),
                Timing::beside_the_call);
      for (const auto& call : std::span(calls).subspan(done, agreed)) call->set_checked(true);
      done += agreed;
    }
  } catch (...) {
    communicators_.abort();
  }
}

}  // namespace qccl::pytorch
