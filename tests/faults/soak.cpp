// Long runs over Gloo that must leave memory, descriptors and threads flat, and one huge tensor.

#include <gloo/rendezvous/hash_store.h>
#include <malloc.h>

#include <barrier>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

#include "faults/exercise.hpp"
#include "qccl/error.hpp"
#include "qccl/gloo.hpp"

namespace qccl::faults {
namespace {

constexpr const char* usage = R"(usage: %s calls N | communicators N | mebibytes N

  calls          N mixed calls at 3 ranks, blocking and not, a few of them refused
  communicators  N communicators at 3 ranks, each with a transport and a subgroup, a tenth aborted
  mebibytes      all-reduces of N MiB in place at 2 ranks, exact and int8
)";

constexpr long kibibyte = 1 << 10, mebibyte = 1 << 20;

/// A line of /proc/self/status.
long status(const std::string& field) {
  std::ifstream file("/proc/self/status");
  std::string word;
  while (file >> word && word != field + ":") {
  }
  long value = -1;
  if (!(file >> value)) throw Broken("/proc/self/status has no " + field);
  return value;
}

/// What the process holds.
struct Usage {
  Usage() {
    malloc_trim(0);
    const auto heap = mallinfo2();
    heap_kib = static_cast<long>(heap.uordblks + heap.hblkhd) / kibibyte;
    resident_kib = status("VmRSS");
  }

  long heap_kib, resident_kib;
  long descriptors = std::ranges::distance(std::filesystem::directory_iterator("/proc/self/fd"));
  long threads = status("Threads");
};

/// Ranks as threads, so that one process accounts for them all.
class World {
 public:
  explicit World(int size) : size_(size), barrier_(size) {}

  /// An exception in `body` ends the process.
  template <class Body>
  void run(Body body) {
    std::vector<std::jthread> ranks(static_cast<std::size_t>(size_));
    for (int rank = 0; rank < size_; ++rank) ranks[rank] = std::jthread(body, rank);
  }

  /// Runs `step` on rank 0 while the others wait.
  template <class Step>
  void pause(int rank, Step step) {
    barrier_.arrive_and_wait();
    if (rank == 0) step();
    barrier_.arrive_and_wait();
  }

  Communicator connect(int rank) {
    pause(rank, [&] { store_ = std::make_shared<gloo::rendezvous::HashStore>(); });
    // Left to choose, a thread would take the lossless codec's scratch whenever the machine first
    // looked slow, which may be after the soak's first measurement.
    return Communicator(gloo_transport(store_, rank, size_),
                        {.timeout = std::chrono::minutes(2), .lossless = true});
  }

  /// Takes `count` steps, and compares the usage after the last with that after a fifth of them.
  template <class Step>
  void soak(int rank, std::uint64_t count, Step step) {
    std::optional<Usage> warm;
    for (std::uint64_t i = 0; i < count; ++i) {
      if (i == count / 5) pause(rank, [&] { warm.emplace(); });
      step(i);
    }
    pause(rank, [&] { compare(warm.value(), Usage()); });
  }

  void check(const char* what, long before, long after, long allowed) {
    const bool within = after - before <= allowed;
    std::printf("%-13s %8ld -> %8ld, %s %ld more\n", what, before, after,
                within ? "within" : "FAILED: over", allowed);
    passed &= within;
  }

  bool passed = true;

 private:
  void compare(const Usage& before, const Usage& after) {
    check("heap KiB", before.heap_kib, after.heap_kib, 128);
    check("resident KiB", before.resident_kib, after.resident_kib, 4096);
    check("descriptors", before.descriptors, after.descriptors, 0);
    check("threads", before.threads, after.threads, 0);
  }

  int size_;
  std::barrier<> barrier_;
  std::shared_ptr<gloo::rendezvous::Store> store_;
};

template <class Error, class Call>
void expect_error(Call call) {
  try {
    call();
  } catch (const Error&) {
    return;
  }
  throw Broken("a call that must fail did not");
}

void exercise(Communicator& comm, std::uint64_t seed, std::size_t most_floats) {
  Exercise call(comm, seed, most_floats);
  seed % 2 == 0 ? call.run() : call.start();
  call.wait();
  call.verify();
}

void soak_calls(World& world, int rank, std::uint64_t count) {
  Communicator comm = world.connect(rank);
  world.soak(rank, count, [&](std::uint64_t i) {
    if (i % 100 != 99) return exercise(comm, i, 1 << 15);
    std::vector<float> uneven(1 + static_cast<std::size_t>(rank));
    expect_error<ArgumentError>([&] { comm.all_reduce(uneven); });
  });
}

void soak_communicators(World& world, int rank, std::uint64_t count) {
  world.soak(rank, count, [&](std::uint64_t i) {
    Communicator comm = world.connect(rank);
    Communicator group = comm.split(0, -rank).value();
    exercise(comm, 2 * i, 1 << 15);
    exercise(group, 2 * i + 1, 1 << 15);
    if (i % 10 != 9) return;
    world.pause(rank, [&] { comm.abort(); });
    expect_error<TransportError>([&] { comm.barrier(); });
  });
}

void reduce_huge(World& world, int rank, std::uint64_t mebibytes) {
  // The period is prime, so a block in the wrong place shows.
  const auto value = [](int of, std::size_t i) { return static_cast<float>(i % 61 + of); };
  std::vector<float> data(mebibytes * mebibyte / sizeof(float));
  long before = 0;
  world.pause(rank, [&] { before = status("VmRSS"); });
  Communicator comm = world.connect(rank);
  for (const Format format : {exact, int8}) {
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = value(rank, i);
    comm.all_reduce(data, {.format = format});
    // Half a step of an input and of the sum, whose scales are rounded up.
    const float tolerance = format == exact ? 0 : 1.01F * (61 + 121) / 254;
    for (std::size_t i = 0; i < data.size(); ++i) {
      if (std::abs(data[i] - value(0, i) - value(1, i)) <= tolerance) continue;
      throw Broken(to_string(format) + " is wrong at element " + std::to_string(i));
    }
  }
  const auto bound = static_cast<long>(2 * Config().staging_bytes) / kibibyte;
  world.pause(rank, [&] { world.check("peak KiB", before, status("VmHWM"), bound); });
}

}  // namespace
}  // namespace qccl::faults

int main(int argc, char** argv) {
  using namespace qccl::faults;
  const std::string mode = argc == 3 ? argv[1] : "";
  const auto body = mode == "calls"           ? soak_calls
                    : mode == "communicators" ? soak_communicators
                    : mode == "mebibytes"     ? reduce_huge
                                              : nullptr;
  char* end = nullptr;
  const long count = body != nullptr ? std::strtol(argv[2], &end, 10) : 0;
  if (count <= 0 || *end != '\0') {
    std::fprintf(stderr, usage, argv[0]);
    return 2;
  }
  // malloc_trim leaves free memory resident in the arenas of threads, so all share the first.
  mallopt(M_ARENA_MAX, 1);  // NOLINT(concurrency-mt-unsafe)
  World world(body == reduce_huge ? 2 : 3);
  world.run([&](int rank) { body(world, rank, static_cast<std::uint64_t>(count)); });
  return world.passed ? 0 : 1;
}
