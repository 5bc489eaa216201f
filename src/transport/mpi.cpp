#include "qccl/mpi.hpp"

#include <atomic>
#include <thread>
#include <utility>

#include "support/memory.hpp"
#include "transport/mpi_comm.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto listening_interval = 2ms;

// MPI moves bytes only while it is polled, and a poll may advance a message by just one step of its
// protocol. Socket buffers carry the link through the sleep between two bursts. Waking is the
// main cost, so a thread keeps its sleep at a little over the time that a batch takes.
constexpr int polls_a_burst = 4;
constexpr auto shortest_sleep = 50us;
constexpr auto longest_sleep = 1000us;

void sleep_between_bursts(bool first) {
  thread_local auto sleep = shortest_sleep;
  sleep = std::clamp(first ? sleep * 15 / 16 : sleep * 2, shortest_sleep, longest_sleep);
  std::this_thread::sleep_for(sleep);
}

/// Over TCP, the best message is just under the size up to which Open MPI sends without first
/// asking the receiver. Where asking takes no time, as in shared memory, a larger one is. MPI does
/// not say which it uses, so a barrier's time does. Collective.
std::size_t best_chunk_bytes(MPI_Comm comm) {
  constexpr int trials = 4;
  constexpr auto two_quick_barriers = 5us;
  int quick = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = Clock::now();
    MPI_Barrier(comm);
    MPI_Barrier(comm);
    if (Clock::now() - start < two_quick_barriers) quick = 1;
  }
  const int code = MPI_Allreduce(MPI_IN_PLACE, &quick, 1, MPI_INT, MPI_MIN, comm);
  if (code != MPI_SUCCESS) fail_mpi(code, "mpi_transport: MPI_Allreduce");
  return std::size_t{quick != 0 ? 384U : 62U} << 10;
}

/// As many as have a tag. MPI need not tell the bound on any communicator but its world.
int channels_of(MPI_Comm comm) {
  constexpr int least_bound = 32767;
  int* bound = nullptr;
  int found = 0;
  MPI_Comm_get_attr(comm, MPI_TAG_UB, static_cast<void*>(&bound), &found);
  if (found == 0 && mpi_initialized()) {
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found);
  }
  return std::min(max_channels, (found != 0 ? *bound : least_bound) - tag_of(0) + 1);
}

class MpiFlight final : public Flight {
 public:
  explicit MpiFlight(MpiComm& mpi) : mpi_(mpi) {}

  ~MpiFlight() override {
    if (finished_ == operations_.size() || mpi_finalized()) return;
    mpi_.failed = true;
    for (auto& [request, peer, sends, number] : operations_) {
      if (request == MPI_REQUEST_NULL) continue;
      if (!sends) MPI_Cancel(&request);
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      if (request == MPI_REQUEST_NULL) continue;
      mpi_.stranded = true;
      MPI_Request_free(&request);
    }
  }

  /// Apart from the constructor, so that a batch which fails halfway is cleaned up.
  void start(const Batch& batch) {
    operations_.reserve(batch.receives.size() + batch.sends.size());
    for (const Message& message : batch.receives) start(MPI_Irecv, message, false);
    for (const Message& message : batch.sends) start(MPI_Isend, message, true);
  }

  bool wait(const Wait& how) override {
    for (unsigned polls = 1;; ++polls) {
      mpi_.check();
      if (poll()) return true;
      const auto now = Clock::now();
      if (now >= next_probe_) listen(now);
      if (now >= how.deadline) return false;
      if (how.background && polls % polls_a_burst == 0)
        sleep_between_bursts(polls == polls_a_burst);
    }
  }

  std::vector<int> pending() const override {
    std::vector<int> peers;
    if (mpi_finalized()) return peers;
    for (const Operation& operation : operations_) {
      if (!operation.done()) peers.push_back(operation.peer);
    }
    return distinct(std::move(peers));
  }

 private:
  struct Operation {
    MPI_Request request;
    int peer;
    bool sends;
    std::uint64_t number;

    bool done() const {
      int flag = 0;
      MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
      return flag != 0;
    }

    void check(int code) const {
      if (code == MPI_SUCCESS) return;
      fail_mpi(code, sends ? "a send to rank " : "a receive from rank ", peer);
    }
  };

