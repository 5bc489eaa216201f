#include "torch/gpu_transfers.hpp"

#include <c10/core/StreamGuard.h>

#include <limits>

#include "support/messages.hpp"
#include "torch/quantized.hpp"

namespace qccl::pytorch {
namespace {

using c10d::OpType;

/// Announcements all have this tag, so they pair in the order made, as NCCL's transfers do.
constexpr int announcement_tag = std::numeric_limits<int>::min();

/// What the two ends of a transfer on NCCL must have in common.
struct Announcement {
  std::int64_t tag, batched, dtype, count;

  static Announcement of(const at::Tensor& tensor, int tag, bool batched) {
    return {tag, batched, static_cast<std::int64_t>(tensor.scalar_type()), tensor.numel()};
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
  expect("dtype", [](const auto& a) { return name_of(static_cast<at::ScalarType>(a.dtype)); });
  expect("count", [](const auto& a) { return std::to_string(a.count); });
}

}  // namespace

GpuTransfers::GpuTransfers(std::shared_ptr<Communicators> group, TaggedTransfers& tagged)
    : group_(std::move(group)), tagged_(tagged) {}

bool GpuTransfers::on_nccl(const at::Tensor& tensor) const {
  return group_->on_nccl(tensor.device()) && !tensor.is_quantized();
}

/// A work for TaggedTransfers that goes the same way as `task`.
c10::intrusive_ptr<Work> GpuTransfers::beside(const Task& task, const at::Tensor& tensor) const {
  Task small{.title = task.title, .type = task.type, .announces = true};
  (task.type == OpType::SEND ? small.inputs : small.outputs) = {tensor};
  return c10::make_intrusive<Work>(std::move(small), group_, 0);
}

WorkPtr GpuTransfers::send(Task task, std::uint64_t sequence, int peer, int tag) {
  const at::Tensor tensor = task.inputs[0];
  check_readable(view_of(tensor), "send: the tensor");
  if (!on_nccl(tensor)) {
    if (const char* defect = tensor.is_quantized() ? quantizer_defect(tensor) : nullptr) {
      detail::reject("send: the tensor is refused: ", defect);
    }
    task.inputs = {tensor.tensor_data().cpu()};
    const auto work = c10::make_intrusive<Work>(std::move(task), group_, sequence);
    tagged_.send(work, peer, tag);
    return work;
  }

  group_->use_gpu(tensor.device());
  const auto transfer =
      c10::make_intrusive<GpuTransfer>(group_, OpType::SEND, tensor, peer, sequence);
  const at::Tensor room = Announcement::room();
  const std::lock_guard lock(mutex_);
  Announcement::in(room) = Announcement::of(tensor, tag, batch_.has_value());
  tagged_.send(beside(task, at::empty({0})), peer, tag);
  tagged_.send(beside(task, room), peer, announcement_tag);
  return submit(transfer);
}

WorkPtr GpuTransfers::receive(Task task, std::uint64_t sequence, int peer, int tag) {
  const at::Tensor tensor = task.outputs[0];
  check_writable(view_of(tensor), "recv: the tensor");
  if (!on_nccl(tensor)) return receive_through_host(std::move(task), sequence, peer, tag);

  group_->use_gpu(tensor.device());
  const auto placeholder = beside(task, at::empty({0}));
  tagged_.receive(placeholder, peer, tag);
  // NCCL must be told the sender.
  if (peer == Mesh::any_peer) {
    placeholder->wait();
    peer = placeholder->sourceRank();
  }

  const auto transfer =
      c10::make_intrusive<GpuTransfer>(group_, OpType::RECV, tensor, peer, sequence);
  const at::Tensor room = Announcement::room();
  const auto announced = beside(task, room);
  const std::lock_guard lock(mutex_);
  tagged_.receive(announced, peer, announcement_tag);
  const auto wanted = Announcement::of(tensor, tag, batch_.has_value());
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
  const at::Tensor tensor = task.outputs[0];
  const at::Tensor memory = tensor.is_quantized() ? tensor : tensor.tensor_data();
  const at::Tensor on_host = at::empty(tensor.sizes(), tensor.scalar_type());
  const auto earlier_work = std::make_shared<GpuCall>(GpuCall::Kind::transfer, tensor.device());
  earlier_work->ends_here();

  task.outputs = {on_host};
  const auto work = c10::make_intrusive<Work>(std::move(task), group_, sequence);
  work->set_result(tensor, [=] {
    const auto stream = pooled_stream(memory.device());
    const c10::OptionalStreamGuard guard(stream);
    earlier_work->block_current_stream();
    if (memory.is_quantized()) {
      assign_quantized(memory, on_host.to(memory.device()));
    } else {
      memory.copy_(on_host);
    }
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
