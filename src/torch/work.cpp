#include "torch/work.hpp"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "support/text.hpp"
#include "torch/interpreter.hpp"
#include "torch/patience.hpp"

namespace qccl::pytorch {
namespace {

class Batched final : public c10d::Work {
 public:
  explicit Batched(std::vector<c10::intrusive_ptr<c10d::Work>> works)
      : c10d::Work(-1, c10d::OpType::COALESCED), works_(std::move(works)) {}

  bool isCompleted() override {
    return std::ranges::all_of(works_, [](const auto& work) { return work->isCompleted(); });
  }

  bool isSuccess() const override { return !exception(); }

  std::exception_ptr exception() const override {
    for (const auto& work : works_) {
      if (auto error = work->exception()) return error;
    }
    return nullptr;
  }

  void synchronize() override {
    for (const auto& work : works_) work->synchronize();
  }

  void blockCurrentStream() override {
    for (const auto& work : works_) work->blockCurrentStream();
  }

  bool wait(std::chrono::milliseconds timeout) override {
    for (const auto& work : works_) work->wait(timeout);
    return true;
  }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    c10::List<c10::intrusive_ptr<c10::ivalue::Future>> futures(
        c10::FutureType::create(c10::ListType::ofTensors()));
    for (const auto& work : works_) futures.push_back(work->getFuture());
    return c10::collectAll(futures);
  }

 private:
  std::vector<c10::intrusive_ptr<c10d::Work>> works_;
};

}  // namespace

c10::Device Task::device() const {
  const TensorList& tensors = inputs.empty() ? outputs : inputs;
  return !tensors.empty() && tensors[0].is_cuda() ? tensors[0].device() : at::kCPU;
}

Work::Work(Task task, std::shared_ptr<Communicators> group, std::uint64_t sequence)
    : c10d::Work(group->link().rank(), task.type, task.title, task.inputs),
      task_(std::move(task)),
      group_(std::move(group)),
      sequence_(sequence) {
  std::vector<c10::Device> gpus;
  if (const c10::Device device = task_.device(); device.is_cuda()) {
    gpus.push_back(device);
    stream_ = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    if (task_.async) ready_.emplace(device.type()).record(*stream_);
  }
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(gpus));
}

void Work::enter_stream(Worker& worker, c10::OptionalStreamGuard& guard) {
  if (!task_.async) return guard.reset_stream(*stream_);
  const c10::Stream side = worker.side_stream(stream_->device());
  guard.reset_stream(side);
  ready_->block(side);
  // The caching allocator must not hand their memory on until this stream is done with it.
  const c10::impl::VirtualGuardImpl gpu(side.device_type());
  for (const TensorList* list : {&task_.inputs, &task_.outputs}) {
    for (const at::Tensor& tensor : *list) {
      for (const at::Tensor& part : tensor.is_sparse()
                                        ? TensorList{tensor._indices(), tensor._values()}
                                        : TensorList{tensor}) {
        if (part.is_cuda() && part.has_storage()) {
          gpu.recordDataPtrOnStream(part.storage().data_ptr(), side);
        }
      }
    }
  }
}

void Work::run(Worker& worker, const std::function<void(Stream)>& body) noexcept {
  c10::OptionalStreamGuard guard;
  try {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    if (stream_) enter_stream(worker, guard);
    body(stream_ ? guard.current_stream()->native_handle() : nullptr);
  } catch (const ArgumentError&) {
    return fail(std::current_exception());
  } catch (...) {
    group_->abort();  // The ranks are out of step.
    return fail(std::current_exception());
  }
  future_->markCompleted(task_.outputs);
  finish();
}

void Work::fail(const std::exception_ptr& error) {
  future_->setError(error);
  finish(error);
}

bool Work::wait(std::chrono::milliseconds timeout) {
  const auto start = Clock::now();
  const auto finished = [&](Clock::time_point deadline) {
    if (progress_) {
      return progress_(deadline, timeout > kNoTimeout ? Clock::duration() : Clock::now() - start);
    }
    std::unique_lock lock(mutex_);
    return cv_.wait_until(lock, deadline, [&] { return completed_; });
  };
  // Waking a core that has gone idle takes longer than a small call does.
  const auto soon = start + std::chrono::microseconds(200);
  while (!progress_ && !future_->completed() && Clock::now() < soon) std::this_thread::yield();

  Patience patience(timeout > kNoTimeout ? timeout : std::chrono::milliseconds::max());
  try {
    if (!patience.wait(finished)) {
      throw TimeoutError(detail::concat(task_.title, ": the wait timed out after ", timeout.count(),
                                        " ms; the call is still under way"));
    }
  } catch (const TransportError&) {
    group_->abort();
    if (patience.interruption()) std::rethrow_exception(patience.interruption());
    throw;
  }
  if (exception_) std::rethrow_exception(exception_);
  synchronize();
  return true;
}

void Work::synchronize() {
  if (stream_) future_->wait();
  c10d::Work::synchronize();
}

/// PyTorch's own lets the stream go when the future completes, which is before the GPU is done.
void Work::blockCurrentStream() {
  if (!stream_) return c10d::Work::blockCurrentStream();
  without_gil([this] { synchronize(); });
}

c10::intrusive_ptr<c10d::Work> all_of(std::vector<c10::intrusive_ptr<c10d::Work>> works) {
  return c10::make_intrusive<Batched>(std::move(works));
}

}  // namespace qccl::pytorch
