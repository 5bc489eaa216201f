#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "harness/check.hpp"
#include "harness/world.hpp"
#include "qccl/communicator.hpp"

namespace qccl::conformance {

/// Chunks so small that tens of kilobytes fill the pipeline, and a deadline that ends a hang.
inline constexpr Config test_config{.timeout = std::chrono::seconds(20), .chunk_bytes = 4096};

/// One rank's view of one run of a case. All ranks make its calls together, bar the accessors.
class Context {
 public:
  explicit Context(World& world) : rank(world.rank), size(world.size), world_(world) {}

  const int rank;
  const int size;

  int last() const { return size - 1; }
  int next() const { return (rank + 1) % size; }
  int previous() const { return (rank + last()) % size; }
  const World& world() const { return world_; }
  Memory& memory() const { return *world_.memory; }
  /// `options` on this rank's stream.
  Options with(Options options = {}) const;

  /// The case's usual communicator, made at first use.
  Communicator& comm();
  /// Another communicator, which lives as long as the case.
  Communicator& connect(const Config& config, std::unique_ptr<Transport> over = nullptr);
  std::unique_ptr<Transport> transport();
  /// `config` on this rank's host, for a communicator that a case makes itself.
  Config placed(Config config) const;

  /// Every rank's text, out of band. Throws if a peer has left the case.
  std::vector<std::string> exchange(const std::string& text);
  std::vector<std::vector<double>> exchange(const std::vector<double>& values);
  void sync() { exchange(std::string()); }

  /// Expects the same `digest` on every rank that makes this claim. Compared when the case ends.
  void expect_shared(const std::string& claim, std::size_t digest);

  /// Expects `call`, which uses comm(), to be refused with each of `words` in the message, which it
  /// returns.
  std::string expect_refusal(const std::function<void()>& call,
                             const std::vector<std::string>& words = {});

 private:
  friend Verdict run_rank(const std::function<void(Context&)>& body, World& world);

  /// Wakes the peers that are waiting for this rank.
  void abandon();
  void compare_claims();

  World& world_;
  std::optional<Communicator> usual_;
  std::list<Communicator> others_;
  std::string claims_;
  int claim_count_ = 0;
};

/// The kinds of error that qccl throws.
enum class Thrown { nothing, argument, transport, timeout };

struct Outcome {
  Thrown kind = Thrown::nothing;
  std::string message;

  bool broke() const { return kind == Thrown::transport || kind == Thrown::timeout; }
  bool says(const std::string& word) const { return message.find(word) != std::string::npos; }
};

/// Makes the call, and catches qccl's errors.
Outcome attempt(const std::function<void()>& call);

}  // namespace qccl::conformance
