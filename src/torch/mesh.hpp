#pragma once

#include <memory>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "transport/gloo_mesh.hpp"

namespace qccl::pytorch {

/// A mesh over PyTorch's Gloo backend. Gloo raises SIGPIPE when a peer dies. Python ignores that
/// signal, so nothing here masks it.
class Mesh : public detail::GlooMesh {
 public:
  /// For a receive from whichever peer sends first.
  static constexpr int any_peer = -1;
  /// The tags of PyTorch's own sends and receives.
  static constexpr int notice_tag = detail::GlooDriver::first_free_tag,
                       payload_tag = notice_tag + 1;

  explicit Mesh(c10::intrusive_ptr<c10d::Backend> gloo);
};

/// A transport over `peers` of the mesh, which it numbers in that order. Transports that share two
/// peers need different `band`s.
std::unique_ptr<Transport> mesh_transport(Mesh& mesh, std::vector<int> peers, int band);

}  // namespace qccl::pytorch
