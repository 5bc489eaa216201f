// Errors that the GPU finds after a call has returned, and memory on the wrong side.

#include <atomic>
#include <thread>

#include "harness/probe.hpp"
#include "harness/sample.hpp"
#include "harness/trial.hpp"
#include "qccl/nccl.hpp"
#include "rig.hpp"

namespace qccl::conformance {
namespace {

using namespace std::chrono_literals;

constexpr const char* thrown_at_once = "the call itself throws, as the other cases check";

/// Expects the stream to come free with no help from the application, and then every later call to
/// fail with `words`.
Outcome expect_abort(Context& ctx, Communicator& comm, const std::string& words) {
  ctx.memory().synchronize();
  Outcome outcome = attempt([&] { comm.synchronize(); });
  EXPECT(outcome.broke() && outcome.says(words), "got \"", outcome.message, "\"");
  const Outcome later = attempt([&] { comm.barrier(); });
  EXPECT(later.broke() && later.says(words), "got \"", later.message, "\"");
  return outcome;
}

CASE("GPU: a mismatch aborts, and every rank has its message", .min_ranks = 2,
     .only_on_nccl = thrown_at_once) {
  const std::size_t count = ctx.rank == ctx.last() ? 100 : 200;
  const Tensor data(ctx, DType::float32, Values(count, 1));
  Communicator& comm = ctx.comm();
  attempt([&] { comm.all_reduce(data, ctx.with({.format = int8})); });
  expect_abort(ctx, comm, concat("count: rank 0 has 200, rank ", ctx.last(), " has 100"));
}

CASE("GPU: a bad scale in one replay among good ones fails all ranks", .min_ranks = 2,
     .only_on_nccl = thrown_at_once) {
  const Stream stream = ctx.memory().stream();
  const Sample sample = sample_of({DType::int8, {100}}, ctx.rank);
  const Held mine(ctx, sample);
  const Tensor good(ctx, DType::float32, sample.scales);
  const Tensor bad(ctx, DType::float32, Values{ctx.rank == 1 ? inf : 1.0});
  const Tensor sum(ctx, DType::float32, 100);
  const auto call = [&] { ctx.comm().all_reduce(mine.view(), sum, ctx.with()); };
  call();
  const Graph graph(stream, call);
  for (const Tensor* scale : {&good, &bad, &good}) {
    enqueue_copy(*scale, mine.scales, stream);
    graph.launch(stream);
  }
  expect_abort(ctx, ctx.comm(), "on rank 1, a scale");
}

CASE("GPU: one replay of the wrong graph, among right ones, fails all ranks", .min_ranks = 2,
     .only_on_nccl = thrown_at_once) {
  const Stream stream = ctx.memory().stream();
  const Tensor data(ctx, DType::float32, Values(large / 4, 1));
  for (const bool sends : {false, true}) {
    // Both graphs move the same bytes, so nothing but the vote can tell them apart.
    Communicator& comm = ctx.connect(test_config);
    const auto call = [&](bool odd) {
      const TensorView view(data.view().data(), odd ? DType::int32 : DType::float32, {100}, {},
                            Device::cuda);
      if (!sends)
        return comm.all_reduce(data, ctx.with({.op = odd ? Op::avg : Op::sum, .format = int8}));
      if (ctx.rank < 2)
        ctx.rank == 0 ? comm.send(view, 1, ctx.with()) : comm.recv(view, 0, ctx.with());
    };
    call(false);
    const Graph right(stream, [&] { call(false); }), wrong(stream, [&] { call(true); });
    for (const Graph* graph : {&right, ctx.rank == 1 ? &wrong : &right, &right})
      graph->launch(stream);
    if (!sends || ctx.rank < 2)
      expect_abort(ctx, comm, sends ? "rank 1 has int32" : "rank 1 has AVG");
    ctx.sync();
  }
}

CASE("GPU: a peer's abort ends a warm call, and the application hears before its stream does",
     .min_ranks = 2, .only_on_nccl = thrown_at_once) {
  static std::atomic<int> heard = 0;
  const int before = heard;
  Config config = test_config;
  config.on_gpu_failure = [](const char* /*message*/) {
    std::this_thread::sleep_for(100ms);
    ++heard;
  };
  Communicator& comm = ctx.connect(config);
  const Tensor data(ctx, DType::float32, Values(100, 0));
  comm.all_reduce(data, ctx.with());
  comm.synchronize();
  ctx.sync();
  const auto start = Clock::now();
  if (ctx.rank == 0) comm.all_reduce(data, ctx.with());
  ctx.sync();
  if (ctx.rank == 1) comm.abort();
  if (ctx.rank == 0) {
    ctx.memory().synchronize();
    EXPECT(heard > before);
    EXPECT(attempt([&] { comm.check(); }).kind == Thrown::transport);
  }
  EXPECT(Clock::now() - start < config.timeout / 2);
  ctx.sync();
}

CASE("GPU: a call whose peer aborted while it waited does not pass for a success", .min_ranks = 2,
     .max_ranks = 2, .only_on_nccl = thrown_at_once) {
  const Tensor data(ctx, DType::float32, Values(large, ctx.rank));
  for (const bool sends : {true, false}) {
    Communicator& comm = ctx.connect(test_config);
    const auto call = [&] {
      if (!sends) return comm.broadcast(data, 0, ctx.with());
      ctx.rank == 0 ? comm.send(data, 1, ctx.with()) : comm.recv(data, 0, ctx.with());
    };
    call();
    comm.synchronize();
    ctx.sync();
    if (ctx.rank == 0) {
      call();
      comm.abort();
      ctx.memory().synchronize();
    }
    ctx.sync();
    const Outcome outcome = attempt([&] {
      call();
      comm.synchronize();
    });
    EXPECT(outcome.broke(), "got \"", outcome.message, "\"");
  }
}

CASE("GPU: ranks must capture alike", .min_ranks = 2, .only_on_nccl = thrown_at_once) {
  const Stream stream = ctx.memory().stream();
  const Tensor dense(ctx, DType::float32, Values(100, 1));
  const Tensor strided(ctx, DType::float32, Values(100, 1), Layout::strided);
  for (const bool strides : {false, true}) {
    Communicator& comm = ctx.connect(test_config);
    const auto call = [&] {
      comm.all_reduce(strides && ctx.rank == 1 ? strided : dense, ctx.with());
    };
    call();
    std::optional<Graph> graph;
    if (strides || ctx.rank == 1) graph.emplace(stream, call);
    graph ? graph->launch(stream) : call();
    expect_abort(ctx, comm, strides ? "disagree on strides" : "disagree on capture");
  }
}

CASE("GPU: a transport without sends refuses them, and stays usable", .min_ranks = 2,
     .only_on_nccl = "only NCCL needs communicators for them") {
  Communicator comm(connect_nccl(ctx.world(), {.sends = false}), test_config);
  const Tensor data(ctx, DType::float32, Values(8, 1));
  const Outcome outcome = attempt([&] { comm.send(data, ctx.next(), ctx.with()); });
  EXPECT(outcome.kind == Thrown::argument && outcome.says("NcclConfig::sends"), outcome.message);
  check(ctx, comm, {.bytes = large, .format = int8});
  EXPECT(attempt([&] { connect_nccl(ctx.world(), {.sends = ctx.rank == 0}); }).says("disagree"));
}

CASE("GPU: a peer that skips a replay is a timeout", .min_ranks = 2, .max_ranks = 2,
     .only_on_nccl = thrown_at_once) {
  constexpr Config impatient{.timeout = 1s};
  const Tensor data(ctx, DType::float32, Values(100, 0));
  Communicator& comm = ctx.connect(impatient);
  const auto call = [&] { comm.all_reduce(data, ctx.with({.format = int8})); };
  ctx.sync();
  call();
  const Graph graph(ctx.memory().stream(), call);
  graph.launch(ctx.memory().stream());
  EXPECT(!attempt([&] { comm.synchronize(); }).broke());
  if (ctx.rank == 0) {
    const auto start = Clock::now();
    graph.launch(ctx.memory().stream());
    EXPECT(expect_abort(ctx, comm, "timed out").kind == Thrown::timeout);
    EXPECT(Clock::now() - start >= impatient.timeout, "it gave up early");
  }
  ctx.sync();
}

CASE("GPU: a timeout ends a call while the application is stuck inside CUDA", .min_ranks = 2,
     .max_ranks = 2, .only_on_nccl = thrown_at_once) {
  const Tensor data(ctx, DType::float32, Values(100, 0));
  Communicator& comm = ctx.connect({.timeout = 1s});
  ctx.sync();
  comm.all_reduce(data, ctx.with());  // A call that connects ranks would wait for them.
  if (ctx.rank == 0) {
    void* memory = nullptr;
    must(cudaMalloc(&memory, 1));
    comm.all_reduce(data, ctx.with());
    must(cudaFree(memory));  // It waits for the call, which waits for rank 1.
    expect_abort(ctx, comm, "timed out");
  }
  ctx.sync();
}

CASE("GPU: a destructor ends, with a peer stuck or a graph alive", .min_ranks = 2, .max_ranks = 2,
     .only_on_nccl = "nothing is left on the GPU that waits for a peer") {
  const Tensor data(ctx, DType::float32, Values(100, 0));
  std::optional<Communicator> comm(std::in_place, ctx.transport(), Config{.timeout = 1s});
  const auto start = Clock::now();
  comm->all_reduce(data, ctx.with());
  if (ctx.rank == 0) comm->all_reduce(data, ctx.with());
  if (ctx.rank == 0) comm.reset();
  ctx.sync();

  comm.emplace(ctx.transport(), test_config);
  comm->all_reduce(data, ctx.with());
  const Graph graph(ctx.memory().stream(), [&] { comm->all_reduce(data, ctx.with()); });
  comm.reset();
  EXPECT(Clock::now() - start < test_config.timeout);
}

CASE("GPU: a call that fails halfway leaves its tensors to the stream", .min_ranks = 2,
     .max_ranks = 2) {
  const auto [comm, probe] = connect_probed(ctx, test_config);
  const Tensor data(ctx, DType::int16, Values(large, 1));
  if (ctx.rank == 0) probe->dies_after_bytes = large;
  const Outcome outcome = attempt([&, &comm = comm] {
    comm.all_reduce(data, ctx.with());
    comm.synchronize();
  });
  EXPECT(outcome.broke(), outcome.message);
  data.write(Values(large, 7));
  expect_values(data.values(), Values(large, 7));
}

CASE("GPU: calls on two groups in different orders are an error", .min_ranks = 2, .max_ranks = 2,
     .only_on_nccl = "their messages are kept apart") {
  Communicator twin = ctx.comm().split(0).value();
  const Tensor data(ctx, DType::float32, Values(100, 1));
  attempt([&] { (ctx.rank == 0 ? ctx.comm() : twin).all_reduce(data, ctx.with()); });
  expect_abort(ctx, twin, "another communicator");
}

CASE("GPU: a pointer on the wrong side, or the wrong GPU, is refused") {
  std::vector<float> host(8, 1);
  const Tensor data(ctx, DType::float32, Values(8, 1));
  const auto refuse = [&](void* pointer, Device side, const char* words) {
    const TensorView view(pointer, DType::float32, {8}, {}, side);
    ctx.expect_refusal([&] { ctx.comm().all_reduce(view, ctx.with()); }, {words});
  };
  refuse(host.data(), Device::cuda, "is in host memory");
  refuse(data.view().data(), Device::cpu, "is on GPU");
  if (ctx.world().survives_refusal) {
    ctx.comm().all_reduce(host);
    EXPECT(host == std::vector<float>(8, float(ctx.size)));
  } else {
    refuse(host.data(), Device::cpu, "NCCL serves only GPUs");
  }

  int count = 0;
  must(cudaGetDeviceCount(&count));
  if (count == 1) return;
  void* elsewhere = nullptr;
  {
    const detail::DeviceScope other((detail::current_device() + 1) % count);
    must(cudaMalloc(&elsewhere, 32));
  }
  refuse(elsewhere, Device::cuda, "expected GPU");
  must(cudaFree(elsewhere));
}

CASE("GPU: an application's NCCL communicator gives a transport, and survives our abort",
     .min_ranks = 2, .only_on_nccl = "it needs an NCCL communicator") {
  EXPECT(attempt([] { nccl_transport(ncclComm_t()); }).kind == Thrown::argument);
  for (const int blocking : {1, 0}) {
    ncclUniqueId id{};
    if (ctx.rank == 0) EXPECT(ncclGetUniqueId(&id) == ncclSuccess);
    ctx.exchange(std::string(id.internal, sizeof id))[0].copy(id.internal, sizeof id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    ncclComm_t theirs = nullptr;
    ncclCommInitRankConfig(&theirs, ctx.size, id, ctx.rank, &config);
    {
      Communicator comm(nccl_transport(theirs), test_config);
      check(ctx, comm, {.bytes = large, .format = int8});
      const Tensor data(ctx, DType::float32, Values(ctx.rank + 1, 1));
      attempt([&] { comm.all_reduce(data, ctx.with()); });
      expect_abort(ctx, comm, "count");
    }
    Communicator again(nccl_transport(theirs), test_config);
    EXPECT(ncclCommDestroy(theirs) == ncclSuccess);
    check(ctx, again, {.bytes = large});
  }
}

}  // namespace
}  // namespace qccl::conformance
