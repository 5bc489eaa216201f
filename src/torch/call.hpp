#pragma once

#include <ATen/ATen.h>

#include <span>
#include <string>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "qccl/communicator.hpp"
#include "support/text.hpp"

namespace qccl::pytorch {

using TensorList = std::vector<at::Tensor>;

/// A tensor as the core sees it: the codes of a quantized one, the real and imaginary parts of a
/// complex one, and the bytes of a dtype that the core has no name for.
TensorView view_of(const at::Tensor& tensor);
std::vector<TensorView> views_of(std::span<const at::Tensor> tensors);

/// The arguments of a collective other than its tensors.
struct Terms {
  /// The first collective of the core that it makes.
  Collective opening;
  int root = 0;
  c10d::ReduceOp op = c10d::ReduceOp::SUM;
};

/// A collective whose turn has come.
class Call {
 public:
  Call(Communicator& comm, Terms terms, const std::string& format, Stream stream);

  int rank() const { return comm.rank(); }
  int size() const { return comm.size(); }
  bool is_root() const { return rank() == terms.root; }

  /// Unless `ok`, fails the call on every rank with the reason that the other arguments spell.
  template <class... Parts>
  void require(bool ok, const Parts&... reason) const {
    if (!ok) refuse(detail::concat(reason...));
  }
  [[noreturn]] void refuse(const std::string& reason) const;

  /// The tensor of a list that should have one.
  const at::Tensor& only(const TensorList& tensors) const;
  /// The counts of a list that should have a tensor for each rank.
  std::vector<std::size_t> counts(const TensorList& tensors, const char* name) const;

  /// The options without their op and format, for what the call moves for its own purposes.
  Options exactly() const { return {.stream = options.stream}; }

  Communicator& comm;
  const Terms terms;
  Options options;
};

}  // namespace qccl::pytorch
