// NCCL. A group is one kernel, which ends when all its transfers have met their partners' kernels.
// A communicator runs its kernels in the order of their launch, whatever their streams. Transfers
// whose sizes differ never end.

#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "codec/codec.hpp"
#include "simulator/machine.hpp"

using namespace qccl::simulator;
using qccl::DType;
using qccl::Op;

namespace {

constexpr std::array dtypes{DType::int8,    DType::uint8,   DType::int32,   DType::uint32,
                            DType::int64,   DType::uint64,  DType::float16, DType::float32,
                            DType::float64, DType::bfloat16};
constexpr std::array ops{Op::sum, Op::product, Op::max, Op::min, Op::avg};

enum class Kind : std::uint8_t { send, receive, reduce, reduce_scatter, all_gather, broadcast };

struct Transfer {
  Kind kind;
  const std::byte* from;
  std::byte* to;
  /// Of one rank's part.
  std::size_t count;
  DType dtype;
  /// Of a collective, its root or -1.
  int peer;
  Op op = Op::sum;
  /// Its kernel has been aborted. On NVLink it then still ends its peers' transfers, with no data.
  bool hollow = false;

  std::size_t bytes() const { return bytes_of(dtype, count); }
  bool collective() const { return kind > Kind::receive; }
  /// What it needs connected: a direction and a peer, or the ring.
  std::pair<Kind, int> connection() const {
    return collective() ? std::pair(Kind::reduce, -1) : std::pair(kind, peer);
  }
};

/// A rank's side of a communicator, which outlives the handle.
struct Member {
  std::uint64_t launched = 0, finished = 0;
  /// What the running kernel has yet to do.
  std::list<Transfer> open;
  bool joined = false, aborted = false;
  ncclResult_t error = ncclSuccess;
  /// The connections that it has asked for.
  std::set<std::pair<Kind, int>> connections;

  void abandon(std::list<Transfer> transfers) {
    if (machine().interconnect != Interconnect::nvlink) return;
    for (Transfer& transfer : transfers) transfer.hollow = true;
    open.splice(open.end(), transfers);
  }

  std::list<Transfer>::iterator first(Kind kind, int peer) {
    return std::ranges::find_if(open, [&](const Transfer& transfer) {
      return transfer.connection() == std::pair(kind, peer);
    });
  }
};
using Clique = std::vector<Member>;

}  // namespace

struct ncclComm {
  std::shared_ptr<Clique> clique;
  int rank;
  Gpu* gpu;
  bool blocking;
  /// What a non-blocking call has left to do, and how many polls that takes.
  std::function<bool()> job;
  std::shared_ptr<void> graphs = std::make_shared<int>();

  Member& self() const { return (*clique)[rank]; }
};

namespace {

struct Group {
  int depth = 0;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::list<Transfer> transfers;
};
thread_local Group group;

void deliver(Clique& clique, int from, int to) {
  for (;;) {
    const auto send = clique[from].first(Kind::send, to);
    const auto receive = clique[to].first(Kind::receive, from);
    if (send == clique[from].open.end() || receive == clique[to].open.end()) return;
    if (send->bytes() != receive->bytes()) return;
    if (!send->hollow && !receive->hollow)
      std::memcpy(backing(receive->to), backing(send->from), send->bytes());
    clique[from].open.erase(send);
    clique[to].open.erase(receive);
  }
}

/// Runs a collective that all ranks have posted alike.
void collect(std::span<const Transfer> parts) {
  const Transfer& call = parts[0];
  const std::size_t bytes = call.bytes();
  const bool scatters = call.kind == Kind::reduce_scatter;
  const auto results = [&](std::size_t rank) {
    std::vector<const std::byte*> terms;
    for (const Transfer& part : parts)
      terms.push_back(backing(part.from) + (scatters ? rank * bytes : 0));
    if (call.kind == Kind::broadcast) terms = {terms[call.peer]};
    std::vector<std::byte> result;
    if (call.kind == Kind::broadcast || call.kind == Kind::all_gather) {
      for (const std::byte* term : terms) result.insert(result.end(), term, term + bytes);
      return result;
    }
    std::ranges::reverse(terms);  // NCCL's order is not the ranks'.
    result.resize(bytes);
    qccl::detail::cpu_codec()->reduce(call.dtype, call.op, terms, result.data(), call.count, {});
    return result;
  };
  // An output may be another result's input.
  std::vector<std::vector<std::byte>> all(scatters ? parts.size() : 1);
  for (std::size_t rank = 0; rank < all.size(); ++rank) all[rank] = results(rank);
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    if (parts[rank].to != nullptr)
      std::ranges::copy(all[scatters ? rank : 0], backing(parts[rank].to));
  }
}

