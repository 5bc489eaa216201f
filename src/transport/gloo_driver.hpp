#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>

namespace qccl::detail {

/// The little that qccl needs of Gloo. One program may mesh Gloo itself, while another reaches the
/// copy inside PyTorch, whose headers it does not have. Errors are Gloo's own exceptions.
class GlooDriver {
 public:
  /// Tags keep messages apart. The first two are the Liveness's.
  static constexpr int sentinel_tag = 0, farewell_tag = 1, first_free_tag = 2;

  /// One send or receive. Destroying it waits until Gloo's thread has let go of its memory.
  class Operation {
   public:
    virtual ~Operation() = default;

    /// False means interrupted, and says nothing of whether the operation has finished. At the
    /// timeout Gloo closes every connection, and throws.
    virtual bool wait(std::chrono::milliseconds timeout) = 0;
    /// Ends the current wait, or else the next. The operation stays posted.
    virtual void interrupt() = 0;
  };

  virtual ~GlooDriver() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual std::unique_ptr<Operation> post(bool sends, int peer, int tag,
                                          std::span<std::byte> memory) = 0;
  /// Closes every connection, which wakes none of this rank's waits.
  virtual void close() noexcept = 0;

  /// Whether the connections have other users, and so stay open when this object has gone.
  virtual bool shared() const { return false; }
  /// Asked only of shared connections: whether a peer whose connection has ended had posted a send
  /// with this tag, for which this rank posted no receive.
  virtual bool offered(int /*peer*/, int /*tag*/) { return false; }
};

/// Whether `step`, a use of Gloo, finds its connection broken.
template <class Step>
bool breaks(Step step) {
  try {
    step();
    return false;
  } catch (const std::exception&) {
    return true;
  }
}

}  // namespace qccl::detail
