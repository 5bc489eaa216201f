#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "qccl/communicator.hpp"

namespace qccl::faults {

/// What qccl did is not what it promises. Unlike its own errors, no fault excuses this.
struct Broken : std::logic_error {
  using std::logic_error::logic_error;
};

/// A call drawn from a seed, which gives the same one on every rank, with its tensors.
class Exercise {
 public:
  /// The part for each rank has up to `most` floats.
  Exercise(Communicator& comm, std::uint64_t seed, std::size_t most);

  void run();
  void start();
  /// Waits for a call that was started.
  void wait();
  /// Throws Broken unless the output is right.
  void verify() const;

  std::vector<float>& output() { return output_; }

 private:
  void issue(bool async);
  float value(int rank, std::size_t index) const;
  float sum(std::size_t index) const;
  float expected(std::size_t index) const;

  Communicator& comm_;
  int rank_, size_;
  std::uint64_t seed_;
  Collective collective_;
  Options options_;
  int root_;
  std::size_t count_;
  std::vector<float> input_, output_;
  Request request_, send_;
};

}  // namespace qccl::faults
