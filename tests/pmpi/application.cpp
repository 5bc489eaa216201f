// An MPI program that knows nothing of qccl, run with libqccl_pmpi.so preloaded. MPI's own
// collectives are the oracle. The argument names the thread level.

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "spies.hpp"

namespace {

using namespace std::chrono_literals;

/// Items for each rank: enough bytes for qccl in any datatype, and no multiple of a block.
constexpr int part = 50'021;
int rank = 0, size = 0;

void expect(bool holds, const char* claim, int line = __builtin_LINE()) {
  if (holds) return;
  std::fprintf(stderr, "FAILED on rank %d, line %d: %s\n", rank, line, claim);
  std::_Exit(1);
}

/// Small whole numbers, whose sums and products are exact in any order.
template <class T>
std::vector<T> values(int salt = 0) {
  std::vector<T> made(static_cast<std::size_t>(part) * size);
  for (int i = 0; i < part * size; ++i) made[i] = (i * (rank + 2) + i / 5 + salt) % 7 - 3;
  return made;
}

enum Runner { mpi, qccl };

Runner who_runs(const void* out, const std::function<void()>& call) {
  Runner runner = qccl;
  on_reaching_mpi = [&](const void* buffer) { runner = buffer == out ? mpi : runner; };
  call();
  on_reaching_mpi = nullptr;
  return runner;
}

/// Whether qccl runs any of enough calls to outlast MPI's turns in a race.
Runner who_ever_runs(const std::function<Runner()>& call) {
  for (int turn = 0; turn < 4; ++turn) {
    if (call() == qccl) return qccl;
  }
  return mpi;
}

/// Makes a call by both of its names, and compares the first `kept` items of the outputs.
template <class T, class Function, class Call>
void compare(Runner runner, Function* ours, Function* theirs, Call call, int kept = part * size,
             int line = __builtin_LINE()) {
  const std::vector<T> in = values<T>();
  const std::vector<T> before = values<T>(1);
  std::vector<T> right = before;
  call(theirs, in.data(), right.data());
  const Runner ran = who_ever_runs([&] {
    std::vector<T> out = before;
    const Runner now_ran = who_runs(out.data(), [&] { call(ours, in.data(), out.data()); });
    expect(std::equal(out.begin(), out.begin() + kept, right.begin()), "it is MPI's result", line);
    expect(now_ran == mpi || std::equal(out.begin() + kept, out.end(), before.begin() + kept),
           "the rest of the buffer is unchanged", line);
    return now_ran;
  });
  expect(ran == runner, runner == qccl ? "qccl runs it" : "MPI runs it", line);
}

#define BOTH(name) MPI_##name, PMPI_##name

template <class T>
void reduces(Runner runner, MPI_Datatype type, MPI_Op op, MPI_Comm comm, int count = part,
             int line = __builtin_LINE()) {
  const auto call = [&](auto f, auto in, auto out) { f(in, out, count, type, op, comm); };
  compare<T>(runner, BOTH(Allreduce), call, part * size, line);
}

void sums(Runner runner, MPI_Comm comm, int line = __builtin_LINE()) {
  reduces<int>(runner, MPI_INT, MPI_SUM, comm, part, line);
}

/// A duplicate of the world, so that a test starts with nothing remembered.
struct Fresh {
  Fresh() { MPI_Comm_dup(MPI_COMM_WORLD, &comm); }
  Fresh(const Fresh&) = delete;
  ~Fresh() { MPI_Comm_free(&comm); }
  operator MPI_Comm() const { return comm; }
  MPI_Comm comm;
};

void every_collective(bool in_place) {
  const Fresh comm;
  // The last rank has nothing, and the parts lie in reverse order with gaps between them.
  std::vector<int> counts(size, part - 9), at(size);
  counts.back() = 0;
  for (int r = 0; r < size; ++r) at[r] = (size - 1 - r) * part;
  std::vector<int> growing(size);
  for (int r = 0; r < size; ++r) growing[r] = part - 1000 * (size - r);
  const auto from = [&](const void* in) { return in_place ? MPI_IN_PLACE : in; };
  // In place, MPI ignores the send type.
  MPI_Datatype sent = in_place ? MPI_DATATYPE_NULL : MPI_FLOAT;

  compare<float>(qccl, BOTH(Allreduce), [&](auto f, auto in, auto out) {
    f(from(in), out, part, MPI_FLOAT, MPI_SUM, comm);
  });
  compare<float>(qccl, BOTH(Bcast),
                 [&](auto f, auto, auto out) { f(out, part, MPI_FLOAT, size - 1, comm); });
  const auto exchange = [&](auto f, auto in, auto out) {
    f(from(in), part, sent, out, part, MPI_FLOAT, comm);
  };
  compare<float>(qccl, BOTH(Allgather), exchange);
  compare<float>(qccl, BOTH(Alltoall), exchange);
  compare<float>(qccl, BOTH(Allgatherv), [&](auto f, auto in, auto out) {
    f(from(in), counts[rank], sent, out, counts.data(), at.data(), MPI_FLOAT, comm);
  });
  compare<float>(
      qccl, BOTH(Reduce_scatter_block),
      [&](auto f, auto in, auto out) { f(from(in), out, part, MPI_FLOAT, MPI_SUM, comm); }, part);
  for (const std::vector<int>& uneven : {counts, growing}) {
    const auto call = [&](auto f, auto in, auto out) {
      f(from(in), out, uneven.data(), MPI_FLOAT, MPI_MAX, comm);
    };
    compare<float>(qccl, BOTH(Reduce_scatter), call, uneven[rank]);
  }
}

void datatypes_and_ops() {
  const Fresh comm;
  for (MPI_Op op : {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}) {
    reduces<double>(qccl, MPI_DOUBLE, op, comm);
    reduces<long>(qccl, MPI_LONG, op, comm);
  }
  reduces<signed char>(qccl, MPI_SIGNED_CHAR, MPI_MIN, comm);
  reduces<unsigned short>(qccl, MPI_UNSIGNED_SHORT, MPI_MIN, comm);
  reduces<unsigned>(qccl, MPI_UINT32_T, MPI_MAX, comm);
  compare<double>(qccl, BOTH(Bcast),
                  [&](auto f, auto, auto out) { f(out, part / 2, MPI_C_DOUBLE_COMPLEX, 0, comm); });

  reduces<float>(mpi, MPI_FLOAT, MPI_SUM, comm, 100);
  reduces<int>(mpi, MPI_INT, MPI_BXOR, comm);
  reduces<int>(mpi, MPI_2INT, MPI_MAXLOC, comm, part / 2);
  reduces<float>(mpi, MPI_C_FLOAT_COMPLEX, MPI_PROD, comm, part / 2);
  MPI_Op first = MPI_OP_NULL;
  const auto keep_first = [](void* in, void* out, int* count, MPI_Datatype*) {
    std::copy_n(static_cast<int*>(in), *count, static_cast<int*>(out));
  };
  MPI_Op_create(keep_first, 0, &first);
  reduces<int>(mpi, MPI_INT, first, comm);
  MPI_Op_free(&first);
}

/// Ranks may describe the same values by different datatypes.
void one_rank_has_a_derived_type() {
  const Fresh comm;
  MPI_Datatype every_other = MPI_DATATYPE_NULL;
  MPI_Type_vector(part, 1, 2, MPI_FLOAT, &every_other);
  MPI_Type_commit(&every_other);
  const int count = rank == 1 ? 1 : part;
  MPI_Datatype type = rank == 1 ? every_other : MPI_FLOAT;
  compare<float>(mpi, BOTH(Bcast), [&](auto f, auto, auto out) { f(out, count, type, 0, comm); });
  compare<float>(mpi, BOTH(Allgather), [&](auto f, auto in, auto out) {
    f(in, count, type, out, part, MPI_FLOAT, comm);
  });
  MPI_Type_free(&every_other);

  const int length = part + 1;
  std::vector<int> data(length, rank);
  MPI_Aint address = 0;
  MPI_Get_address(data.data(), &address);
  MPI_Datatype absolute = MPI_DATATYPE_NULL;
  MPI_Type_create_hindexed(1, &length, &address, MPI_INT, &absolute);
  MPI_Type_commit(&absolute);
  rank == 0 ? MPI_Bcast(MPI_BOTTOM, 1, absolute, 1, comm)
            : MPI_Bcast(data.data(), length, MPI_INT, 1, comm);
  expect(std::ranges::count(data, 1) == length, "a broadcast reaches MPI_BOTTOM");
  MPI_Type_free(&absolute);
  sums(qccl, comm);
}

/// `part` floats whose protection a test can change.
struct Pages {
  static constexpr std::size_t bytes = part * sizeof(float);
  ~Pages() { munmap(data, bytes); }
  void allow(int access) const { mprotect(data, bytes, access); }
  float* data = static_cast<float*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

/// Like a GPU's memory, rank 1's cannot be read until MPI has the call.
void unreadable_memory_goes_to_mpi() {
  const Fresh comm;
  const Pages pages;
  std::fill_n(pages.data, part, rank);
  if (rank == 1) pages.allow(PROT_NONE);
  on_reaching_mpi = [&](const void* out) {
    if (out == pages.data) pages.allow(PROT_READ | PROT_WRITE);
  };
  MPI_Allreduce(MPI_IN_PLACE, pages.data, part, MPI_FLOAT, MPI_MAX, comm);
  on_reaching_mpi = nullptr;
  expect(std::count(pages.data, pages.data + part, size - 1) == part, "the maximum is right");
}

void formats() {
  setenv("QCCL_FORMAT", rank == 0 ? "INT8:128" : "int8", 1);
  const Fresh comm;
  std::vector<float> in(part), out(part), right(part);
  for (int i = 0; i < part; ++i) in[i] = std::sin(static_cast<float>(i + rank));
  MPI_Allreduce(in.data(), out.data(), part, MPI_FLOAT, MPI_SUM, comm);
  PMPI_Allreduce(in.data(), right.data(), part, MPI_FLOAT, MPI_SUM, comm);
  float worst = 0;
  for (int i = 0; i < part; ++i) worst = std::max(worst, std::abs(out[i] - right[i]));
  expect(worst > 1e-3 && worst < 2.1 * size / 254, "a sum has the error of int8");
  right = out;
  PMPI_Bcast(right.data(), part, MPI_FLOAT, 0, comm);
  expect(out == right, "all ranks have the same bits");
  reduces<float>(qccl, MPI_FLOAT, MPI_MAX, comm);
  reduces<double>(qccl, MPI_DOUBLE, MPI_SUM, comm);

  // The network's test runs with shared memory off.
  std::vector<float> all(in.size() * size);
  MPI_Allgather(in.data(), part, MPI_FLOAT, all.data(), part, MPI_FLOAT, comm);
  const bool whole = std::equal(in.begin(), in.end(), all.data() + in.size() * rank);
  expect(whole == (std::getenv("QCCL_SHM") == nullptr),
         "a small gather is lossy only on a network");

  const Pages pages;
  std::ranges::copy(in, pages.data);
  if (rank == 0) pages.allow(PROT_READ);
  const auto broadcast = [&] { MPI_Bcast(pages.data, part, MPI_FLOAT, 0, comm); };
  expect(who_ever_runs([&] { return who_runs(pages.data, broadcast); }) == qccl,
         "qccl broadcasts from read-only memory");
  PMPI_Bcast(in.data(), part, MPI_FLOAT, 0, comm);
  expect(std::equal(in.begin(), in.end(), pages.data), "a broadcast is exact in any format");
  unsetenv("QCCL_FORMAT");
}

/// One letter for each of 12 calls, of a size that no other test has: who ran it.
template <class T>
std::string runners_of(MPI_Datatype type, int count) {
  std::vector<T> data(count);
  const auto sum = [&] {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), count, type, MPI_SUM, MPI_COMM_WORLD);
  };
  std::string runners;
  while (runners.size() < 12) runners += who_runs(data.data(), sum) == qccl ? 'q' : 'm';
  return runners;
}

