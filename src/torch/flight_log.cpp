#include "torch/flight_log.hpp"

#if TORCH_VERSION_MINOR >= 16
#include <torch/csrc/distributed/c10d/hooks/FlightRecorderHook.hpp>
#endif

namespace qccl::pytorch {

FlightLog::FlightLog(Communicators& group, GroupLabel label)
    : group_(group), label_(std::move(label)) {}

FlightLog::~FlightLog() = default;

#if TORCH_VERSION_MINOR >= 16

namespace {

c10d::HookOpName hook_name(c10d::OpType type) {
  using Type = c10d::OpType;
  using enum c10d::HookOpName;
  switch (type) {
    case Type::ALLREDUCE:
      return ALLREDUCE;
    case Type::ALLREDUCE_COALESCED:
      return ALLREDUCE_COALESCED;
    case Type::REDUCE:
      return REDUCE;
    case Type::REDUCE_SCATTER:
      return REDUCE_SCATTER;
    case Type::_REDUCE_SCATTER_BASE:
      return REDUCE_SCATTER_BASE;
    case Type::BROADCAST:
      return BROADCAST;
    case Type::ALLGATHER:
      return ALLGATHER;
    case Type::_ALLGATHER_BASE:
      return ALLGATHER_BASE;
    case Type::ALLGATHER_COALESCED:
      return ALLGATHER_COALESCED;
    case Type::GATHER:
      return GATHER;
    case Type::SCATTER:
      return SCATTER;
    case Type::ALLTOALL:
      return ALLTOALL;
    case Type::ALLTOALL_BASE:
      return ALLTOALL_BASE;
    case Type::SEND:
      return SEND;
    case Type::RECV:
      return RECV;
    case Type::BARRIER:
      return BARRIER;
    default:
      return UNKNOWN;
  }
}

/// The recorder would throw at the others, before the ranks could refuse the call together.
TensorList with_shapes(std::span<const at::Tensor> tensors) {
  TensorList kept(tensors.begin(), tensors.end());
  std::erase_if(kept, [](const at::Tensor& t) { return !t.defined() || t.is_nested(); });
  return kept;
}

/// What the recorder asks of a backend. It moves nothing.
class StandIn final : public c10d::Backend {
 public:
  explicit StandIn(Communicators& group)
      : Backend(group.mesh().rank(), group.mesh().size()), group_(group) {}

  const std::string getBackendName() const override { return "qccl"; }
  c10::intrusive_ptr<Options> getBackendOptions() override {
    return c10::make_intrusive<Options>("qccl", group_.timeout());
  }
  bool supportsAbortHooks() const override { return true; }
  void registerAbortHook(std::int64_t id, c10d::AbortHook hook) override {
    group_.set_failure_hook(id, std::move(hook));
  }
  void unregisterAbortHook(std::int64_t id) override { group_.set_failure_hook(id, {}); }

 private:
  Communicators& group_;
};

}  // namespace

/// A process group that exists only to have the recorder's hook.
class FlightLog::Page {
 public:
  Page(Communicators& group, const GroupLabel& label)
      : group_(c10::make_intrusive<c10d::ProcessGroup>(group.mesh().rank(), group.mesh().size())) {
    const c10::intrusive_ptr<c10d::Backend> backend = c10::make_intrusive<StandIn>(group);
    group_->setDefaultBackend(c10d::ProcessGroup::CUSTOM);
    for (const c10::DeviceType device : {c10::kCPU, c10::kCUDA}) {
      group_->setBackend(device, c10d::ProcessGroup::CUSTOM, backend);
    }
    group_->setGroupName(label.name);
    group_->setGroupDesc(label.description);
    hook_ = c10d::FlightRecorderHook::attach(group_, label.global_ranks);
  }
  ~Page() { hook_->remove(); }

  void record(const Task& task, int root, const WorkPtr& work) {
    const c10d::HookOpName name = hook_name(task.type);
    const std::int64_t id =
        task.type == c10d::OpType::BARRIER
            ? group_->firePreHook(name, task.async, root, task.device())
            : group_->firePreHook(name, task.async, root, with_shapes(task.operands()),
                                  with_shapes(task.outputs));
    group_->firePostHook(name, task.async, id, work);
  }

 private:
  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  std::shared_ptr<c10d::FlightRecorderHook> hook_;
};

void FlightLog::record(const Task& task, const std::string& format, int root, const WorkPtr& work) {
  static const bool enabled = c10d::getFlightRecorder("qccl")->enabled_;
  if (!enabled || task.type == c10d::OpType::UNKNOWN) return;

  // Recording takes Python's lock, so it must not hold ours.
  std::unique_lock lock(mutex_);
  const bool lossy = !format.empty() && format != "exact";
  std::shared_ptr<Page>& page = pages_[lossy ? format : ""];
  if (!page) {
    GroupLabel label = label_;
    if (lossy) label.name += ":" + format, label.description += " in " + format;
    page = std::make_shared<Page>(group_, label);
  }
  lock.unlock();
  page->record(task, root, work);
}

#else

void FlightLog::record(const Task&, const std::string&, int, const WorkPtr&) {}

#endif

}  // namespace qccl::pytorch
