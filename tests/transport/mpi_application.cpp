// qccl inside a program that uses MPI itself. Each scenario starts MPI in its own way, so the
// argument names one. It runs on two ranks, and "hosts" on three.

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "qccl/mpi.hpp"
#include "qccl/qccl.hpp"

namespace {

using namespace std::chrono_literals;
using qccl::Communicator;

[[maybe_unused]] constexpr int skipped = 77;

/// What MPI_Comm_get_attr says of MPI_TAG_UB, unless it is 0.
int tag_bound = 0;
/// The one thread that may be inside MPI, if there is such a rule.
std::atomic<std::thread::id> only_thread;
std::atomic<int> probes = 0;

void expect(bool holds, const std::string& claim) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", claim.c_str());
  std::_Exit(1);
}

}  // namespace

// These take the library's place, as the profiling interface allows.

extern "C" int MPI_Iprobe(int source, int tag, MPI_Comm comm, int* flag, MPI_Status* status) {
  const std::thread::id only = only_thread;
  expect(only == std::thread::id() || only == std::this_thread::get_id(), "the thread level holds");
  ++probes;
  return PMPI_Iprobe(source, tag, comm, flag, status);
}

extern "C" int MPI_Comm_get_attr(MPI_Comm comm, int comm_keyval, void* attribute_val, int* flag) {
  const int code = PMPI_Comm_get_attr(comm, comm_keyval, attribute_val, flag);
  if (comm_keyval == MPI_TAG_UB && *flag != 0 && tag_bound != 0)
    *static_cast<int**>(attribute_val) = &tag_bound;
  return code;
}

extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  expect(tag_bound == 0 || tag <= tag_bound, "tags stay within MPI_TAG_UB");
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

namespace {

using Sum = std::function<void(std::vector<int>&)>;

void check_sum(int rank, const Sum& sum) {
  std::vector<int> values(100, rank + 1);
  sum(values);
  expect(values == std::vector<int>(100, 3), "the sum of two ranks is right");
}

void check_sum(Communicator& comm) {
  check_sum(comm.rank(), [&](auto& values) { comm.all_reduce(values); });
}

/// Rank 1 can join the sum only once its send has finished, for which rank 0 has to enter MPI.
void sum_behind_a_send(int rank, const Sum& sum) {
  std::vector<char> message(1 << 20, static_cast<char>(rank));
  const int bytes = static_cast<int>(message.size());
  if (rank == 0) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(message.data(), bytes, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
    check_sum(rank, sum);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else {
    std::this_thread::sleep_for(100ms);
    MPI_Send(message.data(), bytes, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
    check_sum(rank, sum);
  }
  expect(std::ranges::count(message, 1) == bytes, "the application's message arrives");
}

void waits_move_messages(int level) {
  if (level != MPI_THREAD_MULTIPLE) only_thread = std::this_thread::get_id();
  Communicator comm(qccl::mpi_transport(MPI_COMM_WORLD), {.timeout = 10s});
  const int rank = comm.rank();
  sum_behind_a_send(rank, [](auto& values) {
    MPI_Allreduce(MPI_IN_PLACE, values.data(), 100, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  });
  sum_behind_a_send(rank, [&](auto& values) { comm.all_reduce(values); });
  sum_behind_a_send(rank, [&](auto& values) { comm.all_reduce_async(values).wait(); });
  sum_behind_a_send(rank, [&](auto& values) {
    for (qccl::Request request = comm.all_reduce_async(values); !request.test();) {
      std::this_thread::yield();
    }
  });
  if (level != MPI_THREAD_FUNNELED) return;
  // Shared memory carries everything, so another thread may make calls, but must stay out of MPI.
  std::jthread([&] {
    if (rank == 1) std::this_thread::sleep_for(50ms);
    check_sum(comm);
  }).join();
}

/// With a second host the caller's thread runs requests, and a neighbour's message needs no MPI.
void waits_for_neighbours_enter_mpi() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  qccl::Config config;
  config.host = rank < 2 ? "near" : "far";
  Communicator comm(qccl::mpi_transport(MPI_COMM_WORLD), config);
  std::vector<int> values(100, rank);
  if (rank == 0) {
    probes = 0;
    comm.recv_async(values, 1).wait();
    expect(values == std::vector<int>(100, 1), "the neighbour's message arrives");
    expect(probes >= 100, "the wait enters MPI, and more often than to look for lost peers");
  } else if (rank == 1) {
    std::this_thread::sleep_for(1s);
    comm.send(values, 0);
  }
  comm.barrier();
}

void tags_run_out() {
  tag_bound = 32767;
  Communicator comm(qccl::mpi_transport(MPI_COMM_WORLD), {.shared_memory = false});
  int made = 1;
  try {
    for (; made <= tag_bound; ++made) {
      Communicator part = comm.split(0).value();
      check_sum(part);
    }
  } catch (const qccl::ArgumentError& error) {
    expect(std::string(error.what()).find("at most 10922 communicators") != std::string::npos,
           error.what());
  }
  expect(made == tag_bound / 3, "a third of the bound on tags can be made");
  check_sum(comm);
}

/// qccl cannot free the duplicate of an aborted transport. MPICH has room for 2,048.
void communicators_run_out() {
  int failed = 0;
  for (int made = 0; made < 2100 && failed == 0; ++made) {
    try {
      qccl::mpi_transport(MPI_COMM_WORLD)->abort();
    } catch (const qccl::TransportError& error) {
      expect(std::string(error.what()).find("MPI_Comm_create") != std::string::npos, error.what());
      failed = 1;
    }
  }
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  expect(handler == MPI_ERRORS_ARE_FATAL, "the application keeps its error handler");
  MPI_Errhandler_free(&handler);
  MPI_Allreduce(MPI_IN_PLACE, &failed, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  expect(failed != 1, "both ranks hear of it, or neither");
}

int use_a_session() {
#if MPI_VERSION >= 4
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm parent = MPI_COMM_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm_create_from_group(group, "qccl", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &parent);
  MPI_Group_free(&group);
  for (const bool shared_memory : {true, false}) {
    Communicator comm(qccl::mpi_transport(parent), {.shared_memory = shared_memory});
    if (comm.rank() == 1) std::this_thread::sleep_for(20ms);
    check_sum(comm);
    if (comm.rank() == 1) std::this_thread::sleep_for(20ms);
  }
  MPI_Comm_free(&parent);
  return MPI_Session_finalize(&session);
#else
  return skipped;
#endif
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, int> levels{{"single", MPI_THREAD_SINGLE},
                                          {"funneled", MPI_THREAD_FUNNELED},
                                          {"serialized", MPI_THREAD_SERIALIZED},
                                          {"multiple", MPI_THREAD_MULTIPLE}};
  const std::string scenario = argc == 2 ? argv[1] : "";
  if (scenario == "session") return use_a_session();

  int level = levels.contains(scenario) ? levels.at(scenario) : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  expect(size >= 2, "the ranks form one job");
  if (scenario == "hosts") {
    waits_for_neighbours_enter_mpi();
  } else if (scenario == "tags") {
    tags_run_out();
  } else if (scenario == "exhaustion") {
    communicators_run_out();
  } else {
    expect(levels.contains(scenario), "the argument names a scenario");
    waits_move_messages(level);
  }
  return MPI_Finalize();
}
