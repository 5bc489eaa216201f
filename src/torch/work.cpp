#include "torch/work.hpp"

#include <ATen/record_function.h>
#include <c10/core/StreamGuard.h>

#include "support/text.hpp"
#include "torch/call.hpp"
#include "torch/interpreter.hpp"
#include "torch/interruptible.hpp"
#include "torch/scoped_timeout.hpp"

namespace qccl::pytorch {
namespace {

class Batched final : public c10d::Work {
 public:
  explicit Batched(std::vector<WorkPtr> works)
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

  FuturePtr getFuture() override {
    c10::List<FuturePtr> futures(c10::FutureType::create(c10::ListType::ofTensors()));
    for (const auto& work : works_) futures.push_back(work->getFuture());
    return c10::collectAll(futures);
  }

 private:
  std::vector<WorkPtr> works_;
};

[[noreturn]] void give_up(const Task& task, std::chrono::milliseconds timeout) {
  throw TimeoutError(detail::concat(task.title, ": the wait timed out after ", timeout.count(),
                                    " ms; the call is still under way"));
}

/// Such as "qccl:all_reduce (int8, 4096 bytes)". Empty unless a profiler is listening.
std::string profiler_title(const Task& task, std::string_view format) {
  if (!at::hasCallbacks()) return {};
  const auto bytes_of = [](std::span<const at::Tensor> tensors) {
    std::size_t bytes = 0;
    for (const at::Tensor& tensor : tensors) bytes += view_of(tensor).bytes();
    return bytes;
  };
  return detail::concat(task.title, " (",
                        format.empty() ? to_string(task.format) : std::string(format), ", ",
                        std::max(bytes_of(task.operands()), bytes_of(task.outputs)), " bytes)");
}

}  // namespace

Work::Work(Task task, std::shared_ptr<Communicators> group, std::uint64_t sequence,
           std::string_view format)
    : c10d::Work(group->mesh().rank(), task.type, profiler_title(task, format).c_str(),
                 task.inputs),
      task_(std::move(task)),
      results_(task_.outputs),
      group_(std::move(group)),
      sequence_(sequence) {
  // A blocking host call has ended before anyone can ask for its future, and few do.
  if (!task_.async && !task_.device().is_cuda()) return;
  std::vector<c10::Device> gpus;
  if (task_.device().is_cuda()) gpus.push_back(task_.device());
  future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), std::move(gpus));
}

void Work::set_worker(const std::shared_ptr<Worker>& worker) {
  worker_ = worker;
  if (!task_.async) return;
  // The program may give its tensor objects other memory meanwhile, as `p.data = q` does. Sparse
  // and quantized results have to be written into those very objects.
  const auto pin = [](at::Tensor& tensor) {
    if (tensor.defined() && tensor.layout() == at::kStrided && !tensor.is_quantized()) {
      tensor = tensor.tensor_data();
    }
  };
  const bool in_place = std::ranges::equal(task_.inputs, task_.outputs, &at::Tensor::is_same);
  std::ranges::for_each(task_.inputs, pin);
  in_place ? void(task_.outputs = task_.inputs) : void(std::ranges::for_each(task_.outputs, pin));
}

void Work::set_on_gpu(std::optional<c10::Stream> side_stream) {
  stream_ = current_stream(task_.device());
  TensorList borrowed;
  if (task_.async && stream_) {
    ready_.emplace(stream_->device_type()).record(*stream_);
    stream_ = side_stream;
    borrowed = task_.inputs;
    borrowed.insert(borrowed.end(), task_.outputs.begin(), task_.outputs.end());
  }
  gpu_call_ = std::make_shared<GpuCall>(GpuCall::Kind::collective, task_.device(), borrowed);
}

void Work::set_result(TensorList results, std::function<void()> deliver) {
  results_ = std::move(results);
  deliver_ = std::move(deliver);
}

void Work::run(const std::function<void(Stream)>& body) noexcept {
  c10::OptionalStreamGuard guard;
  try {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    if (stream_) guard.reset_stream(*stream_);
    if (ready_) ready_->block(*stream_);
    body(stream_ ? stream_->native_handle() : nullptr);
    if (deliver_) deliver_();
    if (gpu_call_) gpu_call_->ends_here();
  } catch (const ArgumentError&) {
    return fail(std::current_exception());
  } catch (...) {
    if (gpu_call_) gpu_call_->abandon();
    group_->abort();  // The ranks are out of step.
    return fail(std::current_exception());
  }

  // A future orders only the streams of devices that it has storages on.
  std::optional<std::vector<c10::ivalue::Future::WeakStorage>> storages;
  if (stream_ && results_.empty()) {
    storages.emplace().push_back(task_.inputs[0].storage().getWeakStorageImpl());
  }
  result_.publish(c10d::WorkResult::SUCCESS);
  finish();
  if (future_) future_->markCompleted(results_, std::move(storages));
  end_callbacks();
}

