#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "qccl/feedback.hpp"
#include "qccl/format.hpp"
#include "qccl/op.hpp"
#include "qccl/options.hpp"
#include "qccl/quantized.hpp"
#include "qccl/request.hpp"
#include "qccl/stats.hpp"
#include "qccl/tensor.hpp"
#include "qccl/transport.hpp"

namespace qccl {

namespace detail {
class Engine;
}

/// Shared memory alone, for ranks of one host, which meet over `bootstrap` and call this together.
/// Where a Communicator would do without shared memory, this throws ArgumentError and says why.
std::unique_ptr<Transport> shm_transport(std::unique_ptr<Transport> bootstrap, const Config& = {});

/// How `Communicator::dispatch` makes its outputs.
struct Arrival {
  /// If set, quantized inputs arrive as values of this dtype: float32, float16 or bfloat16. Dense
  /// ones arrive as they are. All ranks give the same.
  std::optional<DType> dequantize;
  /// Gives the memory of all the outputs, on the device of the inputs, in place of qccl's own
  /// allocator. It is called once, and what it throws closes the communicator.
  std::function<std::shared_ptr<std::byte>(std::size_t bytes)> allocate;
};

/// What `Communicator::dispatch` has brought.
struct Dispatched {
  /// A contiguous tensor for each input, with the rows from rank 0 first.
  std::vector<QuantizedTensor> tensors;
  /// The number of rows from each rank.
  std::vector<std::size_t> counts;
};

/// A group of ranks. All make the same collective calls in the same order, each from one thread at
/// a time; docs/api.md has the contract. An `_async` method takes the arguments of its blocking
/// twin and reports every error through its Request.
class Communicator {
 public:
  /// All ranks of the transport make theirs together.
  explicit Communicator(std::unique_ptr<Transport> transport, const Config& config = {});
  Communicator(Communicator&&) noexcept;
  Communicator& operator=(Communicator&&) noexcept;
  /// Finishes the calls in flight, as the destructors of their Requests would. If an exception
  /// destroys the last communicator on a transport, the peers fail too.
  ~Communicator();

  int rank() const;
  int size() const;
  /// The settings that it was made with, bar `host`.
  const Config& config() const;
  /// As given or measured, and the same on all ranks. It is 0 if no message crosses a network, and
  /// on NCCL.
  std::chrono::microseconds round_trip() const;
  /// Whether this rank and another talk through shared memory. Both get the same answer.
  bool shares_memory(int rank) const;
  /// Whether this rank would put a send of `bytes` to another through the lossless stage, with no
  /// need to time it first. Any thread may ask.
  bool compresses(int rank, std::size_t bytes) const;
  /// What the communicator runs on, shared memory included. Communicators take its channels from
  /// the lowest up, so messages of your own should use the highest.
  Transport& transport() const;

  /// Every rank gets the reduction of all inputs. Here and in reduce_scatter, a SUM or AVG of fp16
  /// or bf16 may have an fp32 output.
  void all_reduce(const Tensors& data, const Options& = {});
  void all_reduce(const Tensors& input, const Tensors& output, const Options& = {});
  Request all_reduce_async(const Tensors& data, const Options& = {});
  Request all_reduce_async(const Tensors& input, const Tensors& output, const Options& = {});

  /// `root` gets the reduction of all inputs. Other ranks' outputs are ignored.
  void reduce(const Tensors& input, const Tensors& output, int root, const Options& = {});
  Request reduce_async(const Tensors& input, const Tensors& output, int root, const Options& = {});

  /// Rank r gets part r of the reduction. In place, `output` is this rank's part of `input`.
  void reduce_scatter(const Tensors& input, const Tensors& output, const Options& = {});
  Request reduce_scatter_async(const Tensors& input, const Tensors& output, const Options& = {});

  /// Every rank gets all inputs in rank order. In place, `input` is this rank's part of `output`.
  void all_gather(const Tensors& input, const Tensors& output, const Options& = {});
  Request all_gather_async(const Tensors& input, const Tensors& output, const Options& = {});

  /// Part r of the input goes to rank r. In place, the send and receive counts must be equal.
  void all_to_all(const Tensors& input, const Tensors& output, const Options& = {});
  Request all_to_all_async(const Tensors& input, const Tensors& output, const Options& = {});

  /// Every rank, `root` included, gets the input of `root`. Other ranks' inputs are ignored. A root
  /// that wants no output may pass `{}`, and a lossy format then changes nothing of its own.
  void broadcast(const Tensors& data, int root, const Options& = {});
  void broadcast(const Tensors& input, const Tensors& output, int root, const Options& = {});
  Request broadcast_async(const Tensors& data, int root, const Options& = {});
  Request broadcast_async(const Tensors& input, const Tensors& output, int root,
                          const Options& = {});

  /// Both ends name the same format, and the input is only read. They are independent of
  /// collectives. A send finishes only once its recv has started.
  void send(const Tensors& input, int peer, const Options& = {});
  void recv(const Tensors& output, int peer, const Options& = {});
  Request send_async(const Tensors& input, int peer, const Options& = {});
  Request recv_async(const Tensors& output, int peer, const Options& = {});

  /// Returns once every rank has called it.
  void barrier();
  Request barrier_async();