bool try_collective(Clique& clique) {
  std::vector<Transfer> parts;
  for (Member& member : clique) {
    const auto part = member.first(Kind::reduce, -1);
    if (part == member.open.end()) return false;
    parts.push_back(*part);
    const auto key = [](const Transfer& t) {
      return std::tuple(t.kind, t.count, t.dtype, t.op, t.peer);
    };
    if (key(*part) != key(parts[0])) return false;
  }
  if (std::ranges::none_of(parts, &Transfer::hollow)) collect(parts);
  for (Member& member : clique) member.open.erase(member.first(Kind::reduce, -1));
  return true;
}

/// Notes an error if a peer that the transfer needs has gone, and the interconnect tells of that.
void miss_peers(Clique& clique, int rank, const Transfer& transfer) {
  const bool deserted = transfer.collective() ? std::ranges::any_of(clique, &Member::aborted)
                                              : clique[transfer.peer].aborted;
  if (deserted && machine().interconnect == Interconnect::network)
    clique[rank].error = ncclRemoteError;
}

bool is_connected(Clique& clique, int rank, const Transfer& transfer) {
  if (transfer.collective()) {
    return std::ranges::all_of(clique, [&](const Member& member) {
      return member.connections.contains(transfer.connection());
    });
  }
  return clique[transfer.peer].connections.contains(
      {transfer.kind == Kind::send ? Kind::receive : Kind::send, rank});
}

/// Returns whether the rank's running kernel has ended.
bool advance(Clique& clique, int rank) {
  Member& self = clique[rank];
  for (int peer = 0; peer < std::ssize(clique); ++peer) {
    deliver(clique, rank, peer);
    deliver(clique, peer, rank);
  }
  while (try_collective(clique)) {
  }
  for (const Transfer& transfer : self.open) miss_peers(clique, rank, transfer);
  return self.open.empty();
}

void launch(const Group& ended) {
  std::vector<Span> spans;
  for (const Transfer& t : ended.transfers) {
    const auto bytes = [&](Kind whole) {
      return t.bytes() * (t.kind == whole ? ended.comm->clique->size() : 1);
    };
    if (t.from != nullptr) spans.push_back({t.from, bytes(Kind::reduce_scatter), false});
    if (t.to != nullptr) spans.push_back({t.to, bytes(Kind::all_gather), true});
  }
  const auto start = [clique = ended.comm->clique, rank = ended.comm->rank,
                      transfers = ended.transfers] {
    return [=, turn = (*clique)[rank].launched++, started = false]() mutable {
      Member& self = (*clique)[rank];
      if (self.aborted) {
        if (!started) self.abandon(transfers);
        return true;
      }
      if (self.finished != turn) return false;
      if (!std::exchange(started, true)) self.open = transfers;
      if (!advance(*clique, rank)) return false;
      ++self.finished;
      return true;
    };
  };
  enqueue(ended.stream, {"an NCCL kernel", std::move(spans), start});
  tie_to_capture(ended.stream, ended.comm->graphs);
}

/// Does `job` now, or leaves it to the polls of a non-blocking communicator.
ncclResult_t perform(ncclComm_t comm, std::function<bool()> job,
                     std::unique_lock<std::mutex>& lock) {
  if (comm->blocking) {
    machine().changed.wait(lock, job);
    return ncclSuccess;
  }
  comm->job = [job = std::move(job), polls = machine().random() % 3]() mutable {
    if (polls == 0) return job();
    --polls;
    return false;
  };
  return ncclInProgress;
}

ncclResult_t misuse(const char* what) {
  machine().fault(what);
  return ncclInvalidUsage;
}

ncclResult_t add(ncclComm_t comm, cudaStream_t stream, const Transfer& transfer) {
  ncclGroupStart();
  {
    const std::lock_guard lock(machine().mutex);
    if (comm->job) misuse("an NCCL call while the last is in progress");
    if (&gpu_of(stream) != comm->gpu) misuse("an NCCL call on a stream of another GPU");
    if (group.comm != nullptr && group.comm != comm) misuse("a group of two communicators");
    if (comm->self().connections.insert(transfer.connection()).second) {
      ++Machine::stalls;
      machine().changed.notify_all();
    }
    group.comm = comm;
    group.stream = stream;
    group.transfers.push_back(transfer);
  }
  return ncclGroupEnd();
}

