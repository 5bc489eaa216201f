#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace qccl::detail::pmpi {

/// Gives one kind of call to whichever of qccl and MPI is quicker at it.
///
/// With no bytes to save, MPI may win: it can move a buffer in one copy, or by RDMA, where qccl
/// makes two or three. That depends on the machine, so a few of the program's calls are timed on
/// each. All ranks count the same calls and share their times, so all choose alike.
class Race {
 public:
  /// Returns what the one that it calls does.
  template <class OnQccl, class OnMpi>
  int run(MPI_Comm comm, std::size_t bytes, const OnQccl& on_qccl, const OnMpi& on_mpi) {
    const std::size_t turn = calls_++ % period;
    if (turn >= seconds_.size()) return qccl_won_ ? on_qccl() : on_mpi();

    PMPI_Barrier(comm);  // Or the time would include the wait for a late rank.
    const double start = PMPI_Wtime();
    const int code = turn < trials ? on_qccl() : on_mpi();
    seconds_[turn] = (PMPI_Wtime() - start) / static_cast<double>(bytes);
    if (turn + 1 == seconds_.size()) {
      PMPI_Allreduce(MPI_IN_PLACE, seconds_.data(), 2 * trials, MPI_DOUBLE, MPI_MAX, comm);
      const auto middle = seconds_.begin() + trials;
      qccl_won_ = *std::min_element(seconds_.begin(), middle) <
                  margin * *std::min_element(middle, seconds_.end());
    }
    return code;
  }

 private:
  /// The best of several counts, since the first finds its memory cold.
  static constexpr int trials = 3;
  /// The race is run again after so many calls, as the data and the machine's load change.
  static constexpr std::size_t period = 256;
  /// A near tie goes to MPI, whose calls in a row can overlap.
  static constexpr double margin = 0.85;

  std::size_t calls_ = 0;
  /// For each byte, in qccl's trials and then in MPI's.
  std::array<double, std::size_t{2} * trials> seconds_{};
  bool qccl_won_ = false;
};

}  // namespace qccl::detail::pmpi
