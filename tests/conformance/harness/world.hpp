#pragma once

// What a launcher supplies, and what it calls.

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "harness/check.hpp"
#include "qccl/transport.hpp"

namespace qccl::conformance {

/// Where a rank's tensors live. This class is the host; a device overrides all of it.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual Device device() const { return Device::cpu; }
  /// Goes into the options of every call.
  virtual Stream stream() const { return nullptr; }
  /// Uninitialized, and aligned to 64 bytes.
  virtual std::shared_ptr<std::byte> allocate(std::size_t bytes);
  /// Copies follow the stream's work, and are done when they return.
  virtual void upload(std::span<const std::byte> from, std::byte* to);
  virtual void download(const std::byte* from, std::span<std::byte> to);
  virtual void synchronize() {}
};

/// One rank's surroundings.
struct World {
  int rank = 0;
  int size = 1;
  /// An all-gather that does not go through qccl.
  std::function<std::vector<std::string>(const std::string&)> exchange;
  /// A new transport. All ranks call it together.
  std::function<std::unique_ptr<Transport>()> connect;
  /// This rank's host, where it shares memory. If empty, communicators use the transport alone.
  std::string shared_host;
  std::shared_ptr<Memory> memory = std::make_shared<Memory>();
  /// If not, a refused call ends the communicator, and its error may come from a later call.
  bool survives_refusal = true;
  /// If not, exact sums use a vendor's arithmetic in place of C3's and C4's.
  bool own_exact_sums = true;
};

/// The failures of all ranks, ready to print. Empty if the case passed.
using Verdict = std::string;

/// Runs a case on this rank. All ranks call it together, and get the same verdict.
Verdict run_rank(const std::function<void(Context&)>& body, World& world);

/// Completes a thread's World, which has its rank, size and exchange.
using Equip = std::function<void(World&)>;

/// Runs a case with a thread for each rank.
Verdict run_threads(const std::function<void(Context&)>& body, int ranks, const Equip& equip);

/// Connects the threads of one run by local transports.
Equip local_equipment();

/// Removes `flag` from the front of `arguments`, and returns whether it was there.
bool take_flag(std::span<char* const>& arguments, std::string_view flag);

/// A World::shared_host for two ranks a host, which leaves the last of an odd number alone.
inline std::string paired_host(int rank) { return std::to_string(rank / 2); }

/// How a program runs cases.
struct Launcher {
  std::function<Verdict(const Case&, int ranks)> run;
  /// Of several processes, one prints.
  bool prints = true;
  bool on_nccl = false;
  /// If set, asked before each case whether there is no time left for it.
  std::function<bool()> out_of_time;
};

/// Runs the cases that the arguments select, and returns the exit status.
int run_program(std::span<char* const> arguments, const Launcher& launcher);

}  // namespace qccl::conformance
