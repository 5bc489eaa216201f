#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <set>
#include <system_error>

namespace qccl::common {

/// A child process for each rank, for the benchmarks and the tests. None outlives its parent.
class RankProcesses {
 public:
  /// What becomes of the other ranks when one fails.
  enum class Others : bool { finish, are_killed };

  /// Each child exits with what `rank_main` returns for its rank. The caller must have no other
  /// thread or child, and must not have used CUDA, which a child cannot inherit.
  RankProcesses(int ranks, const std::function<int(int)>& rank_main) {
    const pid_t parent = getpid();
    std::fflush(nullptr);  // Or each child would print what is buffered.
    for (int rank = 0; rank < ranks; ++rank) {
      const pid_t child = fork();
      if (child < 0) fail("fork");
      if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        // The parent may have ended before that took effect.
        std::exit(getppid() == parent ? rank_main(rank) : EXIT_FAILURE);
      }
      children_.insert(child);
    }
  }

  /// Waits for all of them. Returns the worst exit status of those that it did not kill.
  int wait(Others others) {
    int worst = EXIT_SUCCESS;
    bool killed = false;
    while (!children_.empty()) {
      int status = 0;
      const pid_t child = ::wait(&status);
      if (child < 0) fail("wait");
      if (children_.erase(child) == 0 || status == 0 || killed) continue;
      if (WIFSIGNALED(status)) {
        std::fprintf(stderr, "%s: a rank was ended by signal %d\n", program_invocation_short_name,
                     WTERMSIG(status));
      }
      worst = std::max(worst, WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE);
      if (others == Others::finish) continue;
      for (const pid_t other : children_) kill(other, SIGKILL);
      killed = true;
    }
    return worst;
  }

 private:
  [[noreturn]] static void fail(const char* call) {
    throw std::system_error(errno, std::generic_category(), call);
  }

  std::set<pid_t> children_;
};

}  // namespace qccl::common