  /// On NCCL, where calls only enqueue work, waits for this rank's and throws the error of any that
  /// failed. Elsewhere errors come from the calls themselves, and this does nothing.
  void synchronize();

  /// Throws the error of a failure that has been found, or of a peer that has been lost, without
  /// waiting. Any thread may call it.
  void check() const;

  /// Fails the blocked, pending and later calls of every communicator on this one's transport, here
  /// and on the peers. Any thread may call it, though not from a signal handler.
  /// This rank's errors then give `reason` as their cause.
  void abort(std::string_view reason = "the application called abort") noexcept;

  /// Groups the ranks by color, ordered by key and then by rank. A negative color joins no group.
  std::optional<Communicator> split(int color, int key = 0);

  // Already-quantized tensors (docs/quantized.md). Codes and parameters arrive bit for bit in a
  // quantized output, and dequantized in a float one.

  /// Every rank's tensor, whatever its shape and parameters.
  std::vector<QuantizedTensor> all_gather(const QuantizedView& input, const Options& = {});

  /// `outputs` has a view for each tensor of each rank, rank 0's first.
  void all_gather(const QuantizedViews& inputs, const QuantizedViews& outputs, const Options& = {});
  Request all_gather_async(const QuantizedViews& inputs, const QuantizedViews& outputs,
                           const Options& = {});

  /// Dequantized. Ranks may differ in shape and scheme if `recv_counts` is given.
  void all_gather(const QuantizedView& input, const Tensors& output, const Options& = {});
  Request all_gather_async(const QuantizedView& input, const Tensors& output, const Options& = {});

  void broadcast(const QuantizedViews& data, int root, const Options& = {});
  Request broadcast_async(const QuantizedViews& data, int root, const Options& = {});

  /// Dequantized. Other ranks' inputs are ignored.
  void broadcast(const QuantizedView& input, const Tensors& output, int root, const Options& = {});
  Request broadcast_async(const QuantizedView& input, const Tensors& output, int root,
                          const Options& = {});

  /// Any of the three forms of recv below takes a quantized send.
  void send(const QuantizedViews& inputs, int peer, const Options& = {});
  Request send_async(const QuantizedViews& inputs, int peer, const Options& = {});
  void recv(const QuantizedViews& outputs, int peer, const Options& = {});
  Request recv_async(const QuantizedViews& outputs, int peer, const Options& = {});
  std::vector<QuantizedTensor> recv_quantized(int peer, const Options& = {}, Device = Device::cpu);
  void recv_dequantized(const Tensors& output, int peer, const Options& = {});
  Request recv_dequantized_async(const Tensors& output, int peer, const Options& = {});

  /// SUM or AVG of the dequantized inputs, which share a shape and scheme.
  void all_reduce(const QuantizedView& input, const Tensors& output, const Options& = {});
  Request all_reduce_async(const QuantizedView& input, const Tensors& output, const Options& = {});

  /// As above, requantized with fresh parameters that are equal on all ranks. May be in place.
  void all_reduce(const QuantizedView& input, const QuantizedView& output, const Options& = {});
  Request all_reduce_async(const QuantizedView& input, const QuantizedView& output,
                           const Options& = {});

  // The calls below cut tensors into rows, which are the indices of axis 0, so their `send_counts`
  // and `recv_counts` count rows. Rows travel with their scales, and a part must not begin inside a
  // block. The tensors of a list have equally many rows.

  /// Rank r gets part r of the SUM or AVG of the dequantized inputs, which share a shape and
  /// scheme.
  void reduce_scatter(const QuantizedView& input, const Tensors& output, const Options& = {});
  Request reduce_scatter_async(const QuantizedView& input, const Tensors& output,
                               const Options& = {});

  /// Part r of each input goes to rank r, bit for bit. Ranks may differ in the number of rows and
  /// in strides, and so may an output from its input. A parameter that all rows share, such as the
  /// scale of a whole tensor, must be equal on all ranks that have rows. It cannot be in place.
  void all_to_all(const QuantizedViews& inputs, const QuantizedViews& outputs, const Options& = {});
  Request all_to_all_async(const QuantizedViews& inputs, const QuantizedViews& outputs,
                           const Options& = {});

  /// Dequantized, so ranks may differ in any parameter.
  void all_to_all(const QuantizedView& input, const Tensors& output, const Options& = {});
  Request all_to_all_async(const QuantizedView& input, const Tensors& output, const Options& = {});

  /// An all_to_all into new tensors, for ranks that do not know how many rows they will get, as in
  /// a mixture of experts. It takes no `recv_counts`.
  Dispatched dispatch(const QuantizedViews& inputs, const Options& = {}, const Arrival& = {});

  /// As qccl::why_exact, and for `automatic` also by the link, once its speed is known. No call may
  /// be under way on another thread.
  ExactReason why_exact(Collective collective, DType dtype, Op op, Format format, std::size_t bytes,
                        Device device) const;

  /// A counter for each collective and format used since the last reset.
  std::vector<Counter> stats() const;
  void reset_stats();

 private:
  explicit Communicator(std::unique_ptr<detail::Engine> engine);
  /// Throws ArgumentError if this object has been moved from.
  detail::Engine& engine() const;

  std::unique_ptr<detail::Engine> engine_;
};

}  // namespace qccl
