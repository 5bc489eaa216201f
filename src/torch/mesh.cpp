#include "torch/mesh.hpp"

namespace qccl::pytorch {
namespace {

class WorkOperation final : public detail::GlooDriver::Operation {
 public:
  explicit WorkOperation(c10::intrusive_ptr<c10d::Work> work) : work_(std::move(work)) {}

  bool wait(std::chrono::milliseconds timeout) override { return work_->wait(timeout); }
  void interrupt() override { work_->abort(); }

 private:
  c10::intrusive_ptr<c10d::Work> work_;
};

class BackendDriver final : public detail::GlooDriver {
 public:
  explicit BackendDriver(c10::intrusive_ptr<c10d::Backend> gloo) : gloo_(std::move(gloo)) {}

  int rank() const override { return gloo_->getRank(); }
  int size() const override { return gloo_->getSize(); }

  std::unique_ptr<Operation> post(bool sends, int peer, int tag,
                                  std::span<std::byte> memory) override {
    std::vector tensors{at::from_blob(memory.data(), {std::ssize(memory)}, at::kByte)};
    return std::make_unique<WorkOperation>(sends ? gloo_->send(tensors, peer, tag)
                                                 : gloo_->recv(tensors, peer, tag));
  }

  /// The backend has no method for this, but a timeout on any open connection closes them all.
  void close() noexcept override {
    for (int peer = 0; peer < size(); ++peer) {
      if (peer == rank()) continue;
      detail::breaks(
          [&] { post(false, peer, sentinel_tag, {})->wait(std::chrono::milliseconds(1)); });
    }
  }

 private:
  c10::intrusive_ptr<c10d::Backend> gloo_;
};

}  // namespace

Mesh::Mesh(c10::intrusive_ptr<c10d::Backend> gloo)
    : GlooMesh(std::make_unique<BackendDriver>(std::move(gloo))) {}

std::unique_ptr<Transport> mesh_transport(Mesh& mesh, std::vector<int> peers, int band) {
  return std::make_unique<detail::GlooTransport>(mesh, std::move(peers), (band + 1) * max_channels);
}

}  // namespace qccl::pytorch
