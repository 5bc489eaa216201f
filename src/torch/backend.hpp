#pragma once

#include "torch/group.hpp"
#include "torch/parcel.hpp"
#include "torch/quantized.hpp"
#include "torch/torch_backend.hpp"

namespace qccl::pytorch {

/// The backend that PyTorch calls "qccl". It translates PyTorch's arguments, and no more.
class Backend final : public TorchBackend {
 public:
  using Nested = std::vector<TensorList>;
  using Milliseconds = std::chrono::milliseconds;
  /// Makes the backend of a new group from its store, its ranks in this one, and its options.
  using Split = std::function<c10::intrusive_ptr<Backend>(
      c10::intrusive_ptr<c10d::Store>, std::vector<int>, c10::intrusive_ptr<Options>)>;

  /// Every collective that can be compressed uses `format`, but for broadcast and scatter, by which
  /// frameworks copy a model's weights. Empty means exact.
  Backend(std::shared_ptr<Group> group, Split split, std::string format);

  Group& group() const { return *group_; }
  /// A backend on the same connections, whose calls are in order with this one's. Its broadcasts
  /// use `format` too.
  c10::intrusive_ptr<Backend> with_format(std::string format) const;

  WorkPtr allreduce(TensorList& tensors, const c10d::AllreduceOptions&) override;
  WorkPtr allreduce_sparse(TensorList& tensors, const c10d::AllreduceOptions&) override;
  WorkPtr allreduce_coalesced(TensorList& tensors, const c10d::AllreduceCoalescedOptions&) override;
  WorkPtr reduce(TensorList& tensors, const c10d::ReduceOptions&) override;
  WorkPtr reduce_scatter(TensorList& outputs, Nested& inputs,
                         const c10d::ReduceScatterOptions&) override;
  WorkPtr reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                const c10d::ReduceScatterOptions&) override;
  WorkPtr reduce_scatter_single_coalesced(TensorList& outputs, TensorList& inputs,
                                          const c10d::ReduceScatterOptions&) override;

