#include "faults/exercise.hpp"

#include <array>
#include <cmath>
#include <random>

#include "support/text.hpp"

namespace qccl::faults {

using enum Collective;

Exercise::Exercise(Communicator& comm, std::uint64_t seed, std::size_t most)
    : comm_(comm), rank_(comm.rank()), size_(comm.size()), seed_(seed) {
  constexpr std::array calls{all_reduce, all_reduce, reduce, reduce_scatter, all_gather, all_to_all,
                             broadcast,  barrier,    recv};
  std::mt19937_64 random(seed);
  collective_ = calls[random() % calls.size()];
  options_.format = random() % 2 == 0 ? exact : int8;
  root_ = static_cast<int>(random() % size_);
  count_ = collective_ == barrier ? 0 : 1 + (most >> random() % 12);

  const bool scatters = collective_ == reduce_scatter || collective_ == all_to_all;
  const bool gathers = collective_ == all_gather || collective_ == all_to_all;
  input_.resize(scatters ? count_ * size_ : count_);
  output_.resize(gathers ? count_ * size_ : count_, -1);
  for (std::size_t i = 0; i < input_.size(); ++i) input_[i] = value(rank_, i);
}

void Exercise::run() {
  issue(false);
  wait();
}

void Exercise::start() { issue(true); }

void Exercise::wait() {
  request_.wait();
  send_.wait();
}

void Exercise::issue(bool async) {
  const Tensors in = input_, out = output_;
  switch (collective_) {
    case all_reduce:
      if (!async) return comm_.all_reduce(in, out, options_);
      request_ = comm_.all_reduce_async(in, out, options_);
      break;
    case reduce:
      if (!async) return comm_.reduce(in, out, root_, options_);
      request_ = comm_.reduce_async(in, out, root_, options_);
      break;
    case reduce_scatter:
      if (!async) return comm_.reduce_scatter(in, out, options_);
      request_ = comm_.reduce_scatter_async(in, out, options_);
      break;
    case all_gather:
      if (!async) return comm_.all_gather(in, out, options_);
      request_ = comm_.all_gather_async(in, out, options_);
      break;
    case all_to_all:
      if (!async) return comm_.all_to_all(in, out, options_);
      request_ = comm_.all_to_all_async(in, out, options_);
      break;
    case broadcast:
      if (!async) return comm_.broadcast(in, out, root_, options_);
      request_ = comm_.broadcast_async(in, out, root_, options_);
      break;
    case recv:
      send_ = comm_.send_async(in, (rank_ + 1) % size_);
      if (!async) return comm_.recv(out, (rank_ + size_ - 1) % size_);
      request_ = comm_.recv_async(out, (rank_ + size_ - 1) % size_);
      break;
    default:
      if (!async) return comm_.barrier();
      request_ = comm_.barrier_async();
  }
}

/// Integers so small that int8 moves a sum of four by less than a half.
float Exercise::value(int rank, std::size_t index) const {
  return static_cast<float>((index * 7 + static_cast<std::size_t>(rank) * 3 + seed_) % 13);
}

float Exercise::sum(std::size_t index) const {
  float total = 0;
  for (int rank = 0; rank < size_; ++rank) total += value(rank, index);
  return total;
}

float Exercise::expected(std::size_t index) const {
  switch (collective_) {
    case all_reduce:
      return sum(index);
    case reduce:
      return rank_ == root_ ? sum(index) : -1;
    case reduce_scatter:
      return sum(rank_ * count_ + index);
    case all_gather:
      return value(static_cast<int>(index / count_), index % count_);
    case all_to_all:
      return value(static_cast<int>(index / count_), rank_ * count_ + index % count_);
    case broadcast:
      return value(root_, index);
    default:
      return value((rank_ + size_ - 1) % size_, index);
  }
}

void Exercise::verify() const {
  // A stride that is prime to every chunk leaves the ranks' time to the calls.
  for (std::size_t i = 0; i < output_.size(); i += output_.size() - i > 64 ? 61 : 1) {
    if (std::abs(output_[i] - expected(i)) < 0.5F) continue;
    throw Broken(detail::concat(to_string(collective_), " of seed ", seed_, " left ", output_[i],
                                " at ", i, ", not ", expected(i)));
  }
}

}  // namespace qccl::faults
