// The collectives of Backend that python/qccl calls, since PyTorch has no arguments for them.

#include "torch/backend.hpp"
#include "torch/collectives.hpp"
#include "torch/parcel_calls.hpp"

namespace qccl::pytorch {
namespace {

using c10d::OpType;

TensorList tensors_in(const std::vector<Codes>& list) {
  TensorList all;
  for (const Codes& codes : list) {
    const TensorList own = codes.tensors();
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

}  // namespace

WorkPtr Backend::all_gather_codes(std::vector<Codes> outputs, std::vector<Codes> inputs,
                                  bool dequantize, bool async) {
  return submit(
      {"qccl:all_gather", OpType::ALLGATHER, tensors_in(inputs), tensors_in(outputs)},
      c10d::AllgatherOptions{.asyncOp = async}, Collective::all_gather,
      [=](const Call& call, const Task& task) {
        dequantize ? all_gather_dequantized(call, task.outputs, inputs.at(0))
                   : all_gather(call, outputs, inputs);
      },
      false);
}

WorkPtr Backend::broadcast_codes(std::vector<Codes> tensors, int root, bool async) {
  return submit(
      {"qccl:broadcast", OpType::BROADCAST, {}, tensors_in(tensors)},
      c10d::BroadcastOptions{.rootRank = root, .asyncOp = async}, Collective::broadcast,
      [=](const Call& call, const Task&) { pytorch::broadcast(call, tensors); }, false);
}

WorkPtr Backend::all_reduce_codes(Codes output, Codes input, c10d::ReduceOp op, bool async) {
  c10d::AllreduceOptions options;
  options.reduceOp = std::move(op);
  options.asyncOp = async;
  return submit(
      {"qccl:all_reduce", OpType::ALLREDUCE, input.tensors(), output.tensors()}, options,
      Collective::all_reduce,
      [=](const Call& call, const Task&) { pytorch::all_reduce_codes(call, output, input); },
      false);
}

WorkPtr Backend::broadcast_dequantized(at::Tensor output, Codes input, int root, bool async) {
  return submit(
      {"qccl:broadcast", OpType::BROADCAST, input.tensors(), {output}},
      c10d::BroadcastOptions{.rootRank = root, .asyncOp = async}, Collective::broadcast,
      [=](const Call& call, const Task& task) {
        pytorch::broadcast_dequantized(call, task.outputs[0], input);
      },
      false);
}

void Backend::await_earlier_calls() {
  group_->submit({"qccl:wait", OpType::UNKNOWN, {}, {}, false}, {.opening = Collective::broadcast},
                 {}, [](const Call&, const Task&) {});
}

WorkPtr Backend::reduce_scatter_codes(at::Tensor output, Codes input, c10d::ReduceOp op,
                                      bool async) {
  return submit(
      {"qccl:reduce_scatter", OpType::_REDUCE_SCATTER_BASE, input.tensors(), {output}},
      c10d::ReduceScatterOptions{.reduceOp = op, .asyncOp = async}, Collective::reduce_scatter,
      [=](const Call& call, const Task& task) {
        reduce_scatter_rows(call, task.outputs[0], input);
      },
      false);
}

WorkPtr Backend::all_to_all_codes(std::vector<Codes> outputs, std::vector<Codes> inputs,
                                  Splits output_splits, Splits input_splits, bool dequantize,
                                  bool async) {
  return submit(
      {"qccl:all_to_all", OpType::ALLTOALL_BASE, tensors_in(inputs), tensors_in(outputs)},
      c10d::AllToAllOptions{.asyncOp = async}, Collective::all_to_all,
      [=](const Call& call, const Task& task) {
        dequantize
            ? all_to_all_rows(call, task.outputs.at(0), inputs.at(0), output_splits, input_splits)
            : all_to_all_rows(call, outputs, inputs, output_splits, input_splits);
      },
      false);
}

Arrived Backend::dispatch(std::vector<Codes> inputs, Splits splits,
                          std::optional<at::ScalarType> dtype) {
  // After an interrupt, a worker may still be using it when the caller has left.
  const auto arrived = std::make_shared<Arrived>();
  submit(
      {"qccl:all_to_all", OpType::ALLTOALL_BASE, tensors_in(inputs)},
      c10d::AllToAllOptions{.asyncOp = false}, Collective::all_to_all,
      [=](const Call& call, const Task&) {
        *arrived = pytorch::dispatch(call, inputs, splits, dtype);
      },
      false);
  return std::move(*arrived);
}

WorkPtr Backend::broadcast_keeping_source(at::Tensor tensor, int root, bool async) {
  return submit({"qccl:broadcast", OpType::BROADCAST, {tensor}, {tensor}},
                c10d::BroadcastOptions{.rootRank = root, .asyncOp = async}, Collective::broadcast,
                [](const Call& call, const Task& task) {
                  if (call.stock || !call.is_root()) return broadcast_dense(call, task.inputs[0]);
                  call.conclude(Collective::broadcast, view_of(task.inputs[0]), {}, call.options);
                });
}

WorkPtr Backend::all_gather_items(const std::vector<Items>& outputs, const Items& input,
                                  bool async) {
  const Parcel mine = Parcel::of(input).pinned();
  std::vector<Parcel> all;
  TensorList tensors;
  for (const Items& items : outputs) {
    std::ranges::copy(all.emplace_back(Parcel::of(items).pinned()).tensors,
                      std::back_inserter(tensors));
  }
  return submit(
      {"qccl:all_gather", OpType::ALLGATHER, mine.tensors, std::move(tensors)},
      c10d::AllgatherOptions{.asyncOp = async}, Collective::all_gather,
      [=](const Call& call, const Task&) { all_gather(call, all, mine); }, false);
}

WorkPtr Backend::broadcast_items(const Items& items, int root, bool keeps_source, bool async) {
  Parcel parcel = Parcel::of(items);
  return submit(
      {"qccl:broadcast", OpType::BROADCAST, {}, std::move(parcel.tensors)},
      c10d::BroadcastOptions{.rootRank = root, .asyncOp = async}, Collective::broadcast,
      [labels = std::move(parcel.labels), keeps_source](const Call& call, const Task& task) {
        pytorch::broadcast(call, Parcel{task.outputs, labels}, keeps_source);
      },
      false);
}

void Backend::refuse(const std::string& reason, c10::Device device) {
  const Task task{"qccl:collective", OpType::UNKNOWN, {at::empty({0}, device)}, {}, false};
  group_->submit(task,
                 {.opening = Collective::broadcast, .refusal = "the input is refused: " + reason},
                 {}, {});
}

}  // namespace qccl::pytorch
