#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "qccl/communicator.hpp"

namespace qccl::perf {

/// An element type under nccl-tests' name for it.
struct Type {
  std::string_view name;
  DType dtype;
  /// The elements are codes with a scale and a zero point.
  bool quantized = false;
};

/// A format with the text that named it.
struct NamedFormat {
  std::string name;
  Format format;
};

/// How the ranks' times for one call become one time. The numbers are those of nccl-tests' -a.
enum class Across : std::uint8_t { first, mean, fastest, slowest };

/// What follows each of the calls of one timing. The numbers are those of nccl-tests' -z.
enum class Blocking : std::uint8_t { none, wait_and_barrier, wait };

/// The command line.
struct Settings {
  /// Collective::send stands for sendrecv.
  std::vector<Collective> collectives;
  std::vector<Type> types;
  std::vector<Op> ops;
  std::vector<NamedFormat> formats;
  std::vector<std::size_t> sizes;
  /// None means each rank in turn.
  std::optional<int> root = 0;

  int cycles = 1;
  int iterations = 20;
  int warmups = 1;
  int calls_per_timing = 1;
  Blocking blocking = Blocking::none;
  /// 0 makes the calls directly.
  int graph_launches = 0;
  int checks = 1;
  Across across = Across::slowest;
  /// A timing ends when its calls have been enqueued.
  bool host_time = false;
  bool timestamps = false;
  bool in_place = true;
  bool feedback = false;
  bool overlap = false;
  std::size_t tensors = 1;

  std::string transport = "auto";
  std::string device = "cpu";
  /// 0 if the ranks are started by mpirun.
  int spawn = 0;
  /// 0 leaves the ranks on the hosts that they are on.
  int ranks_per_host = 0;
  Config config;

  std::string input;
  std::string json;
  /// If not empty, the text to print instead of running.
  std::string help;
  bool list_transports = false;

  /// How many of a timing's calls are started before any is waited for, each on its own tensors.
  /// Calls on a GPU need none of that, as they only enqueue their work.
  int calls_at_once() const {
    return blocking == Blocking::none && device == "cpu" && !overlap ? calls_per_timing : 1;
  }
};

/// Throws ArgumentError, with a message of one line.
Settings parse_settings(int argc, const char* const* argv);

}  // namespace qccl::perf
