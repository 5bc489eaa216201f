#include "torch/backend.hpp"

#include "torch/collectives.hpp"
#include "torch/interpreter.hpp"
#include "torch/parcel_calls.hpp"

namespace qccl::pytorch {
namespace {

using c10d::OpType;

TensorList flatten(const Backend::Nested& lists) {
  TensorList all;
  for (const TensorList& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

/// Equal counts are left implicit, which lets the core use its plainest route and errors.
std::vector<std::size_t> unless_equal(std::vector<std::size_t> counts) {
  if (std::ranges::min(counts) == std::ranges::max(counts)) counts.clear();
  return counts;
}

}  // namespace

Backend::Backend(std::shared_ptr<Group> group, Split split, std::string format)
    : TorchBackend(group->communicators().mesh().rank(), group->communicators().mesh().size()),
      group_(std::move(group)),
      split_(std::move(split)),
      format_(std::move(format)) {}

c10::intrusive_ptr<Backend> Backend::with_format(std::string format) const {
  auto twin = c10::make_intrusive<Backend>(group_, nullptr, format);
  twin->broadcast_format_ = std::move(format);
  return twin;
}

WorkPtr Backend::allreduce(TensorList& tensors, const c10d::AllreduceOptions& options) {
  return submit({"qccl:all_reduce", OpType::ALLREDUCE, tensors, tensors}, options,
                Collective::all_reduce, [](const Call& call, const Task& task) {
                  const at::Tensor& tensor = task.inputs[0];
                  tensor.is_quantized() ? all_reduce_quantized(call, tensor)
                                        : all_reduce(call, task.inputs);
                });
}

WorkPtr Backend::allreduce_sparse(TensorList& tensors, const c10d::AllreduceOptions& options) {
  return allreduce(tensors, options);
}

WorkPtr Backend::allreduce_coalesced(TensorList& tensors,
                                     const c10d::AllreduceCoalescedOptions& options) {
  return submit({"qccl:all_reduce", OpType::ALLREDUCE_COALESCED, tensors, tensors}, options,
                Collective::all_reduce,
                [](const Call& call, const Task& task) { all_reduce(call, task.inputs); });
}

WorkPtr Backend::reduce(TensorList& tensors, const c10d::ReduceOptions& options) {
  return submit({"qccl:reduce", OpType::REDUCE, tensors, tensors}, options, Collective::reduce,
                [](const Call& call, const Task& task) { pytorch::reduce(call, task.inputs[0]); });
}

WorkPtr Backend::reduce_scatter(TensorList& outputs, Nested& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return submit({"qccl:reduce_scatter", OpType::REDUCE_SCATTER, flatten(inputs), outputs}, options,
                Collective::reduce_scatter, [](const Call& call, const Task& task) {
                  pytorch::reduce_scatter(call, task.outputs[0], task.inputs,
                                          call.counts(task.inputs, "input"));
                });
}

WorkPtr Backend::reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                       const c10d::ReduceScatterOptions& options) {
  TensorList outputs{output}, inputs{input};
  return reduce_scatter_single_coalesced(outputs, inputs, options);
}

WorkPtr Backend::reduce_scatter_single_coalesced(TensorList& outputs, TensorList& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  return submit({"qccl:reduce_scatter", OpType::_REDUCE_SCATTER_BASE, inputs, outputs}, options,
                Collective::reduce_scatter, [](const Call& call, const Task& task) {
                  reduce_scatter_pairs(call, task.outputs, task.inputs);
                });
}

WorkPtr Backend::broadcast(TensorList& tensors, const c10d::BroadcastOptions& options) {
  return submit({"qccl:broadcast", OpType::BROADCAST, tensors, tensors}, options,
                Collective::broadcast, [](const Call& call, const Task& task) {
                  const at::Tensor& tensor = task.inputs[0];
                  tensor.is_quantized() ? pytorch::broadcast(call, Parcel{{tensor}})
                                        : broadcast_dense(call, tensor);
                });
}

WorkPtr Backend::allgather(Nested& outputs, TensorList& inputs,
                           const c10d::AllgatherOptions& options) {
  return submit(
      {"qccl:all_gather", OpType::ALLGATHER, inputs, flatten(outputs)}, options,
      Collective::all_gather, [](const Call& call, const Task& task) {
        const at::Tensor& input = task.inputs[0];
        if (input.is_quantized() || std::ranges::any_of(task.outputs, &at::Tensor::is_quantized)) {
          std::vector<Parcel> parcels;
          for (const at::Tensor& output : task.outputs) parcels.push_back({{output}});
          return all_gather(call, parcels, Parcel{{input}});
        }
        all_gather(call, task.outputs, task.inputs,
                   unless_equal(call.counts(task.outputs, "output")));
      });
}

WorkPtr Backend::all_gather_single(at::Tensor& output, at::Tensor& input,
                                   const c10d::AllgatherOptions& options) {
  TensorList outputs{output}, inputs{input};
  return all_gather_single_coalesced(outputs, inputs, options);
}

WorkPtr Backend::all_gather_single_coalesced(TensorList& outputs, TensorList& inputs,
                                             const c10d::AllgatherOptions& options) {
  return submit({"qccl:all_gather", OpType::_ALLGATHER_BASE, inputs, outputs}, options,
                Collective::all_gather, [](const Call& call, const Task& task) {
                  all_gather_pairs(call, task.outputs, task.inputs);
                });
}

WorkPtr Backend::allgather_coalesced(Nested& outputs, TensorList& inputs,
                                     const c10d::AllgatherOptions& options) {
  return submit({"qccl:all_gather", OpType::ALLGATHER_COALESCED, inputs, flatten(outputs)}, options,
                Collective::all_gather, [](const Call& call, const Task& task) {
                  all_gather(call, task.outputs, task.inputs);
                });
}

WorkPtr Backend::gather(Nested& outputs, TensorList& inputs, const c10d::GatherOptions& options) {
  return submit({"qccl:gather", OpType::GATHER, inputs, flatten(outputs)}, options,
                Collective::broadcast, [](const Call& call, const Task& task) {
                  pytorch::gather(call, task.outputs, call.only(task.inputs));
                });
}

WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& options) {
  TensorList outputs;
  if (getRank() == options.rootRank) outputs = {output};
  return submit({"qccl:gather", OpType::GATHER, {input}, outputs}, options, Collective::broadcast,
                [](const Call& call, const Task& task) {
                  const at::Tensor& part = task.inputs[0];
                  if (!call.is_root()) return pytorch::gather(call, {}, part);
                  const at::Tensor& whole = task.outputs[0];
                  call.require(whole.is_contiguous() && whole.numel() == call.size() * part.numel(),
                               "the output must be contiguous, with the count of ", call.size(),
                               " inputs");
                  pytorch::gather(call, whole.view({call.size(), part.numel()}).unbind(), part);
                });
}

WorkPtr Backend::scatter(TensorList& outputs, Nested& inputs, const c10d::ScatterOptions& options) {
  return submit({"qccl:scatter", OpType::SCATTER, flatten(inputs), outputs}, options,
                Collective::broadcast, [](const Call& call, const Task& task) {
                  pytorch::scatter(call, call.only(task.outputs), task.inputs);
                });
}

WorkPtr Backend::alltoall(TensorList& outputs, TensorList& inputs,
                          const c10d::AllToAllOptions& options) {
  return submit({"qccl:all_to_all", OpType::ALLTOALL, inputs, outputs}, options,
                Collective::all_to_all, [](const Call& call, const Task& task) {
                  const auto received = call.counts(task.outputs, "output");
                  all_to_all(call, task.outputs, task.inputs, received,
                             call.counts(task.inputs, "input"));
                });
}

WorkPtr Backend::all_to_all_single(at::Tensor& output, at::Tensor& input,
                                   std::vector<std::int64_t>& output_splits,
                                   std::vector<std::int64_t>& input_splits,
                                   const c10d::AllToAllOptions& options) {
  return submit({"qccl:all_to_all", OpType::ALLTOALL_BASE, {input}, {output}}, options,
                Collective::all_to_all, [=](const Call& call, const Task& task) {
                  const auto received = split_counts(call, task.outputs[0], output_splits);
                  all_to_all(call, task.outputs, task.inputs, received,
                             split_counts(call, task.inputs[0], input_splits));
                });
}

Task Backend::transfer(OpType type, TensorList tensors,
                       std::optional<std::vector<Label>> labels) const {
  const bool sends = type == OpType::SEND;
  Task task{.title = sends ? "qccl:send" : "qccl:recv",
            .type = type,
            .format = format_.empty() ? exact : parse_format(format_),
            .labels = std::move(labels)};
  (sends ? task.inputs : task.outputs) = std::move(tensors);
  return task;
}

WorkPtr Backend::send(TensorList& tensors, int peer, int tag) {
  return group_->send(transfer(OpType::SEND, tensors), peer, tag);
}

WorkPtr Backend::send_items(const Items& items, int peer, int tag) {
  auto [tensors, labels] = Parcel::of(items);
  return group_->send(transfer(OpType::SEND, std::move(tensors), std::move(labels)), peer, tag);
}

WorkPtr Backend::receive(Task task, std::optional<int> peer, int tag) {
  if (peer && *peer < 0) detail::reject("recv: the peer is ", *peer, ", which is not a rank");
  return group_->receive(std::move(task), peer.value_or(Mesh::any_peer), tag);
}

WorkPtr Backend::recv(TensorList& tensors, int peer, int tag) {
  return receive(transfer(OpType::RECV, tensors), peer, tag);
}

WorkPtr Backend::recvAnysource(TensorList& tensors, int tag) {
  return receive(transfer(OpType::RECV, tensors), std::nullopt, tag);
}

WorkPtr Backend::recv_items(const Items& items, std::optional<int> peer, int tag) {
  auto [tensors, labels] = Parcel::of(items);
  return receive(transfer(OpType::RECV, std::move(tensors), std::move(labels)), peer, tag);
}

/// Until the stock backend is connected, a batch of transfers needs every rank. Programs that start
/// with one among some ranks count on `device_id`, or a barrier with `device_ids`, to connect it.
void Backend::eagerConnectSingleDevice(c10::Device device) {
  if (!group_->communicators().on_nccl(device)) return;
  without_gil([&] { group_->communicators().connect_stock(device); });
  eager_device_ = device;
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  if (!options.device_ids.empty()) {
    eagerConnectSingleDevice({c10::kCUDA, static_cast<c10::DeviceIndex>(options.device_ids[0])});
  }
  return host_barrier(options);
}

WorkPtr Backend::host_barrier(const c10d::BarrierOptions& options) {
  return submit({"qccl:barrier", OpType::BARRIER}, options, Collective::barrier,
                [](const Call& call, const Task&) { call.comm.barrier(); });
}

/// PyTorch does not say for which device it asks. Host transfers gain nothing from a batch, and
/// Gloo returns a work for each.
bool Backend::supportsCoalescing() const {
  const Communicators& communicators = group_->communicators();
  return communicators.on_nccl(at::kCPU) || (communicators.on_nccl(at::kCUDA) && cuda_is_in_use());
}

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() {
  return c10::make_intrusive<Options>("qccl", group_->communicators().timeout());
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  if (!split_) detail::reject("this qccl group cannot be split; use new_group");
  if (std::ranges::find(ranks, getRank()) == ranks.end()) return nullptr;
  auto backend = last_split_name_ == options->group_name ? last_split_.lock() : nullptr;
  if (!backend) backend = split_(store, ranks, options);
  if (eager_device_) backend->eagerConnectSingleDevice(*eager_device_);
  last_split_ = c10::weak_intrusive_ptr(backend);
  last_split_name_ = options->group_name;
  return backend;
}

}  // namespace qccl::pytorch
