#pragma once

#include <functional>
#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <vector>

#include "qccl/communicator.hpp"
#include "support/text.hpp"
#include "torch/task.hpp"

namespace qccl::pytorch {

/// A tensor as the core sees it: the codes of a quantized one, the real and imaginary parts of a
/// complex one, and the bytes of a dtype that the core has no name for.
TensorView view_of(const at::Tensor& tensor);
std::vector<TensorView> views_of(std::span<const at::Tensor> tensors);

/// DType::byte if the core has no name for it.
DType core_dtype(at::ScalarType dtype);
/// uint8 if PyTorch has no name for it.
at::ScalarType torch_dtype(DType dtype);
std::string name_of(at::ScalarType dtype);

/// SUM for the ops that the core lacks.
Op op_of(const c10d::ReduceOp& op);
std::string_view name_of(const c10d::ReduceOp& op);

/// A collective whose turn has come, or that may start ahead of it.
class Call {
 public:
  /// A collective that has started before those ahead of it have finished, so that they overlap.
  struct Early {
    Request request;
    /// What remains to be done in its turn.
    std::function<void()> then;
  };
  /// Thrown by one that cannot start early after all. It has done nothing.
  struct TooEarly {};

  Call(Communicator& comm, const Terms& terms, Format format, Stream stream)
      : comm(comm),
        terms(terms),
        options{.op = op_of(terms.op), .format = format, .stream = stream} {}

  int rank() const { return comm.rank(); }
  int size() const { return comm.size(); }
  bool is_root() const { return rank() == terms.root; }

  /// Unless `ok`, fails the call on every rank with the reason that the other arguments spell.
  template <class... Parts>
  void require(bool ok, const Parts&... reason) const {
    if (!ok) refuse(detail::concat(reason...));
  }
  [[noreturn]] void refuse(const std::string& reason) const;

  /// Returns `step()`, and refuses the call if PyTorch cannot do that, as for a dtype that it has
  /// no kernel for. The call must have more to exchange after it.
  template <class Step>
  auto attempt(Step step) const {
    if (early != nullptr) throw TooEarly();  // An earlier call may have yet to write its tensors.
    try {
      return step();
    } catch (const c10::Error& error) {
      refuse(error.what_without_backtrace());
    }
  }

  /// Returns `step()`, and refuses the call if that throws ArgumentError. It must not use the core.
  template <class Step>
  auto checked(Step step) const {
    try {
      return step();
    } catch (const ArgumentError& error) {
      refuse(error.what());
    }
  }

  /// Makes the collective's last call of the core, or if it is `early` starts it.
  void conclude(Collective collective, const Tensors& input, const Tensors& output,
                const Options& with) const;
  /// Runs `step` once that call has finished.
  void then(std::function<void()> step) const;

  /// The tensor of a list that should have one.
  const at::Tensor& only(const TensorList& tensors) const;
  /// The counts of a list that should have a tensor for each rank.
  std::vector<std::size_t> counts(const TensorList& tensors, const char* name) const;

  /// The options, with these as their `send_counts` and `recv_counts`.
  Options with_counts(std::span<const std::size_t> sent,
                      std::span<const std::size_t> received) const {
    Options counted = options;
    counted.send_counts = sent;
    counted.recv_counts = received;
    return counted;
  }
  /// The options without their op and format, for what the call moves for its own purposes.
  Options exactly() const { return {.stream = options.stream}; }

  Communicator& comm;
  const Terms& terms;
  Options options;
  /// If set, this backend of PyTorch's takes the call, and `comm` only tells the ranks.
  c10::intrusive_ptr<c10d::Backend> stock;
  /// If set, its turn has not come, and it must not wait for a peer.
  Early* early = nullptr;
};

}  // namespace qccl::pytorch
