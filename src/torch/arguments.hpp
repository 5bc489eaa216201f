#pragma once

#include <c10/util/SmallVector.h>

#include <span>
#include <string>

#include "qccl/format.hpp"
#include "torch/agreement.hpp"
#include "torch/task.hpp"

namespace qccl::pytorch {

/// A collective's arguments, checked as a whole before anything moves.
class Arguments {
 public:
  /// One of the collectives in a call. Only a coalesced all_gather or reduce_scatter has several.
  struct Part {
    std::span<const at::Tensor> inputs, outputs;
    /// For complex tensors, that of their real parts.
    at::ScalarType dtype = at::ScalarType::Undefined;
    /// Of the inputs or the outputs, whichever are larger.
    std::size_t bytes = 0;
  };

  /// An empty `format` is exact. Throws nothing for a bad argument: see `refusal`.
  Arguments(const Task& task, const Terms& terms, const std::string& format, int rank, int size);

  /// Why this rank cannot make the call. Empty if it can.
  const std::string& refusal() const { return refusal_; }
  const Terms& terms() const { return terms_; }
  Format format() const { return format_; }
  std::span<const Part> parts() const { return parts_; }

  /// Whether the core's own agreement would notice any way in which the ranks' calls differ.
  bool core_sees_all() const { return core_sees_all_; }
  /// Whether the call's only use of the core is Call::conclude, once.
  bool is_one_call() const;
  /// Whether the call is a collective that NCCL has, on dense tensors of equal counts.
  bool is_regular() const { return regular_; }

  /// What must be equal on all ranks. `carrier` names what will move the tensors.
  Signature signature(std::string_view carrier) const;

 private:
  void check();
  void check_lists();
  void check_sparse() const;
  void check_tensors(Part& part);
  void check_op(const Part& part) const;
  bool is_sparse() const;
  std::span<const at::Tensor> list_by_rank() const;

  const Task& task_;
  const Terms& terms_;
  int rank_, size_;
  Format format_ = exact;
  std::string refusal_;
  c10::SmallVector<Part, 1> parts_;
  const char* layout_ = "dense";
  bool core_sees_all_ = true, regular_ = false, uneven_ = false;
};

}  // namespace qccl::pytorch
