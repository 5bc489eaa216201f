#include "qccl/request.hpp"

#include <cstdio>
#include <exception>
#include <string>
#include <utility>

#include "engine/queue.hpp"

namespace qccl {

Request& Request::operator=(Request other) noexcept {
  std::swap(job_, other.job_);
  return *this;
}

Request::~Request() {
  if (!job_ || job_->reported) return;
  try {
    job_->abandon();
    test();
  } catch (const std::exception& error) {
    const std::string message =
        std::string("a request that was never waited for failed: ") + error.what();
    std::fprintf(stderr, "qccl: %s\n", message.c_str());
    job_->escalate(message);
  }
}

bool Request::test() {
  if (!job_) return true;
  if (!job_->test()) return false;
  job_->reported = true;
  if (job_->error()) std::rethrow_exception(job_->error());
  return true;
}

void Request::wait() {
  if (job_) job_->await();
  test();
}

}  // namespace qccl
