#include "qccl/mpi.hpp"

#include <array>
#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "support/memory.hpp"
#include "transport/common.hpp"

namespace qccl::detail {
namespace {

using namespace std::chrono_literals;

/// The tag of the empty message by which a rank tells the others that it has aborted.
constexpr int abort_tag = max_channels;
constexpr auto abort_probe_interval = 2ms;

// MPI moves bytes only while it is polled, and a poll may advance a message by just one step of its
// protocol. Socket buffers carry the link through the sleep between two bursts. Waking is the
// main cost, so sleeps grow while a wait lasts: long ones mean a slow link, which needs few polls.
constexpr int polls_a_burst = 4;
constexpr auto shortest_sleep = 50us;
constexpr auto longest_sleep = 500us;

bool finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

template <class... Parts>
[[noreturn]] void fail_mpi(int code, const Parts&... what) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail_transport(what..., " failed: ", text.data());
}

/// What the transport, its flights and its staging memory share.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;

  ~Link() {
    if (!stranded) return;
    // Nothing tells when MPI is done with an abandoned request, so its memory stays for good.
    static auto* const forever = new Link;
    for (auto& memory : kept_) forever->keep(std::move(memory));
  }

  void check() const {
    if (failed.load(std::memory_order_relaxed)) fail_transport("the transport has been aborted");
    if (finalized()) fail_transport("MPI has been finalized");
  }

  void keep(std::shared_ptr<std::byte> memory) {
    const std::lock_guard lock(mutex_);
    kept_.push_back(std::move(memory));
  }

  MPI_Comm comm = MPI_COMM_NULL;
  std::atomic<bool> failed = false;
  /// A request was abandoned while MPI might still use its memory.
  std::atomic<bool> stranded = false;

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<std::byte>> kept_;
};

class MpiFlight final : public Flight {
 public:
  explicit MpiFlight(Link& link) : link_(link) {}

  ~MpiFlight() override {
    if (finished_ == operations_.size() || finalized()) return;
    link_.failed = true;
    for (auto& [request, peer, sends] : operations_) {
      if (request == MPI_REQUEST_NULL) continue;
      if (!sends) MPI_Cancel(&request);
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      if (request == MPI_REQUEST_NULL) continue;
      link_.stranded = true;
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
    auto sleep = shortest_sleep;
    for (unsigned polls = 1;; ++polls) {
      link_.check();
      if (poll()) return true;
      const auto now = Clock::now();
      if (now >= next_probe_) probe_for_aborts(now);
      if (now >= how.deadline) return false;
      if (how.background && polls % polls_a_burst == 0) {
        std::this_thread::sleep_for(sleep);
        sleep = std::min(4 * sleep, longest_sleep);
      }
    }
  }

  std::vector<int> pending() const override {
    std::vector<int> peers;
    if (finalized()) return peers;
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
    operations_.push_back({MPI_REQUEST_NULL, message.peer, sends});
    Operation& operation = operations_.back();
    operation.check(call(message.data, static_cast<int>(message.bytes), MPI_BYTE, message.peer,
                         message.channel, link_.comm, &operation.request));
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
  void probe_for_aborts(Clock::time_point now) {
    if (std::exchange(next_probe_, now + abort_probe_interval) == Clock::time_point{}) return;
    const auto aborted = [&](int peer) {
      int flag = 0;
      MPI_Iprobe(peer, abort_tag, link_.comm, &flag, MPI_STATUS_IGNORE);
      return flag != 0;
    };
    if (!aborted(MPI_ANY_SOURCE)) return;
    for (const Operation& operation : operations_) {
      if (aborted(operation.peer) && !operation.done()) {
        fail_transport("rank ", operation.peer, " has aborted");
      }
    }
  }

  Link& link_;
  std::vector<Operation> operations_;
  std::size_t finished_ = 0;
  Clock::time_point next_probe_;
};

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(MPI_Comm comm) {
    const int code = MPI_Comm_dup(comm, &link_->comm);
    if (code != MPI_SUCCESS) fail_mpi(code, "mpi_transport: MPI_Comm_dup");
    MPI_Comm_set_errhandler(link_->comm, MPI_ERRORS_RETURN);
    MPI_Comm_rank(link_->comm, &rank_);
    MPI_Comm_size(link_->comm, &size_);
    MPI_Query_thread(&thread_level_);
  }

  ~MpiTransport() override {
    // A failed communicator keeps its identifier, or its unmatched messages could reach the next.
    if (!link_->failed && !finalized()) MPI_Comm_free(&link_->comm);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  TransportTraits traits() const override {
    // Just under the size up to which Open MPI sends over TCP without first asking the receiver.
    return {.chunk_bytes = std::size_t{62} << 10,
            .concurrent = thread_level_ == MPI_THREAD_MULTIPLE,
            .cancellable = false};
  }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    auto memory = allocate_host(bytes);
    std::byte* const data = memory.get();
    return {data, [link = link_, memory = std::move(memory)](std::byte*) mutable {
              if (link->failed) link->keep(std::move(memory));
            }};
  }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    link_->check();
    auto flight = std::make_unique<MpiFlight>(*link_);
    flight->start(batch);
    return flight;
  }

  void abort() noexcept override {
    link_->failed = true;
    if (announced_.exchange(true) || finalized()) return;
    for (int peer = 0; peer < size_; ++peer) {
      MPI_Request request = MPI_REQUEST_NULL;
      if (peer != rank_ &&
          MPI_Isend(nullptr, 0, MPI_BYTE, peer, abort_tag, link_->comm, &request) == MPI_SUCCESS) {
        MPI_Request_free(&request);
      }
    }
  }

 private:
  std::shared_ptr<Link> link_ = std::make_shared<Link>();
  int rank_ = 0;
  int size_ = 0;
  int thread_level_ = MPI_THREAD_SINGLE;
  std::atomic<bool> announced_ = false;
};

}  // namespace
}  // namespace qccl::detail

std::unique_ptr<qccl::Transport> qccl::mpi_transport(MPI_Comm comm) {
  using detail::reject;
  int flag = 0;
  MPI_Initialized(&flag);
  if (flag == 0) reject("mpi_transport: MPI is not initialized; call MPI_Init_thread first");
  if (detail::finalized()) reject("mpi_transport: MPI has been finalized");
  if (comm == MPI_COMM_NULL) reject("mpi_transport: the communicator is MPI_COMM_NULL");
  MPI_Comm_test_inter(comm, &flag);
  if (flag != 0) {
    reject("mpi_transport: the communicator is an intercommunicator; use MPI_Intercomm_merge");
  }
  return std::make_unique<detail::MpiTransport>(comm);
}