void the_quicker_runs_it() {
  mpi_seconds = 0;
  expect(runners_of<int>(MPI_INT, 3 * part) == "qqqmmmmmmmmm", "MPI wins a tie");
  expect(size == 2 || runners_of<float>(MPI_FLOAT, 3 * part) == "qqqqqqqqqqqq",
         "no clock chooses the order of a float sum");
  mpi_seconds = rank == 1 ? 100 : 0;
  expect(runners_of<int>(MPI_INT, 12 * part) == "qqqmmmqqqqqq", "the slowest rank's time counts");
  mpi_seconds = 100;
}

std::vector<int> handled;
void note_error(MPI_Comm* /*comm*/, int* code, ...) {
  MPI_Error_class(*code, &handled.emplace_back());
}

void errors_reach_the_handler() {
  const Fresh comm;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  MPI_Errhandler_free(&handler);
  std::vector<float> data = values<float>();
  for (const char* format : {"int9", "int4"}) {
    if (rank == 1) setenv("QCCL_FORMAT", format, 1);
    expect(MPI_Allreduce(MPI_IN_PLACE, data.data(), part, MPI_FLOAT, MPI_SUM, comm) == MPI_ERR_ARG,
           "one rank's format fails the call on all");
  }
  unsetenv("QCCL_FORMAT");
  MPI_Bcast(data.data(), part, MPI_FLOAT, size, comm);
  MPI_Bcast(data.data(), -part, MPI_FLOAT, 0, comm);
  MPI_Bcast(data.data(), part, MPI_DATATYPE_NULL, 0, comm);
  expect(handled ==
             std::vector<int>{MPI_ERR_ARG, MPI_ERR_ARG, MPI_ERR_ROOT, MPI_ERR_COUNT, MPI_ERR_TYPE},
         "the handler gets each error once");
  expect(data == values<float>(), "the buffer is unchanged");
  sums(qccl, comm);
}

