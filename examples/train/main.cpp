// Data-parallel training on Fashion-MNIST, with compressed gradients:
//
//   mpirun -n 4 train --format int4
//
// Each rank takes its share of every batch. The upper layers' gradients are averaged in the
// background while the backward pass goes on to the lower ones.

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <numeric>
#include <qccl/mpi.hpp>
#include <qccl/qccl.hpp>
#include <random>

#include "network.hpp"

namespace {

constexpr int batch_size = 256;  // Over all ranks.
constexpr float top_learning_rate = 0.1F;
constexpr const char* usage =
    "usage: train [--format NAME] [--feedback] [--seed N] [--epochs N] [--data DIRECTORY]";

struct Settings {
  qccl::Format format = qccl::int8;
  bool feedback = false;
  int seed = 1;
  int epochs = 5;
  std::string data = "/usr/share/datasets/fashion-mnist";
  bool help = false;
};

Settings parse(int argc, char** argv) {
  Settings settings;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    const std::string flag = argument.substr(0, argument.find('='));
    const auto value = [&]() -> std::string {
      if (flag != argument) return argument.substr(flag.size() + 1);
      if (++i == argc) throw std::invalid_argument(flag + " needs a value");
      return argv[i];
    };
    const auto number = [&](int least) {
      const std::string text = value();
      const char* const end = text.data() + text.size();
      int result = least - 1;
      if (std::from_chars(text.data(), end, result).ptr == end && result >= least) return result;
      throw std::invalid_argument(flag + " is '" + text + "', expected a whole number from " +
                                  std::to_string(least));
    };
    if (flag == "--format") {
      settings.format = qccl::parse_format(value());
    } else if (argument == "--feedback") {
      settings.feedback = true;
    } else if (flag == "--seed") {
      settings.seed = number(0);
    } else if (flag == "--epochs") {
      settings.epochs = number(1);
    } else if (flag == "--data") {
      settings.data = value();
    } else if (argument == "--help" || argument == "-h") {
      settings.help = true;
    } else {
      throw std::invalid_argument("unknown argument '" + argument + "'\n" + usage);
    }
  }
  return settings;
}

std::vector<int> indices(int count) {
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

/// This rank's part of `all`.
std::span<const int> share(const qccl::Communicator& comm, std::span<const int> all) {
  const auto edge = [&](int rank) { return all.data() + all.size() * rank / comm.size(); };
  return {edge(comm.rank()), edge(comm.rank() + 1)};
}

/// Averages the gradients over the ranks, bucket by bucket as the backward pass finishes them.
class GradientAverager {
 public:
  GradientAverager(qccl::Communicator& comm, const Settings& settings)
      : comm_(comm), settings_(settings) {}

  void add(const Network::LayerGradient& layer) {
    // With their shapes, the equalizer can give each row, column and bias its own precision.
    bucket_.push_back({layer.weights.data(), {layer.inputs, layer.outputs}});
    bucket_.emplace_back(layer.biases);
    bytes_ += layer.weights.size_bytes() + layer.biases.size_bytes();
    // A small bucket would travel exact, so it waits to join the next layer's.
    if (bytes_ >= qccl::exact_below_bytes) send();
  }

  void wait() {
    if (!bucket_.empty()) send();
    for (qccl::Request& request : requests_) request.wait();
    requests_.clear();
  }

 private:
  /// What a bucket keeps from step to step.
  struct History {
    qccl::Equalizer equalizer;
    qccl::ErrorFeedback residual;
  };

  void send() {
    History& history = histories_[requests_.size()];
    requests_.push_back(comm_.all_reduce_async(
        bucket_, {.op = qccl::Op::avg,
                  .format = settings_.format,
                  .feedback = settings_.feedback ? &history.residual : nullptr,
                  .equalizer = &history.equalizer}));
    bucket_.clear();
    bytes_ = 0;
  }

  qccl::Communicator& comm_;
  const Settings& settings_;
  std::vector<qccl::TensorView> bucket_;
  std::size_t bytes_ = 0;
  std::map<std::size_t, History> histories_;
  std::vector<qccl::Request> requests_;
};

/// How many times fewer bytes this rank has sent than an exact all-reduce would have.
double saving(const qccl::Communicator& comm) {
  double exact = 0;
  double sent = 0;
  for (const qccl::Counter& counter : comm.stats()) {
    exact += 2.0 * static_cast<double>(counter.logical_bytes) * (comm.size() - 1) / comm.size();
    sent += static_cast<double>(counter.wire_bytes);
  }
  return comm.size() > 1 ? exact / sent : 1;
}

void train(qccl::Communicator& comm, const Settings& settings) {
  if (comm.size() > batch_size) throw std::invalid_argument("more ranks than images in a batch");
  const Dataset training(settings.data, "train");
  const Dataset test(settings.data, "t10k");
  const std::vector<int> test_order = indices(test.size());
  std::vector<int> order = indices(training.size());
  const int steps = training.size() / batch_size;

  // The same seed on every rank gives the same first weights and the same batches.
  Network network(settings.seed);
  std::mt19937 random(settings.seed);
  GradientAverager averager(comm, settings);
  if (comm.rank() == 0) {
    std::printf("%d ranks, %zu parameters, gradients in %s%s\n", comm.size(), network.size(),
                qccl::to_string(settings.format).c_str(),
                settings.feedback ? " with error feedback" : "");
    std::fflush(stdout);
  }

  const double start = MPI_Wtime();
  for (int epoch = 0; epoch < settings.epochs; ++epoch) {
    std::ranges::shuffle(order, random);
    float loss = 0;
    for (int step = 0; step < steps; ++step) {
      const auto batch = std::span(order).subspan(step * std::size_t{batch_size}, batch_size);
      loss += network.backward(training, share(comm, batch),
                               [&](const auto& layer) { averager.add(layer); });
      averager.wait();
      const double progress = (epoch + static_cast<double>(step) / steps) / settings.epochs;
      network.step(top_learning_rate * static_cast<float>(1 - progress));
    }

    int correct = network.count_correct(test, share(comm, test_order));
    comm.all_reduce(correct);
    comm.all_reduce(loss, {.op = qccl::Op::avg});
    if (comm.rank() != 0) continue;
    std::printf("epoch %d/%d: loss %.4f, test accuracy %.2f%%, %.1fx fewer bytes, %.1f s\n",
                epoch + 1, settings.epochs, loss / static_cast<float>(steps),
                100.0 * correct / test.size(), saving(comm), MPI_Wtime() - start);
    std::fflush(stdout);
  }
}

}  // namespace

int main(int argc, char** argv) {
  int thread_level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &thread_level);  // For the overlap.
  qccl::Communicator comm{qccl::mpi_transport(MPI_COMM_WORLD)};
  try {
    const Settings settings = parse(argc, argv);
    if (!settings.help) {
      train(comm, settings);
    } else if (comm.rank() == 0) {
      std::puts(usage);
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
