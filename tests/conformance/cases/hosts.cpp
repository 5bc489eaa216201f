// Ranks on several hosts, many ranks, and the format that chooses for itself.

#include <cmath>

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

/// Hosts of two, with a lone rank last if the size is odd.
std::vector<int> hosts_of(int size) { return two_level_layouts(size)[0]; }

Communicator& on_hosts(Context& ctx, const std::vector<int>& hosts) {
  const std::string name = concat("host ", hosts[ctx.rank]);
  Config config = test_config;
  config.host = name;
  config.link_speed = 1e15;
  return ctx.connect(config);
}

/// Each rank's tensor holds one value throughout.
Values reduce_constants(Context& ctx, Communicator& comm, DType dtype, double mine,
                        Options options) {
  const Tensor data(ctx, dtype, Values(large, mine));
  comm.all_reduce(data, ctx.with(options));
  return data.values();
}

CASE("hosts: every collective is right on two levels", .min_ranks = 3) {
  std::size_t turn = 0;
  for (const std::vector<int>& hosts : two_level_layouts(ctx.size)) {
    Communicator& comm = on_hosts(ctx, hosts);
    for (const Collective collective : collectives) {
      for (const Format format : {exact, exact, formats()[turn % formats().size()], int8}) {
        ++turn;
        const bool in_place = turn % 5 < 2;
        const Layout layout = turn % 7 < 2 ? Layout::strided : Layout::dense;
        check(ctx, comm,
              {.collective = collective,
               .dtype = compressible[turn % 3],
               .bytes = large,
               .op = reduces(collective) && turn % 2 == 0 ? Op::avg : Op::sum,
               .format = format,
               .root = static_cast<int>(turn) % ctx.size,
               .in_place = in_place,
               .input = layout,
               .output = layout,
               .seed = turn,
               .hosts = hosts});
      }
    }
    for (const Collective collective : parted) {
      check(ctx, comm,
            {.collective = collective,
             .format = int8,
             .parts = [](int from, int to) { return std::size_t{9001} * ((from + to) / 2 % 3); },
             .seed = ++turn,
             .hosts = hosts});
    }
    for (const auto& [dtype, op] : {std::pair(DType::int16, Op::sum),
                                    {DType::float16, Op::max},
                                    {DType::float64, Op::sum},
                                    {DType::int32, Op::avg}}) {
      check(ctx, comm, {.dtype = dtype, .bytes = large, .op = op, .seed = ++turn, .hosts = hosts});
    }
  }
}

constexpr const char* nccl_sums = "exact sums are NCCL's";

CASE("hosts: sums are in fp32, inside each host first", .min_ranks = 4, .max_ranks = 4,
     .not_on_nccl = nccl_sums) {
  Communicator& comm = on_hosts(ctx, hosts_of(4));
  const Options exactly{.format = automatic};
  // In rank order alone, the first sum would lose both ones.
  expect_values(reduce_constants(ctx, comm, DType::float32,
                                 std::array{0x1p24, 0., 1., 1.}[ctx.rank], exactly),
                Values(large, 0x1p24 + 2));
  // Rounded to bf16, the first host's 257 would be 256.
  expect_values(
      reduce_constants(ctx, comm, DType::bfloat16, std::array{256., 1., 1., 0.}[ctx.rank], exactly),
      Values(large, 258));
}

CASE("hosts: sums are in order at both levels, whoever owns the shard", .min_ranks = 7,
     .max_ranks = 7, .not_on_nccl = nccl_sums) {
  Communicator& comm = on_hosts(ctx, {0, 0, 0, 1, 1, 2, 2});
  // The one survives only if it is added last: among a host's ranks, and then among the hosts.
  for (const auto& terms : {std::array{0x1p24, -0x1p24, 1., 0., 0., 0., 0.},
                            std::array{0x1p24, 0., 0., -0x1p24, 0., 1., 0.}}) {
    expect_values(
        reduce_constants(ctx, comm, DType::float32, terms[ctx.rank], {.format = automatic}),
        Values(large, 1));
  }
}

