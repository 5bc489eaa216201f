#include "torch/group.hpp"

#include "torch/interpreter.hpp"
#include "torch/interruptible.hpp"
#include "torch/scoped_timeout.hpp"
#include "torch/stock.hpp"

namespace qccl::pytorch {

using c10d::OpType;

Group::Group(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route, const Settings& settings,
             std::chrono::milliseconds timeout, GroupLabel label)
    : communicators_(
          std::make_shared<Communicators>(std::move(inner), std::move(route), settings, timeout)),
      tagged_(std::make_shared<TaggedTransfers>(*communicators_)),
      gpu_transfers_(communicators_, *tagged_),
      checker_(*communicators_),
      flight_log_(*communicators_, std::move(label)) {}

/// Returns the task's number.
std::uint64_t Group::admit(const Task& task) {
  if (closed_) throw TransportError(detail::concat(task.title, ": the group has been destroyed"));
  return ++sequence_;
}

template <class Handle>
Handle Group::batched(Handle work) {
  if (batch_) batch_->push_back(work);
  return work;
}

c10::intrusive_ptr<Work> Group::submit(Task task, Terms terms, std::string format, Body body) {
  Interruptible::finish_interrupted_call();
  if (task.timeout.count() <= 0) task.timeout = communicators_->timeout();
  const c10::Device device = task.device();
  const bool async = task.async, is_barrier = task.type == OpType::BARRIER;
  const bool on_nccl = !is_barrier && communicators_->on_nccl(device);
  const std::uint64_t sequence = admit(task);
  const auto work = c10::make_intrusive<Work>(std::move(task), communicators_, sequence, format);
  work->set_worker(collectives_);

  if (on_nccl || device.is_cuda()) {
    communicators_->use_gpu(device);
    std::call_once(side_stream_made_, [&] { side_stream_ = pooled_stream(device, true); });
    work->set_on_gpu(side_stream_);
  }
  flight_log_.record(work->task(), format, terms.root, work);
  const std::shared_ptr<GpuCall> earlier_work = is_barrier ? mark_current_stream() : nullptr;

  const auto pending = std::make_shared<Pending>(
      Pending{work, std::move(terms), std::move(format), std::move(body)});
  Worker::Job job = [=, this] {
    const auto perform = [&](Stream stream) {
      const Arguments arguments = arguments_of(*pending);
      if (earlier_work) await_gpu(*earlier_work);
      ScopedTimeout limit(work->task().timeout);
      communicators_->cancel_if_interrupted(limit, [&] {
        on_nccl ? enqueue_on_nccl(*work, arguments, pending->body, stream, limit)
                : run_to_the_end(*pending, arguments, stream, limit);
      });
    };
    work->run(std::ref(perform));
  };
  // Calls on NCCL must reach the GPU in the order in which the program made them.
  if (async && !on_nccl) {
    Worker::Start start;
    if (communicators_->overlaps() && !work->gpu_call())
      start = [=, this] { return start_early(*pending); };
    collectives_->post(std::move(job), std::move(start));
  } else {
    Interruptible::run([&] { collectives_->post(std::move(job), true); });
    async ? work->await_run() : void(work->wait());
  }
  return batched(work);
}

Arguments Group::arguments_of(const Pending& pending) const {
  const Mesh& mesh = communicators_->mesh();
  return {pending.work->task(), pending.terms, pending.format, mesh.rank(), mesh.size()};
}

/// Queues the collective in the core, which overlaps the calls that all ranks have queued.
bool Group::start_early(Pending& pending) noexcept {
  try {
    const Arguments arguments = arguments_of(pending);
    // The checks of calls on NCCL use the same communicator.
    if (!arguments.is_one_call() || !checker_.drain({})) return false;
    Call call(communicators_->host(), pending.terms, arguments.format(), nullptr);
    call.early = &pending.early.emplace();
    pending.body(call, pending.work->task());
    return true;
  } catch (...) {
    pending.early.reset();  // Whatever has stopped it is dealt with in its turn.
    return false;
  }
}

/// For a call whose bytes pass through the host, so that the core throws its errors.
void Group::run_to_the_end(Pending& pending, const Arguments& arguments, Stream stream,
                           ScopedTimeout& limit) {
  const Work& work = *pending.work;
  await_checks(limit);
  Communicator& comm = work.gpu_call() ? communicators_->for_gpu() : communicators_->host();
  if (!arguments.refusal().empty() || !arguments.core_sees_all()) {
    compare(comm, arguments.signature("the host"), Timing::before_the_call);
  }
  if (work.gpu_call()) communicators_->watchdog().watch(work.gpu_call());
  try {
    if (pending.early) {
      pending.early->request.wait();
      if (pending.early->then) pending.early->then();
    } else {
      Call call(comm, arguments.terms(), arguments.format(), stream);
      pending.body(call, work.task());
    }
  } catch (const ArgumentError& error) {
    compare(comm, arguments.signature("the host"), Timing::after_a_refusal);
    if (pending.terms.hint != nullptr) detail::reject(error.what(), "; ", pending.terms.hint);
    throw;
  }
}

void Group::enqueue_on_nccl(const Work& work, const Arguments& arguments, const Body& body,
                            Stream stream, ScopedTimeout& limit) {
  communicators_->check();
  const bool to_stock = stock::takes(arguments, *communicators_);
  Signature signature = arguments.signature(to_stock ? "PyTorch's NCCL backend" : "qccl's kernels");

  // Connecting blocks until every rank does it, so the ranks first make sure that they all will.
  std::atomic<bool>& connected = to_stock ? stock_connected_ : core_connected_;
  const bool checks_first = !connected || signature.refuses();
  if (checks_first) {
    await_checks(limit);
    compare(communicators_->host(), signature, Timing::before_the_call);
    connected = true;
  }
  communicators_->watchdog().watch(work.gpu_call());
  if (!checks_first) checker_.check(std::move(signature), work.gpu_call());

  const Clock::time_point start = Clock::now();
  try {
    Call call(to_stock ? communicators_->host() : communicators_->for_gpu(), arguments.terms(),
              arguments.format(), stream);
    if (to_stock) call.stock = communicators_->stock();
    body(call, work.task());
  } catch (...) {
    if (limit.interruption()) throw;
    // Peers have enqueued their parts, so even a bad argument leaves the ranks out of step.
    work.gpu_call()->abandon();
    communicators_->abort();
    std::rethrow_exception(communicators_->failure());
  }
  if (to_stock) stock::count(arguments, *communicators_, Clock::now() - start);
}

void Group::await_checks(ScopedTimeout& limit) {
  if (!stock_connected_ && !core_connected_) return;
  if (!limit.wait([&](Clock::time_point deadline) { return checker_.drain(deadline); })) {
    limit.time_out({});
  }
}

void Group::compare(Communicator& comm, const Signature& signature, Timing timing) {
  try {
    agree(comm, communicators_->aside(comm), {&signature, 1}, timing);
  } catch (const Disagreement& disagreement) {
    if (!disagreement.harmless) communicators_->abort();
    throw;
  }
}

/// As on NCCL, ranks that have passed a barrier have finished the GPU work before it, whichever
/// group's that was. Null if no group has used a GPU.
std::shared_ptr<GpuCall> Group::mark_current_stream() const {
  std::optional<c10::Device> gpu = communicators_->gpu();
  for (const auto& group : Communicators::all_on_gpus()) {
    if (!gpu) gpu = group->gpu();
  }
  if (!gpu) return nullptr;
  const auto mark = std::make_shared<GpuCall>(GpuCall::Kind::collective, *gpu);
  mark->ends_here();
  return mark;
}

/// Waits for `earlier_work`, for this group's collectives, and for the checks of whatever has
/// ended.
void Group::await_gpu(GpuCall& earlier_work) {
  const auto groups = Communicators::all_on_gpus();
  const auto checked = [](const auto& group) {
    return group->watchdog().ended_calls_checked() || group->failure();
  };
  const auto over = [&] {
    return communicators_->failure() ||
           (earlier_work.ended() && communicators_->watchdog().caught_up() &&
            std::ranges::all_of(groups, checked));
  };
  ScopedTimeout limit(communicators_->timeout());
  communicators_->cancel_if_interrupted(limit, [&] {
    if (!limit.poll(over)) limit.time_out({});
  });
  communicators_->check();
}

bool Group::is_on_gpu(const TensorList& tensors) const {
  return std::ranges::any_of(tensors, [&](const at::Tensor& tensor) {
    return tensor.defined() && (tensor.is_cuda() || communicators_->on_nccl(tensor.device()));
  });
}

WorkPtr Group::send(Task task, int peer, int tag) {
  const std::uint64_t sequence = admit(task);
  if (is_on_gpu(task.inputs)) {
    const WorkPtr work = gpu_transfers_.send(task, sequence, peer, tag);
    flight_log_.record(task, to_string(task.format), peer, work);
    return batched(work);
  }
  const auto work = c10::make_intrusive<Work>(std::move(task), communicators_, sequence);
  tagged_->send(work, peer, tag);
  flight_log_.record(work->task(), to_string(work->task().format), peer, work);
  return batched(work);
}

WorkPtr Group::receive(Task task, int peer, int tag) {
  const std::uint64_t sequence = admit(task);
  if (is_on_gpu(task.outputs)) {
    const WorkPtr work = gpu_transfers_.receive(task, sequence, peer, tag);
    flight_log_.record(task, to_string(task.format), peer, work);
    return batched(work);
  }
  const auto work = c10::make_intrusive<Work>(std::move(task), communicators_, sequence);
  tagged_->receive(work, peer, tag);
  flight_log_.record(work->task(), to_string(work->task().format), peer, work);
  return batched(work);
}

void Group::start_batch() {
  batch_.emplace();
  gpu_transfers_.start_batch();
}

WorkPtr Group::end_batch() {
  if (!batch_) detail::reject("coalescing has not been started");
  std::vector<WorkPtr> works = *std::exchange(batch_, {});
  gpu_transfers_.end_batch();
  return all_of(std::move(works));
}

void Group::close(std::chrono::milliseconds grace, bool awaits_checks) {
  if (closed_.exchange(true)) return;
  Communicators& group = *communicators_;
  // A signal handler that has interrupted a call cannot wait for it. That leaves the rest to the
  // members' destructors.
  if (collectives_->interrupted()) return group.cancel("the group was destroyed");

  const auto made = [&](Clock::time_point deadline) { return collectives_->drain(deadline); };
  const auto checked = [&](Clock::time_point deadline) { return checker_.drain(deadline); };
  const auto delivered = [&](Clock::time_point deadline) { return tagged_->drain(deadline); };
  std::exception_ptr interruption;
  const auto within = [&](std::chrono::milliseconds time, auto waits) {
    ScopedTimeout limit(ScopedTimeout::interrupted() || interruption ? brief : time);
    try {
      if (waits(limit)) return;
    } catch (const TransportError&) {
      interruption = limit.interruption();
    }
    group.cancel("the group was destroyed");
  };
  const auto gpu = [&](bool (GpuWatchdog::*done)()) {
    return [&, done](ScopedTimeout& limit) {
      return limit.poll([&] { return (group.watchdog().*done)() || group.failure(); });
    };
  };

  without_gil([&] {
    // The announcements of GPU transfers are still needed.
    if (!group.gpu()) tagged_->stop_listening();
    within(grace, [&](ScopedTimeout& limit) { return limit.wait(made); });
    within(awaits_checks ? ScopedTimeout::longest : grace,
           [&](ScopedTimeout& limit) { return limit.wait(checked); });
    // Every rank has made the collectives that are on the GPU, so those will end.
    within(group.timeout(), gpu(&GpuWatchdog::caught_up));
    within(std::min(grace, group.timeout()), gpu(&GpuWatchdog::idle));
    tagged_->stop_listening();
    within(grace, [&](ScopedTimeout& limit) { return limit.wait(delivered); });
    made(Clock::time_point::max());
    checked(Clock::time_point::max());
    delivered(Clock::time_point::max());
    group.close(grace > brief);
  });
  if (interruption && grace > brief) std::rethrow_exception(interruption);
}

}  // namespace qccl::pytorch
