#pragma once

#include <gloo/context.h>
#include <gloo/rendezvous/store.h>

#include <chrono>
#include <memory>
#include <string>

#include "qccl/transport.hpp"

namespace qccl {

/// How to connect ranks with Gloo.
struct GlooOptions {
  /// The network interface to listen on, such as "eth0". Empty means loopback, which reaches only
  /// this host. Gloo neither authenticates peers nor encrypts.
  std::string interface;
  /// How long to wait for each rank to appear in the store.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
};

/// A transport over a connected context, which stays usable for Gloo's own collectives until the
/// transport fails and closes it. Like a Gloo algorithm it takes the context's next slot, so all
/// ranks must make their transports and algorithms in the same order.
std::unique_ptr<Transport> gloo_transport(std::shared_ptr<gloo::Context> context);

/// A transport over the context that `gloo_context` makes from these arguments.
std::unique_ptr<Transport> gloo_transport(const std::shared_ptr<gloo::rendezvous::Store>& store,
                                          int rank, int size, const GlooOptions& options = {});

/// Connects `size` ranks over TCP. They meet in `store`, which no other context may have used.
/// Throws ArgumentError, or TransportError if they cannot connect in time.
std::shared_ptr<gloo::Context> gloo_context(const std::shared_ptr<gloo::rendezvous::Store>& store,
                                            int rank, int size, const GlooOptions& options = {});

}  // namespace qccl
