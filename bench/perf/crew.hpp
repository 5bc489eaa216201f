#pragma once

#include <barrier>
#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

namespace qccl::perf {

/// Threads that make blocking calls side by side. They outlive a timing, so that it does not count
/// their start.
class Crew {
 public:
  /// The caller of `run` is one of the `size`.
  explicit Crew(std::size_t size) : size_(size), meeting_(static_cast<std::ptrdiff_t>(size)) {
    for (std::size_t member = 1; member < size; ++member) {
      threads_.emplace_back([this, member] {
        for (meeting_.arrive_and_wait(); call_; meeting_.arrive_and_wait()) do_share(member);
      });
    }
  }

  ~Crew() {
    call_ = nullptr;
    meeting_.arrive_and_wait();
  }

  /// Returns after `call(0)` to `call(count - 1)`. An exception from one of them ends the process.
  void run(std::size_t count, std::function<void(std::size_t)> call) {
    count_ = count;
    call_ = std::move(call);
    meeting_.arrive_and_wait();
    do_share(0);
  }

 private:
  void do_share(std::size_t member) noexcept {
    for (std::size_t i = member; i < count_; i += size_) call_(i);
    meeting_.arrive_and_wait();
  }

  std::size_t size_;
  std::size_t count_ = 0;
  std::function<void(std::size_t)> call_;
  std::barrier<> meeting_;
  std::vector<std::jthread> threads_;
};

}  // namespace qccl::perf