void communicators_come_and_go() {
  sums(qccl, Fresh());
  const int before = connections_made;
  for (int step = 0; step < 5; ++step) sums(qccl, Fresh());
  expect(connections_made == before, "a freed communicator's connection serves the next");

  // A connection must not serve the same processes in another order.
  MPI_Comm reversed = MPI_COMM_NULL, half = MPI_COMM_NULL, between = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  compare<int>(qccl, BOTH(Allgather), [&](auto f, auto in, auto out) {
    f(in, part, MPI_INT, out, part, MPI_INT, reversed);
  });
  MPI_Comm_free(&reversed);

  MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? 0 : 1, 0, &half);
  sums(rank == 0 || size == 2 ? mpi : qccl, half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0 ? 1 : 0, 0, &between);
  sums(mpi, between);
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);

  // Rank 0 alone has a connection to spare when the second communicator needs one.
  MPI_Comm early = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &early);
  sums(qccl, early);
  const Fresh late;
  if (rank == 0) MPI_Comm_free(&early);
  sums(qccl, late);
  if (rank != 0) MPI_Comm_free(&early);

  // With the world and `late`, 14 more fill the pool.
  const std::vector<Fresh> many(15);
  for (int i = 0; i < 14; ++i) sums(qccl, many[i]);
  sums(mpi, many.back());
}

