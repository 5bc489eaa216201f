#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "buffer.hpp"
#include "case.hpp"
#include "contenders.hpp"
#include "dataset.hpp"
#include "reference.hpp"

namespace qccl::perf {

/// How to make a call.
struct Variant {
  Format format = exact;
  bool in_place = false;
  bool feedback = false;
};

/// What one rank's output holds after a call.
struct Inspection {
  Tally tally;
  /// Of the output's bits, if they must be the same on all ranks (C2); otherwise 0.
  std::size_t hash = 0;
};

/// Part `part` of an output holds the tensor of `source`, from element `offset` on.
struct Origin {
  int part;
  int source;
  std::size_t offset;
};

/// One rank's tensors for a case, and the call on them.
class Workload {
 public:
  /// Each part is a list of `tensors` tensors.
  Workload(const Case& what, int rank, std::size_t tensors, const Dataset& data, Memory& memory);
  virtual ~Workload() = default;

  /// Puts back the input that an in-place call overwrote.
  void prepare(const Variant& variant) const;

  /// Overwrites the outputs, so that a call which writes nothing is found out. Also forgets the
  /// residual of error feedback, which the check does not allow for.
  virtual void poison() const;

  virtual void call(Communicator& comm, const Variant& variant) const;

  /// Starts the call, and adds what is to be waited for to `started`.
  virtual void start(Communicator& comm, const Variant& variant,
                     std::vector<Request>& started) const;

  /// The plain collective on these buffers, which must be single tensors.
  PlainCall plain() const;

  virtual Inspection inspect(Reference& reference, const Loss& loss) const;

 protected:
  virtual std::vector<Origin> origins() const;
  Options options(const Variant& variant) const;
  int next() const { return (rank_ + 1) % case_.ranks; }
  int previous() const { return (rank_ + case_.ranks - 1) % case_.ranks; }

  Case case_;
  int rank_;
  Buffer input_;
  /// Has all parts. An in-place call uses nothing else.
  Buffer output_;

 private:
  std::span<const TensorView> input(const Variant& variant) const;

  Stream stream_;
  std::vector<std::byte> pattern_;
  mutable ErrorFeedback feedback_;
};

/// As Workload's constructor, for a type that is quantized.
std::unique_ptr<Workload> make_quantized_workload(const Case& what, int rank, std::size_t tensors,
                                                  const Dataset& data, Memory& memory);

}  // namespace qccl::perf
