#include "pmpi/connections.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "qccl/mpi.hpp"
#include "support/switches.hpp"
#include "support/text.hpp"

// Connecting takes as long as hundreds of calls, and some programs make a communicator for each
// step. So a connection outlives its communicator, and then serves the next that has the same
// processes. Ranks free communicators at different times, so they vote on which one they all hold.
namespace qccl::detail::pmpi {
namespace {

/// Each holds memory, file descriptors and one of MPI's communicators, which the program must not
/// run out of.
constexpr std::size_t most_connections = 16;

class Group {
 public:
  explicit Group(MPI_Comm comm) { PMPI_Comm_group(comm, &group_); }
  Group(Group&& other) noexcept : group_(std::exchange(other.group_, MPI_GROUP_NULL)) {}
  ~Group() {
    if (group_ != MPI_GROUP_NULL) PMPI_Group_free(&group_);
  }

  bool operator==(const Group& other) const {
    int result = MPI_UNEQUAL;
    PMPI_Group_compare(group_, other.group_, &result);
    return result == MPI_IDENT;
  }

  /// A connection lasts until MPI_Finalize, so it must not tie this job to a spawned one, or to a
  /// session.
  bool is_of_this_job() const {
    int initialized = 0;
    PMPI_Initialized(&initialized);
    if (initialized == 0) return false;
    Group strangers;
    PMPI_Group_difference(group_, Group(MPI_COMM_WORLD).group_, &strangers.group_);
    int count = 0;
    PMPI_Group_size(strangers.group_, &count);
    return count == 0;
  }

 private:
  Group() = default;

  MPI_Group group_ = MPI_GROUP_NULL;
};

struct Entry {
  Connection connection;
  Group group;
  /// The same on all ranks, and on no other connection of the group.
  std::int64_t number;
  /// Its communicator has been freed.
  bool idle = false;
};

/// What the ranks settle at a communicator's first call. Merged by maximum, a value and its
/// negation show whether all ranks had the same.
struct Vote {
  std::array<std::int64_t, 2> format, idle_number;
  /// Rank 0's, for a new connection.
  std::int64_t new_number;
  std::int64_t cannot_connect;

  static std::array<std::int64_t, 2> of(std::int64_t value) { return {value, -value}; }
  static bool unanimous(const std::array<std::int64_t, 2>& most) { return most[0] == -most[1]; }

  void merge(MPI_Comm comm) {
    constexpr int words = sizeof(Vote) / sizeof(std::int64_t);
    if (PMPI_Allreduce(MPI_IN_PLACE, this, words, MPI_INT64_T, MPI_MAX, comm) != MPI_SUCCESS) {
      fail_transport("MPI_Allreduce failed while connecting");
    }
  }
};

/// QCCL_FORMAT on this rank. A fault in it must wait for the vote, or the other ranks would.
class FormatSetting {
 public:
  FormatSetting() {
    try {
      if (!text_.empty()) format_ = parse_format(text_);
    } catch (const ArgumentError& error) {
      fault_ = error.what();
    }
  }

  std::int64_t code() const {
    if (!fault_.empty()) return -1;
    return format_.block << 9 | static_cast<int>(format_.encoding) << 1 | int{format_.adaptive};
  }

  Format agreed(const Vote& vote) const {
    if (!fault_.empty()) reject("QCCL_FORMAT: ", fault_);
    if (!Vote::unanimous(vote.format)) {
      reject("QCCL_FORMAT is ", text_.empty() ? "not set" : concat("'", text_, "'"),
             " here, and something else on another rank; have mpirun pass it to all");
    }
    return format_;
  }

 private:
  std::string text_{environment("QCCL_FORMAT")}, fault_;
  Format format_;
};

/// A communicator's entry is an attribute of it, which MPI deletes with it and never copies.
class Pool {
 public:
  /// Never destroyed, as the program may call MPI from its own destructors.
  static Pool& get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  Connection* find(MPI_Comm comm) {
    if (closed_) return nullptr;
    std::call_once(has_key_,
                   [&] { PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_free, &key_, this); });
    Entry* entry = nullptr;
    int found = 0;
    PMPI_Comm_get_attr(comm, key_, static_cast<void*>(&entry), &found);
    if (found == 0) {
      entry = assign(comm);
      PMPI_Comm_set_attr(comm, key_, entry);
    }
    return entry != nullptr ? &entry->connection : nullptr;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    entries_.clear();
  }

 private:
  static int on_free(MPI_Comm /*comm*/, int /*key*/, void* entry, void* state) {
    Pool& pool = *static_cast<Pool*>(state);
    const std::lock_guard lock(pool.mutex_);
    if (entry != nullptr && !pool.closed_) static_cast<Entry*>(entry)->idle = true;
    return MPI_SUCCESS;
  }

  Entry* assign(MPI_Comm comm) {
    int rank = 0;
    PMPI_Comm_rank(comm, &rank);
    Group group(comm);
    const FormatSetting setting;
    std::list<Entry> chosen = take_idle(group);
    Vote vote{.format = Vote::of(setting.code()),
              .idle_number = Vote::of(chosen.empty() ? 0 : chosen.front().number),
              .new_number = rank == 0 ? ++last_number_ : 0,
              .cannot_connect = chosen.empty() && !(group.is_of_this_job() && make_room())};
    vote.merge(comm);
    const Format format = setting.agreed(vote);

    if (chosen.empty() || !Vote::unanimous(vote.idle_number)) {
      chosen.clear();
      std::optional<Communicator> fresh = vote.cannot_connect != 0 ? std::nullopt : connect(comm);
      if (!fresh) return nullptr;
      chosen.push_back({{std::move(*fresh)}, std::move(group), vote.new_number});
    }
    Entry& entry = chosen.front();
    entry.idle = false;
    entry.connection.format = format;
    entry.connection.refused.clear();
    const std::lock_guard lock(mutex_);
    entries_.splice(entries_.end(), chosen);
    return &entry;
  }

  /// Nothing, on all ranks, if MPI has no communicator to spare.
  static std::optional<Communicator> connect(MPI_Comm comm) {
    std::unique_ptr<Transport> transport;
    try {
      transport = mpi_transport(comm);
    } catch (const TransportError&) {
      return std::nullopt;
    }
    // MPI waits for a peer however long it takes.
    return Communicator(std::move(transport), {.timeout = std::chrono::milliseconds::max()});
  }

  /// Removes an idle connection of the group from the pool, if there is one.
  std::list<Entry> take_idle(const Group& group) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(
        entries_, [&](const Entry& entry) { return entry.idle && entry.group == group; });
    std::list<Entry> taken;
    if (found != entries_.end()) taken.splice(taken.end(), entries_, found);
    return taken;
  }

  /// Closes the oldest idle connection if the pool is full. Returns whether there is room.
  bool make_room() {
    const std::lock_guard lock(mutex_);
    if (entries_.size() < most_connections) return true;
    const auto oldest = std::ranges::find_if(entries_, &Entry::idle);
    if (oldest == entries_.end()) return false;
    entries_.erase(oldest);
    return true;
  }

  std::once_flag has_key_;
  int key_ = MPI_KEYVAL_INVALID;
  std::atomic<bool> closed_ = false;
  std::atomic<std::int64_t> last_number_ = 0;
  /// Guards the list and each entry's `idle`. It is never held while waiting for another rank.
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace

Connection* connection_of(MPI_Comm comm) { return Pool::get().find(comm); }

void close_connections() { Pool::get().close(); }

}  // namespace qccl::detail::pmpi
