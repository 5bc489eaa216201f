#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "harness/context.hpp"

namespace qccl::conformance {

/// What a communicator has asked of its transport.
struct Probe {
  std::atomic<std::size_t> allocations = 0;
  std::atomic<std::size_t> held_bytes = 0;
  std::atomic<std::size_t> peak_bytes = 0;
  std::atomic<std::size_t> sent_bytes = 0;
  /// The transport aborts, as if its process had died, rather than send more than this.
  std::atomic<std::size_t> dies_after_bytes = SIZE_MAX;
};

struct Probed {
  Communicator& comm;
  std::shared_ptr<Probe> probe;
};

/// A communicator whose transport is watched, and held to the rules for messages. Between
/// threads it can claim to need a `rendezvous`.
Probed connect_probed(Context& ctx, Config config, bool rendezvous = false);

/// How often this process has asked `operator new` for 16 KiB or more.
std::size_t large_heap_allocations();

}  // namespace qccl::conformance
