#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "transport/gloo_link.hpp"

namespace qccl::pytorch {

/// A link over PyTorch's Gloo backend. Gloo raises SIGPIPE when a peer dies. Python ignores that
/// signal, so nothing here masks it.
class Link : public detail::GlooLink {
 public:
  /// For a receive from whichever peer sends first.
  static constexpr int any_peer = -1;
  /// The tags of PyTorch's own sends and receives.
  static constexpr int notice_tag = detail::GlooDriver::first_free_tag,
                       payload_tag = notice_tag + 1;

  explicit Link(c10::intrusive_ptr<c10d::Backend> gloo);
};

/// A transport over `peers` of the link, which it numbers in that order. Transports that share two
/// peers need different `band`s.
std::unique_ptr<Transport> link_transport(Link& link, std::vector<int> peers, int band);

}  // namespace qccl::pytorch
