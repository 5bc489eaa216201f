#pragma once

// What a test sees of the simulator, which stands in for the CUDA runtime, NCCL and the CUDA codec
// at link time. Ranks are threads, and each has a GPU of its own that stands for its process too.
//
// - Work runs only while the host waits for some, and then in a seeded, shuffled order.
// - Two accesses to the same memory, one a write, that no stream, event or wait orders are a fault,
//   whichever order they happen to run in.
// - GPU pointers are not mapped on the host.
// - The rules of stream capture are enforced, and graphs replay. They cannot have host nodes: a
//   program that adds one does not link.
// - NCCL connects ranks at their first use of each other, and launches nothing until both are
// there.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace qccl::simulator {

/// What NCCL runs over. Only on a network does it report that a peer has aborted or gone. On NVLink
/// what an aborted rank had enqueued even seems to arrive.
enum class Interconnect : std::uint8_t { network, nvlink };

/// Starts afresh, with this seed for the order of work.
void reset(std::uint32_t seed, Interconnect interconnect);

/// The rules that have been broken since then, a line each.
std::string faults();

/// How often the calling thread has waited for, queried or allocated anything.
std::size_t stalls();

/// The bytes that cudaMalloc has ever given out on the current GPU.
std::size_t allocated();

/// A call of cudaStreamWaitEvent or cudaEventSynchronize, and the call of the function it is in.
struct WaitSite {
  void* call;
  void* caller;
  auto operator<=>(const WaitSite&) const = default;
};

/// Those reached since the reset.
std::set<WaitSite> wait_sites();

/// Makes a site do nothing until the next reset.
void drop(const WaitSite& site);

}  // namespace qccl::simulator
