#include "torch/gpu_transfers.hpp"

#include <c10/core/StreamGuard.h>

#include <limits>

#include "support/messages.hpp"
#include "torch/parcel.hpp"

namespace qccl::pytorch {
namespace {

using c10d::OpType;

/// Announcements all have this tag, so they pair in the order made, as NCCL's transfers do.
constexpr int announcement_tag = std::numeric_limits<int>::min();

/// What the two ends of a transfer on NCCL must have in common.
struct Announcement {
  std::int64_t tag, batched, dtype, count;
  Format format;

  static Announcement of(const at::Tensor& tensor, Format format, int tag, bool batched) {
    return {tag, batched, static_cast<std::int64_t>(tensor.scalar_type()), tensor.numel(), format};
  }
  static at::Tensor room() { return at::empty({sizeof(Announcement)}, at::kByte); }
  static Announcement& in(const at::Tensor& room) {
    return *static_cast<Announcement*>(room.data_ptr());
  }
};

void compare(int sender, const Announcement& sent, int receiver, const Announcement& wanted) {
  const auto expect = [&](const char* field, auto value_of) {
    if (value_of(sent) == value_of(wanted)) return;
    detail::reject("recv: ",
                   detail::disagreement(field, sender, value_of(sent), receiver, value_of(wanted)));
  };
  expect("tag", [](const auto& a) { return std::to_string(a.tag); });
  expect("batching", [](const auto& a) { return std::string(a.batched ? "a batch" : "none"); });
  expect("format", [](const auto& a) { return to_string(a.format); });
  expect("dtype", [](const auto& a) { return name_of(static_cast<at::ScalarType>(a.dtype)); });
  expect("count", [](const auto& a) { return std::to_string(a.count); });
}

/// The results of `twin` for the tensors, tied as those are.
TensorList twins_of(const TensorList& tensors, auto twin) {
  TensorList twins;
  for (const std::size_t first : ties_of(tensors))
    twins.push_back(first < twins.size() ? twins[first] : twin(tensors[first]));
  return twins;
}

at::Tensor copy_on_host(const at::Tensor& tensor) {
  if (tensor.is_quantized()) detail::in_call("send", [&] { return Parameters::of(tensor); });
  return tensor.tensor_data().cpu();
}

}  // namespace

GpuTransfers::GpuTransfers(std::shared_ptr<Communicators> group, TaggedTransfers& tagged)
    : group_(std::move(group)), tagged_(tagged) {}

bool GpuTransfers::on_nccl(const Task& task, const TensorList& tensors) const {
  return !task.labels && tensors.size() == 1 && group_->on_nccl(tensors[0].device()) &&
         !tensors[0].is_quantized();
}

/// A work for TaggedTransfers that goes the same way as `task`.
c10::intrusive_ptr<Work> GpuTransfers::beside(const Task& task, const at::Tensor& tensor) const {
  Task small{.title = task.title, .type = task.type, .announces = true};
  (task.type == OpType::SEND ? small.inputs : small.outputs) = {tensor};
  return c10::make_intrusive<Work>(std::move(small), group_, 0);
}

WorkPtr GpuTransfers::send(Task task, std::uint64_t sequence, int peer, int tag) {
  for (const at::Tensor& each : task.inputs) check_readable(view_of(each), "send: the tensor");
  if (!on_nccl(task, task.inputs)) {
    task.inputs = twins_of(task.inputs, copy_on_host);
    const auto work = c10::make_intrusive<Work>(std::move(task), group_, sequence);
    tagged_.send(work, peer, tag);
    return work;
  }

  const at::Tensor tensor = task.inputs[0];
  group_->use_gpu(tensor.device());
  const auto transfer =
      c10::make_intrusive<GpuTransfer>(group_, OpType::SEND, tensor, task.format, peer, sequence);
  const at::Tensor room = Announcement::room();
  const std::lock_guard lock(mutex_);
  Announcement::in(room) = Announcement::of(tensor, task.format, tag, batch_.has_value());
  tagged_.send(beside(task, at::empty({0})), peer, tag);
  tagged_.send(beside(task, room), peer, announcement_tag);
  return submit(transfer);
}

WorkPtr GpuTransfers::receive(Task task, std::uint64_t sequence, int peer, int tag) {
  for (const at::Tensor& each : task.outputs) check_writable(view_of(each), "recv: the tensor");
  if (!on_nccl(task, task.outputs))
    return receive_through_host(std::move(task), sequence, peer, tag);

  const at::Tensor tensor = task.outputs[0];
  group_->use_gpu(tensor.device());
  const auto placeholder = beside(task, at::empty({0}));
  tagged_.receive(placeholder, peer, tag);
  // NCCL must be told the sender.
  if (peer == Mesh::any_peer) {
    placeholder->wait();
    peer = placeholder->sourceRank();
  }

  const auto transfer =
      c10::make_intrusive<GpuTransfer>(group_, OpType::RECV, tensor, task.format, peer, sequence);
  const at::Tensor room = Announcement::room();
  const auto announced = beside(task, room);
  const std::lock_guard lock(mutex_);
  tagged_.receive(announced, peer, announcement_tag);
  const auto wanted = Announcement::of(tensor, task.format, tag, batch_.has_value());
  transfer->gpu_call()->set_checked(false);
  announced->getFuture()->addCallback(
      [=, group = group_, call = transfer->gpu_call()](c10::ivalue::Future& arrival) {
        if (arrival.hasError()) return;  // TaggedTransfers has aborted the group, or it is closing.
        try {
          compare(peer, Announcement::in(room), group->mesh().rank(), wanted);
          call->set_checked(true);
        } catch (const ArgumentError&) {
          group->abort();
        }
      });
  return submit(transfer);
}

WorkPtr GpuTransfers::receive_through_host(Task task, std::uint64_t sequence, int peer, int tag) {
  const TensorList results = task.outputs;
  const Parcel outputs = Parcel{results, task.labels.value_or(std::vector<Label>())}.pinned();
  const TensorList on_host = twins_of(results, [](const at::Tensor& tensor) {
    return at::empty(tensor.sizes(), tensor.scalar_type());
  });
  const auto on_gpu = std::ranges::find_if(results, &at::Tensor::is_cuda);
  const c10::Device device = on_gpu != results.end() ? on_gpu->device() : at::kCPU;
  const auto earlier_work = std::make_shared<GpuCall>(GpuCall::Kind::transfer, device);
  earlier_work->ends_here();

  task.outputs = on_host;
  const auto work = c10::make_intrusive<Work>(std::move(task), group_, sequence);
  work->set_result(results, [=] {
    const auto stream = pooled_stream(device);
    const c10::OptionalStreamGuard guard(stream);
    earlier_work->block_current_stream();
    detail::in_call("recv", [&] { assign(outputs, on_host); });
    if (stream) stream->synchronize();
  });
  tagged_.receive(work, peer, tag);
  return work;
}

WorkPtr GpuTransfers::submit(const TransferPtr& transfer) {
  batch_ ? batch_->push_back(transfer) : start({transfer}, false);
  return transfer;
}

void GpuTransfers::start(const std::vector<TransferPtr>& transfers, bool as_batch) {
  group_->check();
  try {
    // The first call between two ranks blocks until both have made it.
    for (const TransferPtr& transfer : transfers) group_->watchdog().watch(transfer->gpu_call());
    const auto stock = as_batch ? group_->stock() : nullptr;
    const bool coalesces = stock && stock->supportsCoalescing();
    if (coalesces) stock->startCoalescing();
    std::vector<WorkPtr> works;
    for (const TransferPtr& transfer : transfers) works.push_back(transfer->post(as_batch));
    if (coalesces) works.assign(works.size(), stock->endCoalescing());
    for (std::size_t i = 0; i < works.size(); ++i) transfers[i]->follow(std::move(works[i]));
  } catch (...) {
    for (const TransferPtr& transfer : transfers) transfer->gpu_call()->abandon();
    group_->abort();
    std::rethrow_exception(group_->failure());
  }
}

void GpuTransfers::start_batch() {
  const std::lock_guard lock(mutex_);
  batch_.emplace();
}

void GpuTransfers::end_batch() {
  const std::lock_guard lock(mutex_);
  const std::vector transfers = std::exchange(batch_, {}).value();
  if (!transfers.empty()) start(transfers, true);
}

}  // namespace qccl::pytorch