  template <class Call>
  void start(Call call, const Message& message, bool sends) {
    operations_.push_back({MPI_REQUEST_NULL, message.peer, sends, mpi_.count(message.peer, sends)});
    Operation& operation = operations_.back();
    operation.check(call(message.data, static_cast<int>(message.bytes), MPI_BYTE, message.peer,
                         tag_of(message.channel), mpi_.comm, &operation.request));
  }

  /// Testing one request advances them all.
  bool poll() {
    for (; finished_ < operations_.size(); ++finished_) {
      Operation& operation = operations_[finished_];
      int done = 0;
      operation.check(MPI_Test(&operation.request, &done, MPI_STATUS_IGNORE));
      if (done == 0) return false;
    }
    return true;
  }

  /// The first call only starts the clock, which keeps probes out of short waits.
  void listen(Clock::time_point now) {
    if (std::exchange(next_probe_, now + listening_interval) == Clock::time_point{}) return;
    if (!mpi_.listen()) return;
    for (const Operation& operation : operations_) {
      const char* obstacle = mpi_.obstacle(operation.peer, operation.sends, operation.number);
      if (obstacle != nullptr && !operation.done()) {
        fail_transport("rank ", operation.peer, " has ", obstacle);
      }
    }
  }

  MpiComm& mpi_;
  std::vector<Operation> operations_;
  std::size_t finished_ = 0;
  Clock::time_point next_probe_;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(MPI_Comm comm)
      : mpi_(MpiComm::open(comm)),
        chunk_bytes_(best_chunk_bytes(mpi_->comm)),
        channels_(channels_of(mpi_->comm)) {
    MPI_Query_thread(&thread_level_);
  }
  ~MpiTransport() override { MpiComm::close(mpi_); }

  int rank() const override { return mpi_->rank; }
  int size() const override { return mpi_->size; }

  TransportTraits traits() const override {
    return {.chunk_bytes = chunk_bytes_,
            .concurrent = thread_level_ == MPI_THREAD_MULTIPLE,
            .cancellable = false,
            .channels = channels_};
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    auto memory = allocate_host(bytes);
    std::byte* const data = memory.get();
    return {data, [mpi = mpi_, memory = std::move(memory)](std::byte*) mutable {
              if (mpi->stranded) mpi->keep(std::move(memory));
            }};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    user_.store(std::this_thread::get_id(), std::memory_order_relaxed);
    mpi_->check();
    auto flight = std::make_unique<MpiFlight>(*mpi_);
    flight->start(batch);
    return flight;
  }

  void abort() noexcept override {
    mpi_->failed = true;
    // Another thread may not call MPI, and leaves it to the next call that fails, or the
    // destructor.
    if (thread_level_ == MPI_THREAD_MULTIPLE || user_ == std::this_thread::get_id())
      mpi_->announce();
  }

  std::vector<int> lost() override { return mpi_->aborted(); }

  bool progress() override {
    if (mpi_finalized()) return false;
    int allowed = 1;
    if (thread_level_ < MPI_THREAD_SERIALIZED) MPI_Is_thread_main(&allowed);
    if (allowed == 0) return false;
    // One poll may advance a message by just one step.
    for (int poll = 0; poll < polls_a_burst; ++poll) mpi_->listen();
    return true;
  }

 private:
  std::shared_ptr<MpiComm> mpi_;
  std::size_t chunk_bytes_;
  int channels_;
  int thread_level_ = MPI_THREAD_SINGLE;
  /// The thread that posted last.
  std::atomic<std::thread::id> user_ = std::this_thread::get_id();
};

}  // namespace
}  // namespace qccl::detail

std::unique_ptr<qccl::Transport> qccl::mpi_transport(MPI_Comm comm) {
  using detail::reject;
  // Any other communicator comes from a session, which needs no MPI_Init.
  if (!detail::mpi_initialized() && (comm == MPI_COMM_WORLD || comm == MPI_COMM_SELF)) {
    reject("mpi_transport: MPI is not initialized; call MPI_Init_thread first");
  }
  if (detail::mpi_finalized()) reject("mpi_transport: MPI has been finalized");
  if (comm == MPI_COMM_NULL) reject("mpi_transport: the communicator is MPI_COMM_NULL");
  int flag = 0;
  MPI_Comm_test_inter(comm, &flag);
  if (flag != 0) {
    reject("mpi_transport: the communicator is an intercommunicator; use MPI_Intercomm_merge");
  }
  return std::make_unique<detail::MpiTransport>(comm);
}
