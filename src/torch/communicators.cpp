#include "torch/communicators.hpp"

#include <cstdio>
#include <cstdlib>
#include <future>
#include <numeric>
#include <thread>

#include "support/text.hpp"
#include "torch/gpu.hpp"

namespace qccl::pytorch {
namespace {

/// The bands of the mesh.
constexpr int host_band = 0, gpu_band = 1;

std::vector<int> all_ranks(const Mesh& mesh) {
  std::vector<int> ranks(static_cast<std::size_t>(mesh.size()));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

bool wants_blocking_wait() {
  return c10d::getCvarBool({"TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"}, false);
}

bool wants_process_ended() {
  enum Handling : std::uint8_t { none, tear_down, clean_up_only, skip_clean_up };
  const int handling = c10d::getCvarInt(
      {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "NCCL_ASYNC_ERROR_HANDLING"}, skip_clean_up);
  return handling != none && handling != clean_up_only;
}

/// Aborting NCCL frees its streams at once, but returns only when the program has destroyed its
/// CUDA graphs and the peers on this host have let go. So each gets a thread, which may be left
/// behind.
template <class Backends>
void abort_all(const Backends& backends) {
  std::vector<std::future<void>> aborts;
  for (const auto& [peer, backend] : backends) {
    std::packaged_task<void()> task([borrowed = backend.get()] { borrowed->abort(); });
    aborts.push_back(task.get_future());
    std::thread(std::move(task)).detach();
  }
  const auto deadline = Clock::now() + std::chrono::seconds(2);
  auto abort = aborts.begin();
  for (const auto& [peer, backend] : backends) {
    const bool finished = abort++->wait_until(deadline) == std::future_status::ready;
    if (!finished) c10::raw::intrusive_ptr::incref(backend.get());
  }
}

std::mutex groups_mutex;
std::vector<std::weak_ptr<Communicators>> groups_on_gpus;

std::exception_ptr aborted_by(std::string_view cause) {
  return std::make_exception_ptr(TransportError(detail::concat("the group has failed: ", cause)));
}

[[noreturn]] void end_process(const char* /*printed_cause*/) {
  std::fputs(
      "qccl: ending the process, as later GPU work would use the results of a failed call. "
      "TORCH_NCCL_ASYNC_ERROR_HANDLING=2 raises the error from later calls instead.\n",
      stderr);
  std::abort();
}

}  // namespace

Communicators::Communicators(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route,
                             Settings settings, std::chrono::milliseconds timeout)
    : mesh_(std::move(inner)),
      settings_(std::move(settings)),
      nccl_device_(route.make_stock ? std::optional(route.device) : std::nullopt),
      blocking_wait_(nccl_device_ && wants_blocking_wait()),
      ends_process_(nccl_device_ && !blocking_wait_ && wants_process_ended()),
      make_stock_(std::move(route.make_stock)) {
  set_timeout(timeout);
  const ScopedTimeout limit(timeout);
  Config of_host = config();
  of_host.deferred = true;  // A ScopedTimeout reaches only the waits of its own thread.
  host_.emplace(mesh_transport(mesh_, all_ranks(mesh_), host_band), of_host);
  overlaps_ = host_->round_trip().count() > 0;
  if (!overlaps_) return;
  aside_ = host_->split(0);
  host_->reset_stats();
}

Config Communicators::config() const {
  const Config& given = settings_;
  Config config = ScopedTimeout::applied_to(given);
  config.host = settings_.host_name;
  return config;
}

void Communicators::set_timeout(std::chrono::milliseconds timeout) {
  if (timeout.count() <= 0) {
    detail::reject("the timeout must be positive, not ", timeout.count(), " ms");
  }
  const std::lock_guard lock(mutex_);
  timeout_ = timeout;
  for (const auto& [peer, stock] : stock_) stock->setTimeout(timeout);
}

void Communicators::use_gpu(c10::Device device) {
  const std::lock_guard lock(mutex_);
  TORCH_CHECK(gpu_.value_or(device) == device, "a qccl group serves one GPU a rank; this one has ",
              *gpu_, ", but a tensor is on ", device);
  if (std::exchange(gpu_, device)) return;
  const std::lock_guard all(groups_mutex);
  std::erase_if(groups_on_gpus, [](const auto& group) { return group.expired(); });
  groups_on_gpus.push_back(weak_from_this());
}

std::vector<std::shared_ptr<Communicators>> Communicators::all_on_gpus() {
  std::vector<std::shared_ptr<Communicators>> alive;
  const std::lock_guard lock(groups_mutex);
  for (const auto& weak : groups_on_gpus) {
    if (auto group = weak.lock()) alive.push_back(std::move(group));
  }
  return alive;
}

/// The stock backend's watchdog is to time out first, and have its minute to write the traces of
/// the flight recorder before it ends the process.
std::chrono::milliseconds Communicators::check_timeout() const {
  return std::min(timeout(), ScopedTimeout::longest) + std::chrono::minutes(ends_process_ ? 2 : 0);
}

std::optional<c10::Device> Communicators::gpu() const {
  const std::lock_guard lock(mutex_);
  return gpu_;
}

Communicator& Communicators::for_gpu() {
  if (on_gpu_) return *on_gpu_;
  auto transport = mesh_transport(mesh_, all_ranks(mesh_), gpu_band);
  Config config = this->config();
  config.shared_memory = false;  // It carries only host tensors.
  if (nccl_device_ != c10::kCPU) {
    transport = gpu_transport(std::move(transport), nccl_device_.has_value());
  }
  // NCCL's calls are not waited for, so its watchdog needs a timeout of its own.
  if (nccl_device_) config.timeout = timeout();
  if (ends_process_) config.on_gpu_failure = end_process;
  Communicator comm(std::move(transport), config);

  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return on_gpu_.emplace(std::move(comm));
}

c10::intrusive_ptr<c10d::Backend> Communicators::stock(std::optional<int> peer) {
  const std::lock_guard making(making_stock_);
  if (const auto found = stock_.find(peer); found != stock_.end()) return found->second;
  if (!make_stock_) throw TransportError("the group has been destroyed");
  const auto made = make_stock_(gpu().value(), peer);
  made->setTimeout(timeout());
#if TORCH_VERSION_MINOR >= 16
  if (made->supportsAbortHooks()) made->registerAbortHook(0, [this] { run_failure_hooks(); });
#endif

  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  return stock_[peer] = made;
}

void Communicators::connect_stock(c10::Device device) {
  use_gpu(device);
  std::unique_lock lock(mutex_);
  if (stock_.contains(std::nullopt)) return;
  lock.unlock();
  stock()->eagerConnectSingleDevice(device);
}

void Communicators::count(Collective collective, std::size_t logical_bytes, std::size_t wire_bytes,
                          Format format, ExactReason why_exact, std::int64_t saved_bytes,
                          Clock::duration time) {
  counters_.record(collective, format, logical_bytes, wire_bytes, why_exact, saved_bytes, time);
}

std::vector<Counter> Communicators::stats() const {
  std::vector<Counter> all = counters_.read();
  const std::lock_guard lock(mutex_);
  for (const auto* comm : {&host_, &on_gpu_}) {
    if (*comm) std::ranges::copy((*comm)->stats(), std::back_inserter(all));
  }
  return all;
}

void Communicators::reset_stats() {
  counters_.reset();
  const std::lock_guard lock(mutex_);
  for (auto* comm : {&host_, &on_gpu_}) {
    if (*comm) (*comm)->reset_stats();
  }
}

void Communicators::abort(std::string_view cause) { fail(aborted_by(cause), cause, true); }

void Communicators::cancel(std::string_view cause) { fail(aborted_by(cause), cause, false); }

void Communicators::abort() {
  try {
    throw;
  } catch (const std::exception& error) {
    fail(std::current_exception(), error.what(), true);
  } catch (...) {
    abort("an exception of an unknown type");
  }
}

void Communicators::fail(const std::exception_ptr& error, std::string_view cause, bool unwanted) {
  const bool unseen = unwanted && nccl_device_ && !watchdog_.idle();
  std::unique_lock lock(mutex_);
  if (failure_) return;
  if (unseen) {
    const std::string text(cause);
    std::fprintf(stderr, "qccl rank %d: %s\n", mesh_.rank(), text.c_str());
    run_failure_hooks();
    if (ends_process_) end_process(text.c_str());
  }
  failure_ = error;
  lock.unlock();
  watchdog_.publish_failure();
  lock.lock();
  for (auto* comm : {&host_, &on_gpu_}) {
    if (*comm) (*comm)->abort(cause);
  }
  const auto stock = stock_;
  lock.unlock();
  abort_all(stock);
}

std::exception_ptr Communicators::failure() {
  std::unique_lock lock(mutex_);
  if (failure_ || nccl_device_ != c10::kCUDA) return failure_;
  try {
    if (on_gpu_) on_gpu_->check();
    for (const auto& [peer, stock] : stock_) {
      if (stock->getError() == c10d::ErrorType::SUCCESS) continue;
      const TransportError error(
          "a call failed or timed out in PyTorch's NCCL backend: see its log");
      // Its watchdog ends the process, once all ranks have written their traces.
      if (ends_process_) return std::make_exception_ptr(error);
      throw TransportError(error);
    }
  } catch (...) {
    lock.unlock();
    abort();
    lock.lock();
  }
  return failure_;
}

void Communicators::check() {
  if (const std::exception_ptr error = failure()) std::rethrow_exception(error);
}

void Communicators::check(GpuCall& call) {
  if (blocking_wait_ && !await(call, timeout())) {
    const std::string cause =
        detail::concat("timed out after ", timeout().count(), " ms waiting for a call on the GPU");
    fail(std::make_exception_ptr(TimeoutError(cause)), cause, true);
  }
  check();
}

bool Communicators::await(GpuCall& call, std::chrono::milliseconds timeout) {
  ScopedTimeout limit(timeout);
  const bool settled = cancel_if_interrupted(
      limit, [&] { return limit.poll([&] { return call.settled() || failure(); }); });
  check();
  return settled;
}

void Communicators::patrol() {
  try {
    if (!failure()) host().check();
  } catch (...) {
    abort();
  }
}

void Communicators::set_failure_hook(std::int64_t id, std::function<void()> hook) {
  const std::lock_guard lock(hooks_mutex_);
  failure_hooks_[id].swap(hook);
}

void Communicators::run_failure_hooks() {
  const std::lock_guard lock(hooks_mutex_);
  for (const auto& [id, hook] : failure_hooks_) {
    try {
      if (hook) hook();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "qccl: an abort hook failed: %s\n", error.what());
    }
  }
}

void Communicators::close(bool together) {
  watchdog_.stop();
  const std::lock_guard making(making_stock_);
  std::unique_lock lock(mutex_);
  const auto stock = std::exchange(stock_, {});
  const bool failed = failure_ != nullptr;
  on_gpu_.reset();
  aside_.reset();
  host_.reset();
  mesh_.disconnect();
  lock.unlock();
  if (!failed && !together) abort_all(stock);
  // In the order of the peers, which all pairs of ranks share.
  for (const auto& [peer, backend] : stock) {
    if (!failed && together) backend->shutdown();
  }
  make_stock_ = {};
}

}  // namespace qccl::pytorch
