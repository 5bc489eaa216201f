#pragma once

// One collective call of any kind, described as data, made, and held against the oracle.

#include <array>
#include <functional>
#include <string>

#include "harness/context.hpp"
#include "harness/oracle.hpp"
#include "harness/tensor.hpp"

namespace qccl::conformance {

inline constexpr std::array reductions{Collective::all_reduce, Collective::reduce,
                                       Collective::reduce_scatter};
inline constexpr std::array movements{Collective::all_gather, Collective::broadcast,
                                      Collective::all_to_all};
inline constexpr std::array collectives{reductions[0], reductions[1], reductions[2],
                                        movements[0],  movements[1],  movements[2]};
/// Those whose tensors have a part for each rank.
inline constexpr std::array parted{Collective::all_gather, Collective::reduce_scatter,
                                   Collective::all_to_all};
inline constexpr std::array compressible{DType::float32, DType::float16, DType::bfloat16};

bool has_parts(Collective collective);

/// Sizes in bytes on either side of exact_below_bytes. The larger takes several chunks.
inline constexpr std::size_t small = 1200;
inline constexpr std::size_t large = exact_below_bytes + 1200;

struct Call {
  Collective collective = Collective::all_reduce;
  DType dtype = DType::float32;
  /// Of the tensor, or of each part.
  std::size_t count = 0;
  /// In place of `count`: the size that is compared with exact_below_bytes, rounded up to elements.
  std::size_t bytes = 0;
  Op op = Op::sum;
  Format format = exact;
  int root = 0;
  bool in_place = false;
  Layout input = Layout::dense;
  /// In place, the layout of the one tensor.
  Layout output = Layout::dense;
  /// Uneven counts, of what `from` sends to `to`. all_gather and reduce_scatter use the diagonal.
  std::function<std::size_t(int from, int to)> parts;
  /// A rank's input, in place of noise.
  std::function<Values(int rank, std::size_t count)> values;
  std::size_t seed = 0;
  /// Each rank's host, if the communicator has several.
  std::vector<int> hosts;
};

class Trial {
 public:
  /// Lays out this rank's tensors for `comm`, which need not be the whole world.
  Trial(Context& ctx, Communicator& comm, const Call& call);

  void run() { issue(false).wait(); }
  Request start() { return issue(true); }

  /// Checks the output, the input and the guards, and returns the output.
  Bytes verify() const;
  /// Expects a refusal that has `words`, unchanged tensors, and a usable communicator.
  std::string expect_refusal(const std::vector<std::string>& words = {});

  const Tensor& output() const { return output_; }
  /// Changes the arguments just before the call.
  std::function<void(std::vector<TensorView>& input, std::vector<TensorView>& output, Options&)>
      tamper;

 private:
  std::size_t part(int from, int to) const;
  std::size_t sent_before(int from, int to) const;
  std::size_t received_before(int from) const;
  std::size_t input_count(int rank) const;
  Values input_of(int rank) const;
  bool lossy(std::size_t count) const;
  Expected expected() const;
  Tensor lay_out(bool is_input) const;
  Request issue(bool async);
  /// What all ranks of the call have in common.
  std::string describe_shared() const;
  std::string describe() const;

  Context& ctx_;
  Communicator& comm_;
  int rank_;
  int size_;
  std::size_t exact_below_ = comm_.config().exact_below_bytes;
  Call call_;
  Tensor output_;
  Tensor input_;
  Bytes input_before_;
  Bytes output_before_;
};

/// Makes the call, verifies it, and returns the output.
Bytes check(Context& ctx, Communicator& comm, const Call& call);
inline Bytes check(Context& ctx, const Call& call) { return check(ctx, ctx.comm(), call); }

/// Checks that the usual communicator still works.
void check_usable(Context& ctx);

/// Each rank's host: in hosts of two, on two hosts in turn and, from 7 ranks, with three on one
/// host and the rest alone, which leaves fewer rails than ranks there.
std::vector<std::vector<int>> two_level_layouts(int size);

}  // namespace qccl::conformance
