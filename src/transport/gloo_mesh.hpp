#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "qccl/transport.hpp"
#include "transport/alarm.hpp"
#include "transport/gloo_driver.hpp"
#include "transport/liveness.hpp"

namespace qccl::detail {

/// Gloo's sends and receives, with what they lack: a wait that can give up harmlessly, word of a
/// peer that has gone, and a way to fail every peer at once. Any thread may use it.
class GlooMesh {
 public:
  /// Set once the connections are closed. Links that share connections share it too.
  using AbortFlag = std::shared_ptr<std::atomic<bool>>;

  /// One send or receive. If it is not done, abort the mesh before destroying it.
  struct Transfer {
    std::unique_ptr<GlooDriver::Operation> operation;
    int peer = 0;
    bool sends = false;
    bool done = false;
  };

  explicit GlooMesh(std::unique_ptr<GlooDriver> gloo,
                    AbortFlag aborted = std::make_shared<std::atomic<bool>>());
  ~GlooMesh() { disconnect(); }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Throws TransportError, as do `wait` and `check_open`.
  Transfer start(bool sends, int peer, int tag, std::span<std::byte> memory);
  /// Returns whether the transfer is done, at `deadline` or after Alarm::period at the latest.
  bool wait(Transfer& transfer, Clock::time_point deadline);
  /// Throws if the transfer's peer has gone without finishing it.
  void check(Transfer& transfer);
  void check_open() const;

  bool connected(int peer) { return liveness_->connected(peer); }
  /// The peers that have gone without saying so.
  std::vector<int> lost() { return liveness_->lost(); }

  /// Fails every wait, here and on the peers. Gloo then touches no transfer's memory.
  void abort() noexcept;
  /// Bids farewell unless aborted, and lets go of the connections. Only `abort` may follow.
  void disconnect();

 private:
  template <class Step>
  void attempt(const Transfer& transfer, Step step, const char* cause = nullptr);

  std::unique_ptr<GlooDriver> gloo_;
  const int rank_, size_;
  std::optional<Liveness> liveness_;
  AbortFlag aborted_;
  std::mutex closing_;
  bool closed_ = false;
  Alarm alarm_;
};

/// A transport over some peers of a mesh, which must outlive it.
class GlooTransport : public Transport {
 public:
  /// It numbers `peers` in their order. Its channels take the mesh's tags from `first_tag` up.
  GlooTransport(GlooMesh& mesh, std::vector<int> peers, int first_tag);

  int rank() const override { return position_of(mesh_.rank()); }
  int size() const override { return static_cast<int>(peers_.size()); }
  TransportTraits traits() const override;
  std::unique_ptr<Flight> post(const Batch& batch) override;
  std::vector<int> lost() override;
  void abort() noexcept override { mesh_.abort(); }

 private:
  class Transfers;

  int position_of(int peer) const;

  GlooMesh& mesh_;
  std::vector<int> peers_;
  int first_tag_;
};

}  // namespace qccl::detail
