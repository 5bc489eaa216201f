#include "torch/group.hpp"

#include "torch/interpreter.hpp"
#include "torch/patience.hpp"

namespace qccl::pytorch {

Group::Group(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route,
             std::chrono::milliseconds timeout)
    : communicators_(std::make_shared<Communicators>(std::move(inner), route, timeout)),
      mail_(std::make_shared<Mail>(*communicators_)) {}

c10::intrusive_ptr<Work> Group::make_work(Task task) {
  if (closed_) throw TransportError(detail::concat(task.title, ": the group has been destroyed"));
  auto work = c10::make_intrusive<Work>(std::move(task), communicators_, ++sequence_);
  if (batch_) batch_->push_back(work);
  return work;
}

c10::intrusive_ptr<Work> Group::submit(Task task, Terms terms, std::string format, Body body) {
  if (task.timeout.count() <= 0) task.timeout = communicators_->timeout();
  // NCCL calls only enqueue, and must reach the GPU in the order in which the program made them.
  const bool waits =
      !task.async || (task.device().is_cuda() && communicators_->route() == GpuRoute::nccl);
  const c10::intrusive_ptr<Work> work = make_work(std::move(task));

  const auto perform = [=, this, format = std::move(format),
                        body = std::move(body)](Stream stream) {
    const Task& task = work->task();
    const Patience patience(task.timeout);
    try {
      Call call(communicators_->for_collectives(task.device()), terms, format, stream);
      body(call, task);
    } catch (const TransportError&) {
      if (patience.interruption()) std::rethrow_exception(patience.interruption());
      throw;
    }
  };
  collectives_.post([=, this] { work->run(collectives_, perform); }, waits);
  if (!work->task().async) work->wait();
  return work;
}

c10::intrusive_ptr<Work> Group::send(TensorList tensors, int peer, int tag) {
  auto work = make_work({"qccl:send", c10d::OpType::SEND, std::move(tensors)});
  mail_->send(work, peer, tag);
  return work;
}

c10::intrusive_ptr<Work> Group::receive(TensorList tensors, int peer, int tag) {
  auto work = make_work({"qccl:recv", c10d::OpType::RECV, {}, std::move(tensors)});
  mail_->receive(work, peer, tag);
  return work;
}

void Group::start_batch() { batch_.emplace(); }

c10::intrusive_ptr<c10d::Work> Group::end_batch() {
  if (!batch_) detail::reject("coalescing has not been started");
  return all_of(*std::exchange(batch_, {}));
}

void Group::close(std::chrono::milliseconds grace) {
  if (closed_.exchange(true)) return;
  const auto drained = [&](Clock::time_point deadline) {
    return collectives_.drain(deadline) && mail_->drain(deadline);
  };
  // A signal handler that has interrupted a call cannot wait for it. That leaves the rest to the
  // members' destructors.
  if (collectives_.interrupted()) return communicators_->abort("the group was destroyed");
  Patience patience(Patience::interrupted() ? brief : grace);
  without_gil([&] {
    mail_->stop_listening();
    try {
      if (!patience.wait(drained)) communicators_->abort("the group was destroyed");
    } catch (const TransportError&) {
      communicators_->abort();
    }
    drained(Clock::time_point::max());
    communicators_->close();
  });
  if (patience.interruption() && grace > brief) std::rethrow_exception(patience.interruption());
}

}  // namespace qccl::pytorch