CASE("hosts: only the whole sum can overflow", .min_ranks = 4, .max_ranks = 4) {
  Communicator& comm = on_hosts(ctx, hosts_of(4));
  for (const Format format : {int8, int4}) {
    const auto near = [&](double value, double reach) {
      return Expected(large, {value, 2 * error_bound(format) * reach});
    };
    const double cancelling = std::array{60000., 60000., -60000., 0.}[ctx.rank];
    expect_values(reduce_constants(ctx, comm, DType::float16, cancelling, {.format = format}),
                  near(60000, 180000));
    expect_values(reduce_constants(ctx, comm, DType::float16, 16376, {.format = format}),
                  near(65504, 65504));
    expect_values(reduce_constants(ctx, comm, DType::float16, 30000, {.format = format}),
                  Expected(large, {inf, 1}));
    expect_values(
        reduce_constants(ctx, comm, DType::float32, 0x1p127, {.op = Op::avg, .format = format}),
        near(0x1p127, 0x1p127));
    expect_values(
        reduce_constants(ctx, comm, DType::float16, 0x1p-24, {.op = Op::avg, .format = format}),
        Values(large, 0x1p-24));
  }
}

CASE("hosts: error feedback holds all that the sum has lost", .min_ranks = 3) {
  Communicator& comm = on_hosts(ctx, hosts_of(ctx.size));
  constexpr std::size_t count = 9001;
  constexpr int steps = 3;
  const auto input_of = [](int rank) {
    Values values(count);
    for (std::size_t i = 0; i < count; ++i)
      values[i] = static_cast<float>(std::sin(double(i) * (rank + 1.5)));
    return values;
  };
  for (const Op op : {Op::sum, Op::avg}) {
    const Tensor input(ctx, DType::float32, input_of(ctx.rank));
    const Tensor output(ctx, DType::float32, count);
    ErrorFeedback feedback;
    // A residual from a flat plan is on ranks that the two-level one does not encode on.
    Values total(count);
    for (int step = 0; step < steps; ++step) {
      (step == 0 ? ctx.comm() : comm)
          .all_reduce(input, output, ctx.with({.op = op, .format = int4, .feedback = &feedback}));
      const Values result = output.values();
      for (std::size_t i = 0; i < count; ++i)
        total[i] += result[i] * (op == Op::avg ? ctx.size : 1);
    }
    expect_values(input.values(), input_of(ctx.rank));

    const std::vector<float> residual = feedback.values();
    Expected sent(count, {0, 1e-4});
    int rank = 0;
    for (const Values& theirs : ctx.exchange(Values(residual.begin(), residual.end()))) {
      const Values values = input_of(rank++);
      for (std::size_t i = 0; i < count; ++i) sent[i].value += steps * values[i] - theirs[i];
    }
    expect_values(total, sent);
  }
}

CASE("many ranks: every collective is right, small and large", .min_ranks = 9) {
  std::size_t turn = 0;
  for (const Collective collective : collectives) {
    for (const std::size_t bytes : {std::size_t{16}, small, large}) {
      if (collective == all_to_all && bytes == large) continue;
      check(ctx, {.collective = collective,
                  .bytes = bytes,
                  .format = int8,
                  .root = static_cast<int>(++turn) % ctx.size});
    }
  }
  Trial(ctx, ctx.comm(), {.count = ctx.rank == 5 ? 8U : 4U}).expect_refusal({"count", "8", "4"});
}

CASE("auto: the link's speed decides, and the counters say how", .min_ranks = 2) {
  for (const double link_speed : {1e9, 1e15}) {
    Config config = test_config;
    config.link_speed = link_speed;
    Communicator& comm = ctx.connect(config);
    const bool slow = link_speed == 1e9;
    Trial trial(ctx, comm, {.bytes = 4 * large, .format = slow ? int8 : exact});
    trial.tamper = [](auto&, auto&, Options& options) { options.format = automatic; };
    trial.run();
    trial.verify();
    const Counter counter = comm.stats().at(0);
    EXPECT(counter.format == automatic && counter.exact.link == (slow ? 0 : 1));
    EXPECT((counter.wire_bytes < 2 * large) == slow, counter.wire_bytes);
  }
}

CASE("auto: ranks that measure the link choose alike", .min_ranks = 2) {
  for (int call = 0; call < 2; ++call) {
    // int8's bound covers either choice.
    Trial trial(ctx, ctx.comm(), {.bytes = 4 * large, .format = int8, .seed = std::size_t(call)});
    trial.tamper = [](auto&, auto&, Options& options) { options.format = automatic; };
    trial.run();
    trial.verify();
  }
  const Counter counter = ctx.comm().stats().at(0);
  EXPECT(counter.calls == 2 && counter.exact.link != 1 && counter.wire_bytes < 20 * large);
  ctx.expect_shared("the choice", counter.exact.link);
}

}  // namespace
}  // namespace qccl::conformance