void Work::fail(const std::exception_ptr& error) {
  if (gpu_call_) gpu_call_->abandon();
  result_.publish(c10d::WorkResult::COMM_ERROR);
  finish(error);
  if (future_) future_->setError(error);
  end_callbacks();
}

void Work::end_callbacks() {
  const std::lock_guard lock(mutex_);
  if (--callbacks_ == 0) cv_.notify_all();
}

FuturePtr Work::in_turn(const FuturePtr& future) {
  const auto worker = worker_.lock();
  // A callback that could run at once must still not overtake those attached before it.
  if (!worker || (future->completed() && worker->turns == 0)) return future;
  const FuturePtr turn = future->createInstance(future->elementType());
  ++callbacks_;
  ++worker->turns;
  const auto self = c10::intrusive_ptr<Work>::reclaim_copy(this);
  const auto take_turn = [self, future, turn] {
    const auto pass_on = [&] {
      future->addCallback([turn](c10::ivalue::Future& done) {
        done.hasError() ? turn->setError(done.exception_ptr())
                        : turn->markCompleted(done.value(), done.storages());
      });
    };
    if (const auto own = self->worker_.lock()) {
      own->hold_turn(pass_on);
      --own->turns;
    } else {
      pass_on();
    }
    self->end_callbacks();
  };
  without_gil([&] { worker->post(take_turn, false); });
  return turn;
}

/// A callback occupies the worker, so it has to run the calls that it waits for. Returns whether
/// this thread is in such a callback.
bool Work::catch_up() {
  const auto worker = worker_.lock();
  if (!worker || !worker->is_this_thread()) return false;
  without_gil([&] { worker->run_until([&] { return c10d::Work::isCompleted(); }); });
  return true;
}

FuturePtr Work::getFuture() {
  catch_up();
  if (!future_) {
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future_->markCompleted(results_);
  }
  return future_;
}

void Work::await_run(std::chrono::milliseconds timeout) {
  if (callbacks_ > 0 && !catch_up()) {
    Interruptible::finish_interrupted_call();
    const auto start = Clock::now();
    const auto finished = [&](Clock::time_point deadline) {
      if (progress_) {
        return progress_(deadline, timeout > kNoTimeout ? Clock::duration() : Clock::now() - start);
      }
      std::unique_lock lock(mutex_);
      return cv_.wait_until(lock, deadline, [&] { return callbacks_ == 0; });
    };
    // Waking a core that has gone idle takes longer than a small call does.
    const auto soon = start + std::chrono::microseconds(200);
    while (!progress_ && callbacks_ > 0 && Clock::now() < soon) std::this_thread::yield();

    ScopedTimeout limit(timeout > kNoTimeout ? timeout : ScopedTimeout::longest);
    if (!group_->cancel_if_interrupted(limit, [&] { return limit.wait(finished); })) {
      give_up(task_, timeout);
    }
  }
  if (exception_) std::rethrow_exception(exception_);
}

bool Work::wait(std::chrono::milliseconds timeout) {
  await_run(timeout);
  if (gpu_call_ && timeout > kNoTimeout) {
    if (!group_->await(*gpu_call_, timeout)) give_up(task_, timeout);
  } else if (on_nccl()) {
    group_->check(*gpu_call_);
  }
  synchronize();
  return true;
}

bool Work::isCompleted() {
  if (callbacks_ > 0 && !catch_up()) return false;
  return !gpu_call_ || gpu_call_->settled() || exception();
}

std::exception_ptr Work::exception() const {
  const std::exception_ptr own = c10d::Work::exception();
  return own || !on_nccl() ? own : group_->failure();
}

void Work::synchronize() {
  if (gpu_call_) {
    await_run();
    gpu_call_->block_current_stream();
    gpu_call_->return_tensors();
    TensorList inputs;  // Outlives the lock, as freeing a tensor may need Python's.
    const std::lock_guard lock(mutex_);
    inputs.swap(task_.inputs);
  }
  c10d::Work::synchronize();
}

/// PyTorch's own lets the stream go when the future completes, which is before the GPU is done.
void Work::blockCurrentStream() {
  if (!gpu_call_) return c10d::Work::blockCurrentStream();
  without_gil([this] { synchronize(); });
}

WorkPtr all_of(std::vector<WorkPtr> works) {
  if (works.size() == 1) return works[0];
  return c10::make_intrusive<Batched>(std::move(works));
}

}  // namespace qccl::pytorch
