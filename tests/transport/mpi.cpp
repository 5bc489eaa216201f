#include "qccl/mpi.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "support/catch.hpp"
#include "support/session.hpp"
#include "transport/world.hpp"

namespace {

std::atomic<int> largest_tag = 0;

}  // namespace

// Takes the library's place, as the profiling interface allows.
extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                         MPI_Comm comm, MPI_Request* request) {
  largest_tag = std::max(largest_tag.load(), tag);
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}

namespace qccl::test {

World make_world() {
  auto mine = mpi_transport(MPI_COMM_WORLD);
  REQUIRE(mine->size() == world_size);
  World world(world_size);
  const int rank = mine->rank();
  world[rank] = std::move(mine);
  return world;
}

void synchronize() { MPI_Barrier(MPI_COMM_WORLD); }

namespace {

TEST_CASE("null communicators and intercommunicators are refused") {
  CHECK_THROWS_WITH(mpi_transport(MPI_COMM_NULL), ContainsSubstring("MPI_COMM_NULL"));
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm side = MPI_COMM_NULL;
  MPI_Comm bridge = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank == 0 ? 0 : 1, 0, &side);
  MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank == 0 ? 1 : 0, 0, &bridge);
  CHECK_THROWS_WITH(mpi_transport(bridge), ContainsSubstring("intercommunicator"));
  MPI_Comm_free(&bridge);
  MPI_Comm_free(&side);
}

TEST_CASE("the application's messages stay apart from the transport's") {
  const World world = make_world();
  Bytes theirs = pattern(8, 1);
  Bytes ours = pattern(8, 2);
  Bytes received(8);
  if (world[0]) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(theirs.data(), 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    CHECK(send(*world[0], 1, ours)->wait(patiently()));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  } else if (world[1]) {
    REQUIRE(receive(*world[1], 0, received)->wait(patiently()));
    CHECK((received == ours));
    MPI_Recv(received.data(), 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK((received == theirs));
  }
}

TEST_CASE("a transport's own messages have tags that every MPI accepts") {
  largest_tag = -1;
  make_world();
  CHECK(largest_tag >= 0);
  CHECK(largest_tag <= 32767);
}

TEST_CASE("an error of MPI's is thrown, and does not end the job") {
  const World world = make_world();
  Bytes bytes(16);
  if (world[0]) CHECK(send(*world[0], 1, bytes)->wait(patiently()));
  if (world[1]) {
    CHECK_THROWS_WITH(receive(*world[1], 0, {bytes.data(), 8})->wait(patiently()),
                      ContainsSubstring("a receive from rank 0 failed"));
  }
}

TEST_CASE("staging outlives a send that was abandoned") {
  World world = make_world();
  const Bytes expected = pattern(40 << 20, 1);  // So large that freeing it would unmap it.
  if (world[0]) {
    const auto staging = world[0]->allocate(expected.size());
    std::copy(expected.begin(), expected.end(), staging.get());
    CHECK_FALSE(send(*world[0], 1, {staging.get(), expected.size()})->wait({}));
  }
  world[0].reset();
  synchronize();
  if (world[1]) {
    Bytes received(expected.size());
    REQUIRE(receive(*world[1], 0, received)->wait(patiently()));
    CHECK((received == expected));
  }
  synchronize();
}

template <class Error, class Call>
bool throws(const std::string& text, Call call) {
  try {
    call();
  } catch (const Error& error) {
    return std::string(error.what()).find(text) != std::string::npos;
  }
  return false;
}

}  // namespace
}  // namespace qccl::test

// What needs MPI not to be running is checked here, around the Catch2 session. Given the one
// argument "funneled", the program asks for that thread level and checks only those things.
int main(int argc, char** argv) {
  using namespace qccl;
  using namespace qccl::test;
  int status = 0;
  const auto expect = [&](bool holds, const char* claim) {
    if (holds) return;
    std::fprintf(stderr, "FAILED: %s\n", claim);
    status = 1;
  };
  const auto make = [] { return mpi_transport(MPI_COMM_WORLD); };
  const bool funneled = argc == 2 && argv[1] == std::string("funneled");

  expect(throws<ArgumentError>("not initialized", make), "refused before MPI_Init");
  int level = 0;
  MPI_Init_thread(&argc, &argv, funneled ? MPI_THREAD_FUNNELED : MPI_THREAD_MULTIPLE, &level);
  const auto survivor = make();
  const char* ranks = std::getenv("QCCL_TEST_RANKS");
  expect(ranks == nullptr || survivor->size() == std::atoi(ranks), "all ranks form one job");
  expect(survivor->traits().concurrent == (level == MPI_THREAD_MULTIPLE), "concurrent if MPI is");
  if (!funneled) status |= run_tests(argc, argv);
  MPI_Finalize();
  expect(throws<ArgumentError>("finalized", make), "refused after MPI_Finalize");
  expect(throws<TransportError>("finalized", [&] { survivor->post({}); }), "no late posts");
  return status;
}
