#include "torch/communicators.hpp"

#include <numeric>

#include "support/text.hpp"
#include "torch/patience.hpp"

namespace qccl::pytorch {
namespace {

/// The bands of the link. Sends have two, for those to higher and to lower ranks.
constexpr int host_band = 0, gpu_band = 1, gpu_sends_band = 2;

std::vector<int> all_ranks(const Link& link) {
  std::vector<int> ranks(static_cast<std::size_t>(link.size()));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

}  // namespace

Communicators::Communicators(c10::intrusive_ptr<c10d::Backend> inner, GpuRoute route,
                             std::chrono::milliseconds timeout)
    : link_(std::move(inner)), route_(route) {
  set_timeout(timeout);
  const Patience patience(timeout);
  host_.emplace(link_transport(link_, all_ranks(link_), host_band), Patience::config());
}

void Communicators::set_timeout(std::chrono::milliseconds timeout) {
  if (timeout.count() <= 0) {
    detail::reject("the timeout must be positive, not ", timeout.count(), " ms");
  }
  timeout_ = timeout;
}

std::optional<c10::Device> Communicators::gpu() const {
  const std::lock_guard lock(mutex_);
  return gpu_;
}

Communicator& Communicators::for_collectives(c10::Device device) {
  return device.is_cuda() ? on_gpu(device, everyone) : host_.value();
}

Communicators::Channel Communicators::for_sends(c10::Device device, int from, int to) {
  const bool sends = from == link_.rank();
  if (!device.is_cuda()) return {host_.value(), sends ? to : from};
  return {on_gpu(device, {from, to}), sends ? 1 : 0};
}

/// Each `ends` has a worker of its own, so only one thread can be making its communicator.
Communicator& Communicators::on_gpu(c10::Device device, Ends ends) {
  std::unique_lock lock(mutex_);
  TORCH_CHECK(gpu_.value_or(device) == device, "a qccl group serves one GPU a rank; this one has ",
              *gpu_, ", but a tensor is on ", device);
  gpu_ = device;
  if (const auto found = on_gpu_.find(ends); found != on_gpu_.end()) return found->second;
  lock.unlock();

  const auto [from, to] = ends;
  auto host = ends == everyone
                  ? link_transport(link_, all_ranks(link_), gpu_band)
                  : link_transport(link_, {from, to}, gpu_sends_band + (from < to ? 0 : 1));
  Config config = Patience::config();
  config.shared_memory = false;  // It carries only host tensors.
  // NCCL's calls are not waited for, so its watchdog needs a timeout of its own.
  if (route_ == GpuRoute::nccl) config.timeout = timeout();
  Communicator comm(gpu_transport(std::move(host), route_), config);
  lock.lock();
  return on_gpu_.emplace(ends, std::move(comm)).first->second;
}

template <class Self, class Visit>
void Communicators::visit(Self& self, Visit each) {
  const std::lock_guard lock(self.mutex_);
  if (self.host_) each(*self.host_);
  for (auto& [ends, comm] : self.on_gpu_) each(comm);
}

void Communicators::count(Collective collective, std::size_t logical_bytes,
                          std::size_t wire_bytes) {
  on_link_.record({.collective = collective}, {logical_bytes}, wire_bytes);
}

std::vector<Counter> Communicators::stats() const {
  std::vector<Counter> all = on_link_.read();
  visit(*this, [&](const Communicator& comm) {
    std::ranges::copy(comm.stats(), std::back_inserter(all));
  });
  return all;
}

void Communicators::reset_stats() {
  on_link_.reset();
  visit(*this, [](Communicator& comm) { comm.reset_stats(); });
}

void Communicators::abort(std::string_view cause) {
  visit(*this, [&](Communicator& comm) { comm.abort(cause); });
}

void Communicators::abort() {
  try {
    throw;
  } catch (const std::exception& error) {
    abort(error.what());
  } catch (...) {
    abort("an unknown error");
  }
}

void Communicators::close() {
  const std::lock_guard lock(mutex_);
  on_gpu_.clear();
  host_.reset();
  link_.disconnect();
}

}  // namespace qccl::pytorch
