#include "torch/backend.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "torch/collectives.hpp"

namespace qccl::pytorch {
namespace {

using c10d::OpType;
using WorkPtr = Backend::WorkPtr;

TensorList flatten(const Backend::Nested& lists) {
  TensorList all;
  for (const TensorList& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

TensorList tensors_in(const std::vector<Codes>& list) {
  TensorList all;
  for (const Codes& codes : list) {
    all.push_back(codes.data);
    if (codes.scale) all.push_back(*codes.scale);
    if (codes.zero_point) all.push_back(*codes.zero_point);
  }
  return all;
}

/// Equal counts are left implicit, which lets the core use its plainest route and errors.
std::vector<std::size_t> unless_equal(std::vector<std::size_t> counts) {
  if (std::ranges::min(counts) == std::ranges::max(counts)) counts.clear();
  return counts;
}

/// A body that calls `each` with every output and its input.
template <class Each>
Group::Body pairwise(Each each) {
  return [each](const Call& call, const Task& task) {
    call.require(task.inputs.size() == task.outputs.size(), "there are ", task.inputs.size(),
                 " inputs and ", task.outputs.size(), " outputs");
    for (std::size_t i = 0; i < task.inputs.size(); ++i)
      each(call, task.outputs[i], task.inputs[i]);
  };
}

}  // namespace

Backend::Backend(std::shared_ptr<Group> group, Connect connect, std::string format)
    : c10d::Backend(group->communicators().link().rank(), group->communicators().link().size()),
      group_(std::move(group)),
      connect_(std::move(connect)),
      format_(std::move(format)) {}

c10::intrusive_ptr<Backend> Backend::with_format(std::string format) const {
  return c10::make_intrusive<Backend>(group_, nullptr, std::move(format));
}

template <class CallOptions>
WorkPtr Backend::submit(Task task, const CallOptions& options, Collective opening,
                        Group::Body body) {
  Terms terms{opening};
  if constexpr (requires { options.rootRank; }) terms.root = static_cast<int>(options.rootRank);
  if constexpr (requires { options.reduceOp; }) terms.op = options.reduceOp;
  task.async = options.asyncOp;
  task.timeout = options.timeout;
  return group_->submit(std::move(task), std::move(terms), format_, std::move(body));
}

WorkPtr Backend::allreduce(TensorList& tensors, const c10d::AllreduceOptions& options) {
  return submit({"qccl:all_reduce", OpType::ALLREDUCE, tensors, tensors}, options,
                Collective::all_reduce, [](const Call& call, const Task& task) {
                  const at::Tensor& tensor = call.only(task.inputs);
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
  return submit(
      {"qccl:reduce", OpType::REDUCE, tensors, tensors}, options, Collective::reduce,
      [](const Call& call, const Task& task) { pytorch::reduce(call, call.only(task.inputs)); });
}

WorkPtr Backend::reduce_scatter(TensorList& outputs, Nested& inputs,
                                const c10d::ReduceScatterOptions& options) {
  return submit({"qccl:reduce_scatter", OpType::REDUCE_SCATTER, flatten(inputs), outputs}, options,
                Collective::reduce_scatter, [](const Call& call, const Task& task) {
                  pytorch::reduce_scatter(call, call.only(task.outputs), task.inputs,
                                          call.counts(task.inputs, "input"));
                });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& options) {
  TensorList outputs{output}, inputs{input};
  return reduce_scatter_tensor_coalesced(outputs, inputs, options);
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  return submit({"qccl:reduce_scatter", OpType::_REDUCE_SCATTER_BASE, inputs, outputs}, options,
                Collective::reduce_scatter,
                pairwise([](const Call& call, const at::Tensor& output, const at::Tensor& input) {
                  pytorch::reduce_scatter(call, output, {input});
                }));
}

WorkPtr Backend::broadcast(TensorList& tensors, const c10d::BroadcastOptions& options) {
  return submit({"qccl:broadcast", OpType::BROADCAST, tensors, tensors}, options,
                Collective::broadcast, [](const Call& call, const Task& task) {
                  const at::Tensor& tensor = call.only(task.inputs);
                  if (tensor.is_quantized()) return broadcast_quantized(call, tensor);
                  call.comm.broadcast(Tensors(view_of(tensor)), call.terms.root, call.options);
                });
}

WorkPtr Backend::allgather(Nested& outputs, TensorList& inputs,
                           const c10d::AllgatherOptions& options) {
  return submit(
      {"qccl:all_gather", OpType::ALLGATHER, inputs, flatten(outputs)}, options,
      Collective::all_gather, [](const Call& call, const Task& task) {
        const at::Tensor& input = call.only(task.inputs);
        if (input.is_quantized() || std::ranges::any_of(task.outputs, &at::Tensor::is_quantized)) {
          return all_gather_quantized(call, task.outputs, input);
        }
        all_gather(call, task.outputs, task.inputs,
                   unless_equal(call.counts(task.outputs, "output")));
      });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                 const c10d::AllgatherOptions& options) {
  TensorList outputs{output}, inputs{input};
  return allgather_into_tensor_coalesced(outputs, inputs, options);
}

WorkPtr Backend::allgather_into_tensor_coalesced(TensorList& outputs, TensorList& inputs,
                                                 const c10d::AllgatherOptions& options) {
  return submit({"qccl:all_gather", OpType::_ALLGATHER_BASE, inputs, outputs}, options,
                Collective::all_gather,
                pairwise([](const Call& call, const at::Tensor& output, const at::Tensor& input) {
                  all_gather(call, TensorList{output}, TensorList{input});
                }));
}

WorkPtr Backend::allgather_coalesced(Nested& outputs, TensorList& inputs,
                                     const c10d::AllgatherOptions& options) {
  return submit({"qccl:all_gather", OpType::ALLGATHER_COALESCED, inputs, flatten(outputs)}, options,
                Collective::all_gather, [](const Call& call, const Task& task) {
                  call.require(task.outputs.size() == task.inputs.size() * call.size(),
                               "each rank's list of outputs must be as long as the inputs");
                  for (std::size_t i = 0; i < task.outputs.size(); ++i) {
                    call.require(
                        task.outputs[i].numel() == task.inputs[i % task.inputs.size()].numel(),
                        "each output must have the count of its input");
                  }
                  all_gather(call, task.outputs, task.inputs);
                });
}

WorkPtr Backend::gather(Nested& outputs, TensorList& inputs, const c10d::GatherOptions& options) {
  return submit({"qccl:gather", OpType::GATHER, inputs, flatten(outputs)}, options,
                Collective::broadcast, [](const Call& call, const Task& task) {
                  pytorch::gather(call, task.outputs, call.only(task.inputs));
                });
}

#if TORCH_VERSION_MINOR >= 14
WorkPtr Backend::gather_single(at::Tensor& output, at::Tensor& input,
                               const c10d::GatherOptions& options) {
  return submit({"qccl:gather", OpType::GATHER, {input}, {output}}, options, Collective::broadcast,
                [=](const Call& call, const Task&) {
                  if (!call.is_root()) return pytorch::gather(call, {}, input);
                  call.require(
                      output.is_contiguous() && output.numel() == call.size() * input.numel(),
                      "the output must be contiguous, with the count of ", call.size(), " inputs");
                  pytorch::gather(call, output.view({call.size(), input.numel()}).unbind(), input);
                });
}
#endif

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

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                               std::vector<std::int64_t>& output_splits,
                               std::vector<std::int64_t>& input_splits,
                               const c10d::AllToAllOptions& options) {
  return submit({"qccl:all_to_all", OpType::ALLTOALL_BASE, {input}, {output}}, options,
                Collective::all_to_all, [=](const Call& call, const Task& task) {
                  const auto received = split_counts(call, output, output_splits);
                  all_to_all(call, task.outputs, task.inputs, received,
                             split_counts(call, input, input_splits));
                });
}

WorkPtr Backend::all_gather_codes(std::vector<Codes> outputs, std::vector<Codes> inputs,
                                  bool dequantize, bool async) {
  return submit({"qccl:all_gather", OpType::ALLGATHER, tensors_in(inputs), tensors_in(outputs)},
                c10d::AllgatherOptions{.asyncOp = async}, Collective::all_gather,
                [=](const Call& call, const Task& task) {
                  dequantize ? all_gather_dequantized(call, task.outputs, inputs.at(0))
                             : all_gather(call, outputs, inputs);
                });
}

WorkPtr Backend::broadcast_codes(std::vector<Codes> tensors, int root, bool async) {
  return submit({"qccl:broadcast", OpType::BROADCAST, {}, tensors_in(tensors)},
                c10d::BroadcastOptions{.rootRank = root, .asyncOp = async}, Collective::broadcast,
                [=](const Call& call, const Task&) { pytorch::broadcast(call, tensors); });
}

void Backend::refuse(const std::string& reason, c10::Device device) {
  submit({"qccl:broadcast", OpType::BROADCAST, {at::empty({0}, device)}},
         c10d::BroadcastOptions{.asyncOp = false}, Collective::broadcast,
         [=](const Call& call, const Task&) { call.refuse(reason); });
}

WorkPtr Backend::recv(TensorList& tensors, int peer, int tag) {
  if (peer < 0) detail::reject("recv: the peer is ", peer, ", which is not a rank");
  return group_->receive(tensors, peer, tag);
}

WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  // As on NCCL, ranks that have passed a barrier have finished the GPU work before it.
  if (const auto gpu = group_->communicators().gpu()) {
    c10::impl::VirtualGuardImpl(gpu->type()).getStream(*gpu).synchronize();
  }
  return submit({"qccl:barrier", OpType::BARRIER}, options, Collective::barrier,
                [](const Call& call, const Task&) { call.comm.barrier(); });
}

c10::intrusive_ptr<Backend::Options> Backend::getBackendOptions() {
  return c10::make_intrusive<Options>("qccl", group_->communicators().timeout());
}

c10::intrusive_ptr<c10d::Backend> Backend::split(const c10::intrusive_ptr<c10d::Store>& store,
                                                 const std::vector<int>& ranks,
                                                 const c10::intrusive_ptr<Options>& options) {
  if (!connect_) detail::reject("this qccl group cannot be split; use new_group");
  const auto mine = std::ranges::find(ranks, getRank());
  if (mine == ranks.end()) return nullptr;
  auto group = last_split_name_ == options->group_name ? last_split_.lock() : nullptr;
  if (!group) {
    auto inner = connect_(store, static_cast<int>(mine - ranks.begin()),
                          static_cast<int>(ranks.size()), options->timeout);
    group = std::make_shared<Group>(std::move(inner), group_->communicators().route(),
                                    options->timeout);
  }
  last_split_ = group;
  last_split_name_ = options->group_name;
  return c10::make_intrusive<Backend>(std::move(group), connect_, format_);
}

}  // namespace qccl::pytorch
