// Fault trials over Gloo. The program is also each of its ranks.

#include <gloo/rendezvous/file_store.h>

#include "faults/trial.hpp"
#include "qccl/gloo.hpp"

int main(int argc, char** argv) {
  using namespace qccl::faults;
  if (argc != 4 || argv[1] != std::string("--rank")) {
    const auto commands = [](const Trial& trial) {
      std::vector<std::vector<std::string>> all(trial.ranks);
      for (int rank = 0; rank < trial.ranks; ++rank) {
        all[rank] = {own_program(), "--rank", std::to_string(rank)};
      }
      return all;
    };
    return run_trials(argc, argv, {commands});
  }

  const int rank = std::stoi(argv[2]);
  Board& board = Board::in(argv[3]);
  const Trial& trial = board.trial;
  std::shared_ptr<gloo::Context> shared;
  play(board, rank, [&] {
    auto context = qccl::gloo_context(
        std::make_shared<gloo::rendezvous::FileStore>(argv[3]), rank, trial.ranks,
        {.interface = trial.fault == Fault::cut ? wire : "", .timeout = trial.timeout()});
    if (trial.variant) shared = context;
    return qccl::gloo_transport(std::move(context));
  });
}
