#include "transport/mpi_comm.hpp"

#include <thread>
#include <utility>

namespace qccl::detail {

bool mpi_initialized() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

bool mpi_finalized() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

MpiComm::MpiComm(MPI_Comm parent) {
  // MPI can run out of communicators, and reports that to the parent's handler, which by default
  // ends the job.
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(parent, &handler);
  MPI_Comm_set_errhandler(parent, MPI_ERRORS_RETURN);
  // MPI_Comm_dup would run the application's callbacks to copy its attributes, and may keep hints
  // that let messages overtake each other.
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm_group(parent, &group);
  const int code = MPI_Comm_create(parent, group, &comm);
  MPI_Group_free(&group);
  MPI_Comm_set_errhandler(parent, handler);
  MPI_Errhandler_free(&handler);
  if (code != MPI_SUCCESS) fail_mpi(code, "mpi_transport: MPI_Comm_create");
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  peers_ = std::vector<Peer>(static_cast<std::size_t>(size));
}

/// The communicators that have not been freed. Never destroyed, as MPI may use their memory to the
/// end.
struct MpiComm::Registry {
  static Registry& get() {
    static auto& registry = *new Registry;
    return registry;
  }

  /// MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF.
  void watch_for_finalize() {
    if (!mpi_initialized() || std::exchange(watching, true)) return;
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, finalize, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
  }

  static int finalize(MPI_Comm /*self*/, int /*key*/, void* value, void* /*state*/) {
    Registry& registry = *static_cast<Registry*>(value);
    const std::lock_guard lock(registry.mutex);
    for (const auto& mpi : registry.open) mpi->announce();
    registry.closed.insert(registry.closed.end(), registry.open.begin(), registry.open.end());
    for (registry.sweep(); !registry.closed.empty(); registry.sweep()) {
      std::this_thread::sleep_for(progress_period);
    }
    return MPI_SUCCESS;
  }

  void sweep() {
    std::erase_if(closed, [&](const std::shared_ptr<MpiComm>& mpi) {
      if (mpi->try_free()) return true;
      // Nothing tells when MPI is done with an abandoned request, or with an unmatched message.
      if (mpi->failed) failed.push_back(mpi);
      return mpi->failed.load();
    });
  }

  std::mutex mutex;
  bool watching = false;
  std::vector<std::shared_ptr<MpiComm>> open, closed, failed;
};

std::shared_ptr<MpiComm> MpiComm::open(MPI_Comm parent) {
  auto mpi = std::make_shared<MpiComm>(parent);
  Registry& registry = Registry::get();
  const std::lock_guard lock(registry.mutex);
  registry.watch_for_finalize();
  return registry.open.emplace_back(std::move(mpi));
}

void MpiComm::close(const std::shared_ptr<MpiComm>& mpi) {
  if (mpi_finalized()) return;
  mpi->announce();
  Registry& registry = Registry::get();
  std::unique_lock lock(registry.mutex);
  std::erase(registry.open, mpi);
  registry.closed.push_back(mpi);
  registry.sweep();
  while (!mpi_initialized() && std::ranges::count(registry.closed, mpi) != 0) {
    lock.unlock();
    std::this_thread::sleep_for(progress_period);
    lock.lock();
    registry.sweep();
  }
}

bool MpiComm::try_free() {
  listen();
  for (const Peer& peer : peers_) {
    if (!peer.heard) continue;
    const auto [receives, sends] = peer.theirs.posted;
    if (peer.theirs.aborted != 0 || peer.mine.posted != std::array{sends, receives}) failed = true;
  }
  if (failed || heard_ < size - 1) return false;
  int sent = 0;
  MPI_Testall(static_cast<int>(notices_.size()), notices_.data(), &sent, MPI_STATUSES_IGNORE);
  if (sent != 0) MPI_Comm_free(&comm);
  return sent != 0;
}

void MpiComm::check() const {
  if (failed.load(std::memory_order_relaxed)) fail_transport("the transport has been aborted");
  if (mpi_finalized()) fail_transport("MPI has been finalized");
}

void MpiComm::announce() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(announced_, true) || mpi_finalized()) return;
  for (int peer = 0; peer < size; ++peer) {
    if (peer == rank) continue;
    Peer& to = peers_[peer];
    to.mine = {failed ? 1U : 0U, {to.posted[0], to.posted[1]}};
    MPI_Isend(&to.mine, sizeof to.mine, MPI_BYTE, peer, notice_tag, comm,
              &notices_.emplace_back(MPI_REQUEST_NULL));
  }
}

bool MpiComm::listen() {
  const std::lock_guard lock(mutex_);
  for (;; ++heard_) {
    int found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, notice_tag, comm, &found, &status);
    if (found == 0) return heard_ > 0;
    Peer& from = peers_[status.MPI_SOURCE];
    MPI_Recv(&from.theirs, sizeof from.theirs, MPI_BYTE, status.MPI_SOURCE, notice_tag, comm,
             MPI_STATUS_IGNORE);
    from.heard = true;
  }
}

const char* MpiComm::obstacle(int peer, bool sends, std::uint64_t number) {
  const std::lock_guard lock(mutex_);
  const Peer& other = peers_[peer];
  if (!other.heard) return nullptr;
  if (other.theirs.aborted != 0) return "aborted";
  // What it did post may still be on its way.
  return number >= other.theirs.posted[sends ? 0 : 1] ? "closed its transport" : nullptr;
}

std::vector<int> MpiComm::aborted() {
  std::vector<int> ranks;
  if (mpi_finalized() || !listen()) return ranks;
  const std::lock_guard lock(mutex_);
  for (int peer = 0; peer < size; ++peer) {
    if (peers_[peer].theirs.aborted != 0) ranks.push_back(peer);
  }
  return ranks;
}

void MpiComm::keep(std::shared_ptr<std::byte> memory) {
  const std::lock_guard lock(mutex_);
  kept_.push_back(std::move(memory));
}

}  // namespace qccl::detail