  WorkPtr broadcast(TensorList& tensors, const c10d::BroadcastOptions&) override;
  WorkPtr allgather(Nested& outputs, TensorList& inputs, const c10d::AllgatherOptions&) override;
  WorkPtr all_gather_single(at::Tensor& output, at::Tensor& input,
                            const c10d::AllgatherOptions&) override;
  WorkPtr allgather_coalesced(Nested& outputs, TensorList& inputs,
                              const c10d::AllgatherOptions&) override;
  WorkPtr all_gather_single_coalesced(TensorList& outputs, TensorList& inputs,
                                      const c10d::AllgatherOptions&) override;
  WorkPtr gather(Nested& outputs, TensorList& inputs, const c10d::GatherOptions&) override;
  WorkPtr gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions&) override;
  WorkPtr scatter(TensorList& outputs, Nested& inputs, const c10d::ScatterOptions&) override;
  WorkPtr alltoall(TensorList& outputs, TensorList& inputs, const c10d::AllToAllOptions&) override;
  WorkPtr all_to_all_single(at::Tensor& output, at::Tensor& input,
                            std::vector<std::int64_t>& output_splits,
                            std::vector<std::int64_t>& input_splits,
                            const c10d::AllToAllOptions&) override;

  /// For qccl.all_gather and qccl.broadcast. Float outputs take one input, dequantized.
  WorkPtr all_gather_codes(std::vector<Codes> outputs, std::vector<Codes> inputs, bool dequantize,
                           bool async);
  WorkPtr broadcast_codes(std::vector<Codes> tensors, int root, bool async);
  WorkPtr all_reduce_codes(Codes output, Codes input, c10d::ReduceOp op, bool async);
  WorkPtr broadcast_dequantized(at::Tensor output, Codes input, int root, bool async);
  /// Returns once this rank's earlier collectives have run. It involves no other rank.
  void await_earlier_calls();
  /// For the calls on rows. Those that `dequantize` have one input and one output.
  WorkPtr reduce_scatter_codes(at::Tensor output, Codes input, c10d::ReduceOp op, bool async);
  WorkPtr all_to_all_codes(std::vector<Codes> outputs, std::vector<Codes> inputs,
                           Splits output_splits, Splits input_splits, bool dequantize, bool async);
  Arrived dispatch(std::vector<Codes> inputs, Splits splits, std::optional<at::ScalarType> dtype);
  /// A lossy format leaves the root's tensor as it is.
  WorkPtr broadcast_keeping_source(at::Tensor tensor, int root, bool async);
  /// For dicts, lists and subclasses. With no peer, a receive is from any.
  WorkPtr all_gather_items(const std::vector<Items>& outputs, const Items& input, bool async);
  WorkPtr broadcast_items(const Items& items, int root, bool keeps_source, bool async);
  WorkPtr send_items(const Items& items, int peer, int tag);
  WorkPtr recv_items(const Items& items, std::optional<int> peer, int tag);
  /// Takes the place of a collective on `device`, and fails it on every rank.
  void refuse(const std::string& reason, c10::Device device);

  WorkPtr send(TensorList& tensors, int peer, int tag) override;
  WorkPtr recv(TensorList& tensors, int peer, int tag) override;
  WorkPtr recvAnysource(TensorList& tensors, int tag) override;

  WorkPtr barrier(const c10d::BarrierOptions&) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    host_barrier(options)->wait();
  }

  bool supportsCoalescing() const override;
  void startCoalescing() override { group_->start_batch(); }
  WorkPtr endCoalescing() override { return group_->end_batch(); }

  void eagerConnectSingleDevice(c10::Device device) override;
  bool supportsSplitting() const override { return static_cast<bool>(split_); }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;

  const std::string getBackendName() const override { return "qccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setTimeout(Milliseconds timeout) override { group_->communicators().set_timeout(timeout); }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return group_->sequence(); }
  void abort() override { group_->communicators().cancel("the application called abort"); }
#if TORCH_VERSION_MINOR >= 16
  bool supportsAbortHooks() const override { return true; }
  void registerAbortHook(std::int64_t id, c10d::AbortHook hook) override {
    group_->communicators().set_failure_hook(id, std::move(hook));
  }
  void unregisterAbortHook(std::int64_t id) override {
    group_->communicators().set_failure_hook(id, {});
  }
#endif
  void shutdown() override { group_->close(Milliseconds::max()); }

 private:
  template <class CallOptions>
  WorkPtr submit(Task task, const CallOptions& options, Collective opening, Group::Body body,
                 bool standard = true);

  Task transfer(c10d::OpType type, TensorList tensors,
                std::optional<std::vector<Label>> labels = {}) const;
  WorkPtr receive(Task task, std::optional<int> peer, int tag);
  WorkPtr host_barrier(const c10d::BarrierOptions& options);

  std::shared_ptr<Group> group_;
  Split split_;
  std::optional<c10::Device> eager_device_;
  std::string format_, broadcast_format_;
  /// PyTorch asks for a split once for each device type, and must get the same group.
  c10::weak_intrusive_ptr<c10d::Backend> last_split_{c10::intrusive_ptr<c10d::Backend>()};
  std::string last_split_name_;
};

template <class CallOptions>
WorkPtr Backend::submit(Task task, const CallOptions& options, Collective opening, Group::Body body,
                        bool standard) {
  Terms terms{.opening = opening, .standard = standard};
  if constexpr (requires { options.rootRank; }) terms.root = static_cast<int>(options.rootRank);
  if constexpr (requires { options.reduceOp; }) terms.op = options.reduceOp;
  task.async = options.asyncOp;
  task.timeout = options.timeout;
  const bool may_copy_weights =
      task.type == c10d::OpType::BROADCAST || task.type == c10d::OpType::SCATTER;
  const std::string& format = may_copy_weights ? broadcast_format_ : format_;
  return group_->submit(std::move(task), std::move(terms), format, std::move(body));
}

}  // namespace qccl::pytorch