ncclResult_t add(Kind kind, const void* from, void* to, size_t count, ncclDataType_t type, int peer,
                 ncclComm_t comm, cudaStream_t stream, ncclRedOp_t op = ncclSum) {
  return add(comm, stream,
             {kind, static_cast<const std::byte*>(from), static_cast<std::byte*>(to), count,
              dtypes.at(type), peer, ops.at(op)});
}

ncclComm_t join(const std::string& id, int size, int rank, const ncclConfig_t* config) {
  static auto& cliques = *new std::map<std::string, std::shared_ptr<Clique>>;
  std::shared_ptr<Clique>& clique = cliques[id];
  if (!clique) clique = std::make_shared<Clique>(size);
  auto* comm = new ncclComm{clique, rank, &machine().current_gpu(),
                            config == nullptr || config->blocking != 0};
  comm->self().joined = true;
  if (std::ranges::all_of(*clique, &Member::joined)) cliques.erase(id);
  machine().changed.notify_all();
  return comm;
}

bool complete(ncclComm_t comm) { return std::ranges::all_of(*comm->clique, &Member::joined); }

/// Waits for the communicator's graphs, and then for the whole GPU, as freeing its buffers does.
ncclResult_t destroy(ncclComm_t comm, std::unique_lock<std::mutex>& lock) {
  while (comm->graphs.use_count() > 1) {
    machine().changed.wait_for(lock, std::chrono::milliseconds(1));
  }
  stall("freeing an NCCL communicator");
  for (const Point& end : machine().drain(*comm->gpu, lock)) {
    comm->gpu->seen_in_background.raise(end.line->index, end.tick);
  }
  comm->self().aborted = true;
  delete comm;
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a remote process exited" : "a fault in the simulator's log";
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::lock_guard lock(machine().mutex);
  static int last = 0;
  *id = {};
  std::to_string(++last).copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* made, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  std::unique_lock lock(machine().mutex);
  ncclComm_t comm = *made = join(id.internal, size, rank, config);
  return perform(comm, [comm] { return complete(comm); }, lock);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const std::lock_guard lock(machine().mutex);
  if (comm->job && comm->job()) comm->job = nullptr;
  *state = comm->job ? ncclInProgress : comm->self().error;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  *count = static_cast<int>(comm->clique->size());
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  *device = comm->gpu->index;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  std::unique_lock lock(machine().mutex);
  return perform(comm, [comm] { return comm->self().finished == comm->self().launched; }, lock);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  std::unique_lock lock(machine().mutex);
  if (comm->job) return misuse("ncclCommDestroy while a call is in progress");
  return destroy(comm, lock);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  std::unique_lock lock(machine().mutex);
  if (comm->blocking) return misuse("an abort of a blocking communicator");
  comm->self().aborted = true;
  comm->self().abandon(std::exchange(comm->self().open, {}));
  machine().changed.notify_all();
  return destroy(comm, lock);
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--group.depth > 0 || group.comm == nullptr) return ncclSuccess;
  std::unique_lock lock(machine().mutex);
  const Group ended = std::exchange(group, {});
  if (ended.comm->self().error != ncclSuccess) return ended.comm->self().error;
  const auto job = [ended] {
    for (const Transfer& transfer : ended.transfers) {
      if (is_connected(*ended.comm->clique, ended.comm->rank, transfer)) continue;
      // The host is waiting, so the GPUs get on with their work.
      machine().run_until([] { return false; }, nullptr);
      miss_peers(*ended.comm->clique, ended.comm->rank, transfer);
      return ended.comm->self().error != ncclSuccess;
    }
    launch(ended);
    return true;
  };
  return perform(ended.comm, job, lock);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add(Kind::send, from, nullptr, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(Kind::receive, nullptr, to, count, type, peer, comm, stream);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add(Kind::reduce, from, to, count, type, -1, comm, stream, op);
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return add(Kind::reduce, from, root == comm->rank ? to : nullptr, count, type, root, comm, stream,
             op);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add(Kind::reduce_scatter, from, to, count, type, -1, comm, stream, op);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  const bool is_root = root == comm->rank;
  return add(Kind::broadcast, is_root ? from : nullptr, is_root && to == from ? nullptr : to, count,
             type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return add(Kind::all_gather, from, to, count, type, -1, comm, stream);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-identifier-naming)