void attributes_are_not_copied() {
  const auto copy = [](MPI_Comm, int, void*, void*, void*, int*) -> int {
    expect(false, "only the program's own MPI_Comm_dup copies attributes");
    return MPI_ERR_OTHER;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(copy, MPI_COMM_NULL_DELETE_FN, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_WORLD, key, nullptr);
  sums(qccl, MPI_COMM_WORLD);
  expect(connections_made == 1, "the first large call connects");
  MPI_Comm_delete_attr(MPI_COMM_WORLD, key);
  MPI_Comm_free_keyval(&key);
}

/// Rank 1 can join the call only once its send has finished, for which rank 0 has to enter MPI.
void messages_move_during_a_call() {
  const Fresh comm;
  sums(qccl, comm);
  std::vector<int> message(part, rank);
  std::vector<float> most(part, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Irecv(message.data(), part, MPI_INT, 1, MPI_ANY_TAG, comm, &request);
  if (rank == 1) {
    std::this_thread::sleep_for(50ms);
    MPI_Ssend(message.data(), part, MPI_INT, 0, 1, comm);
  }
  // No race has a maximum of floats, so no barrier of MPI's moves the message.
  MPI_Allreduce(MPI_IN_PLACE, most.data(), part, MPI_FLOAT, MPI_MAX, comm);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  expect(std::ranges::count(most, size - 1) == part, "the maximum is right");
  expect(rank > 1 || std::ranges::count(message, 1) == part, "the message arrives");
}

void threads_use_a_communicator_each() {
  const std::vector<Fresh> parents(3);
  std::vector<std::jthread> threads;
  for (const Fresh& parent : parents) {
    threads.emplace_back([&] {
      for (int step = 0; step < 3; ++step) {
        MPI_Comm comm = MPI_COMM_NULL;
        MPI_Comm_dup(parent, &comm);
        sums(qccl, comm);
        MPI_Comm_free(&comm);
      }
    });
  }
}

bool summed_at_finalize = false;

void sum_at_finalize() {
  const auto callback = [](MPI_Comm, int, void*, void*) -> int {
    sums(mpi, MPI_COMM_WORLD);
    summed_at_finalize = true;
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, callback, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  int level = std::string(argv[argc - 1]) == "multiple" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  expect(size >= 2, "the ranks form one job");
  sum_at_finalize();
  attributes_are_not_copied();
  every_collective(false);
  every_collective(true);
  datatypes_and_ops();
  one_rank_has_a_derived_type();
  unreadable_memory_goes_to_mpi();
  formats();
  the_quicker_runs_it();
  errors_reach_the_handler();
  messages_move_during_a_call();
  communicators_come_and_go();
  if (level == MPI_THREAD_MULTIPLE) threads_use_a_communicator_each();
  MPI_Finalize();
  expect(summed_at_finalize, "MPI_Finalize has run the program's callback");
}
