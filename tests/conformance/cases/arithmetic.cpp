// The values that calls produce: C1 to C5.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "harness/trial.hpp"
#include "qccl/encode.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

/// Within one message, and past 64 KiB in any float dtype.
constexpr std::array<std::size_t, 2> short_and_padded{700, 33001};

/// `values[rank]` everywhere, and zeros on the ranks that it does not reach.
auto constants(const Values& values) {
  return [values](int rank, std::size_t count) {
    return Values(count, rank < std::ssize(values) ? values[rank] : 0);
  };
}

Values check_values(Context& ctx, const Call& call) {
  const Bytes output = check(ctx, call);
  return decode(call.dtype, output, output.size() / bytes_of(call.dtype));
}

CASE("C1: every dtype and op is exact without a format") {
  for (auto dtype = DType::boolean; dtype <= DType::float64;
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    for (const Op op : {Op::sum, Op::avg, Op::min, Op::max, Op::product}) {
      if (dtype == DType::boolean && op == Op::avg) continue;
      const auto turn = static_cast<std::size_t>(dtype) + static_cast<std::size_t>(op);
      check(ctx, {.dtype = dtype, .count = 67, .op = op, .seed = turn});
      check(ctx, {.collective = reductions[turn % 3],
                  .dtype = dtype,
                  .bytes = 9000,
                  .op = op,
                  .root = ctx.last(),
                  .in_place = turn % 2 == 0});
    }
  }
}

CASE("C1: a format leaves integers, fp64, MIN, MAX and PRODUCT exact") {
  for (const Collective collective : collectives) {
    for (const DType dtype : {DType::int32, DType::float64}) {
      check(ctx, {.collective = collective, .dtype = dtype, .bytes = large, .format = int4});
    }
  }
  for (const Collective collective : reductions) {
    for (const Op op : {Op::min, Op::max, Op::product}) {
      check(ctx, {.collective = collective, .bytes = large, .op = op, .format = int4});
    }
  }
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    for (const Format format : {bf16, fp16}) {
      check(ctx, {.dtype = dtype, .bytes = large, .format = format});
    }
  }
}

CASE("C1: exact movement keeps every bit of every dtype") {
  for (auto dtype = DType::byte; dtype <= DType::float8_e5m2;
       dtype = static_cast<DType>(static_cast<int>(dtype) + 1)) {
    const Note note(to_string(dtype));
    // Random bits include signalling NaNs, subnormals and integers that no double holds.
    const auto bits_from = [&](int rank) {
      const double most = dtype == DType::boolean ? 1 : 255;
      return encode(DType::byte, integers(0, most, bytes_of(dtype, 2051), rank));
    };
    const Tensor mine(ctx, dtype, 2051);
    const Tensor all(ctx, dtype, mine.count() * ctx.size);
    mine.write_bytes(bits_from(ctx.rank));
    ctx.comm().all_gather(mine, all, ctx.with());
    ctx.comm().broadcast(mine, ctx.last(), ctx.with());
    for (int rank = 0; rank < ctx.size; ++rank) {
      EXPECT(all.part(rank * mine.count(), mine.count()).bytes() == bits_from(rank));
    }
    EXPECT(mine.bytes() == bits_from(ctx.last()));
  }
}

CASE("C1: 64-bit integers are reduced as integers") {
  const auto bits_of_number = [](std::uint64_t number) {
    const auto bytes = std::as_bytes(std::span(&number, 1));
    return Bytes(bytes.begin(), bytes.end());
  };
  const std::uint64_t base = (std::uint64_t{1} << 60) + 1;
  const auto ranks = static_cast<std::uint64_t>(ctx.size);
  for (const DType dtype : {DType::int64, DType::uint64}) {
    for (const auto& [op, result] : {std::pair{Op::sum, ranks * (base + ranks - 1)},
                                     {Op::avg, base + ranks - 1},
                                     {Op::min, base},
                                     {Op::max, base + 2 * (ranks - 1)}}) {
      const Tensor data(ctx, dtype, 1);
      data.write_bytes(bits_of_number(base + 2 * static_cast<std::uint64_t>(ctx.rank)));
      ctx.comm().all_reduce(data, ctx.with({.op = op}));
      EXPECT(data.bytes() == bits_of_number(result), to_string(op), " of ", to_string(dtype));
    }
  }
}

CASE("C1: a format applies from exact_below_bytes up", .min_ranks = 2) {
  for (const Collective collective : collectives) {
    // Rounding the size up to whole parts must not reach the threshold.
    const std::size_t under = exact_below_bytes - 4 * (has_parts(collective) ? ctx.size : 1);
    check(ctx, {.collective = collective, .bytes = under, .format = int4});
    Call call{.collective = collective, .bytes = exact_below_bytes};
    const Bytes plain = check(ctx, call);
    call.format = int4;
    const bool compressed = check(ctx, call) != plain;
    EXPECT(compressed || (collective == reduce && ctx.rank != 0), to_string(collective));
  }
}

CASE("C1: exact_below_bytes is a setting", .min_ranks = 2) {
  Config config = test_config;
  config.exact_below_bytes = small;
  Communicator& comm = ctx.connect(config);
  for (const Collective collective : collectives) {
    const std::size_t under = small - 4 * (has_parts(collective) ? ctx.size : 1);
    check(ctx, comm, {.collective = collective, .bytes = under, .format = int4});
    for (const Op op : {Op::sum, Op::avg})
      check(ctx, comm, {.collective = collective, .bytes = small, .op = op, .format = int4});
  }
  for (const Counter& counter : comm.stats())
    EXPECT(counter.calls == 3 && counter.exact.size == 1, to_string(counter.collective));

  // An all_reduce this small has a plan of its own, on which error feedback works as on any.
  const auto input = [](int rank) { return noise(DType::float32, small / 4, rank); };
  const Tensor mine(ctx, DType::float32, input(ctx.rank)), sum(ctx, DType::float32, mine.count());
  constexpr int steps = 50;
  Values missing(mine.count());
  for (int rank = 0; rank < ctx.size; ++rank)
    std::ranges::transform(missing, input(rank), missing.begin(),
                           [](double a, double b) { return a + steps * b; });
  const double largest = std::ranges::max(missing) / steps;
  ErrorFeedback feedback;
  for (int step = 0; step < steps; ++step) {
    comm.all_reduce(mine, sum, ctx.with({.format = int4, .feedback = &feedback}));
    std::ranges::transform(missing, sum.values(), missing.begin(), std::minus());
  }
  EXPECT(std::ranges::all_of(missing, [&](double each) { return std::abs(each) < largest / 2; }));
}

CASE("C2: every format and float dtype gives the same bits on all ranks, within the bound") {
  std::size_t turn = 0;
  for (const Format format : formats()) {
    for (const DType dtype : compressible) {
      // all_reduce, and two of the other five in turn, so that each meets every format and dtype.
      for (const Collective collective :
           {all_reduce, collectives[1 + turn % 5], collectives[1 + (turn + 2) % 5]}) {
        check(ctx, {.collective = collective,
                    .dtype = dtype,
                    .bytes = large + turn,
                    .op = reduces(collective) && turn % 2 == 1 ? Op::avg : Op::sum,
                    .format = {format.encoding, 32 << turn % 4},
                    .root = static_cast<int>(turn) % ctx.size,
                    .in_place = turn % 8 < 4,
                    .seed = turn});
      }
      ++turn;
    }
  }
}

CASE("C3: sums accumulate in fp32, and fp64 in fp64") {
  for (const std::size_t count : short_and_padded) {
    for (const Format format : {exact, bf16}) {
      check(ctx, {.dtype = DType::bfloat16,
                  .count = count,
                  .format = format,
                  .values = constants({256, 1, 1, 1, 1})});
    }
  }
  check(ctx, {.dtype = DType::float16, .count = 9, .values = constants({2048, 1, 1, 1, 1})});
  check(ctx, {.dtype = DType::float64, .count = 9, .values = constants({1, 0x1p-50, 0x1p-51})});
}

CASE("C3: sums are in rank order", .min_ranks = 3) {
  // Element i cancels 2^24 between two ranks of its own, and a 1 survives only outside that span.
  // bf16 holds all of these, so the lossy sum is the exact one.
  const auto ranks = static_cast<std::size_t>(ctx.size);
  const auto cancelling = [ranks](int rank, std::size_t count) {
    Values values(count, 1);
    for (std::size_t i = 0; i < count; ++i) {
      if (i % ranks == static_cast<std::size_t>(rank)) values[i] = 0x1p24;
      if ((i + 1 + i / ranks % (ranks - 1)) % ranks == std::size_t(rank)) values[i] = -0x1p24;
    }
    return values;
  };
  for (const Collective collective : reductions) {
    Call call{.collective = collective, .bytes = large, .root = 1, .values = cancelling};
    const Bytes in_order = check(ctx, call);
    call.format = bf16;
    const bool same = check(ctx, call) == in_order;
    EXPECT(same || !ctx.world().own_exact_sums, to_string(collective));
  }
}

CASE("C3: an owner adds its own part unquantized", .min_ranks = 2) {
  // One rank holds 1 + 2^-12 and another -1. The 2^-12 outlives bf16 only at the block's owner.
  for (const Collective collective : reductions) {
    Values survivals;
    for (int holder = 0; holder < ctx.size; ++holder) {
      Values held(static_cast<std::size_t>(ctx.size));
      held[holder] = 1 + 0x1p-12;
      held[(holder + 1) % ctx.size] = -1;
      const Values sum = check_values(
          ctx,
          {.collective = collective, .bytes = large, .format = bf16, .values = constants(held)});
      survivals.resize(sum.size());
      for (std::size_t i = 0; i < sum.size(); ++i) survivals[i] += sum[i] * 0x1p12;
    }
    const Note note(to_string(collective));
    if (collective != reduce || ctx.rank == 0)
      expect_values(survivals, Values(survivals.size(), 1));
  }
}

CASE("C3: partial sums are never quantized, nor is the result of a reduce", .min_ranks = 2) {
  // bf16 holds each term and, with the last one, their sum; but it holds no sum on the way there.
  Values terms(static_cast<std::size_t>(ctx.size), 0x1p-10);
  terms.front() = 1;
  for (const Collective collective : {reduce, reduce_scatter}) {
    const Values sum = check_values(
        ctx,
        {.collective = collective, .bytes = large, .format = bf16, .values = constants(terms)});
    if (collective == reduce && ctx.rank != 0) continue;
    expect_values(sum, Values(sum.size(), 1 + ctx.last() * 0x1p-10));
  }
  terms.back() = -1;
  const Values sum =
      check_values(ctx, {.bytes = large, .format = bf16, .values = constants(terms)});
  expect_values(sum, Values(sum.size(), (ctx.size - 2) * 0x1p-10));
}

CASE("C4: a format's bound is about half of its step", .max_ranks = 1) {
  // A ramp, finer than any format's steps, in blocks that all reach this far on both sides of zero.
  constexpr float largest = 1 + 0x1p-7F;
  std::vector<float> ramp;
  for (int i = -(1 << 13); i <= 1 << 13; ++i) {
    if (ramp.size() % 128 == 0) ramp.insert(ramp.end(), {-largest, largest});
    ramp.push_back(static_cast<float>(i) * 0x1p-13F);
  }
  for (const Format format : formats()) {
    std::vector<float> decoded(ramp.size());
    qccl::decode(qccl::encode(ramp, format), format, decoded);
    std::ranges::sort(decoded);
    float step = 0;
    for (std::size_t i = 1; i < decoded.size(); ++i)
      step = std::max(step, decoded[i] - decoded[i - 1]);
    EXPECT(error_bound(format) <= 0.6 * step / largest, to_string(format));
  }
  check(ctx, {.bytes = large, .format = int4});
}

CASE("C4: the bound holds from 1e-30 to the largest value, block by block") {
  // Block k is of kind k % 8, on every rank.
  const auto mixed = [&](int rank, std::size_t count) {
    Values values = integers(-1e6, 1e6, count, rank);
    for (std::size_t i = 0; i < count; ++i) {
      const double unit = values[i] * 1e-6;
      const std::array kinds{rank == 0 && i % 128 == 77 ? 1e30 : 1,
                             1.0,
                             0.0,
                             -3.7,
                             unit * 1e-9,
                             std::fabs(unit) * 1e-9,
                             unit * 2e-30,
                             unit * FLT_MAX / ctx.size};
      values[i] = kinds[i / 128 % 8];
    }
    return values;
  };
  check(ctx, {.count = 1024, .format = int8, .values = mixed});
  for (const Format format : formats()) {
    const Values sum = check_values(ctx, {.count = 17000, .format = format, .values = mixed});
    const auto positive = std::span(sum).subspan(5 * std::size_t{128}, 128);
    EXPECT(std::ranges::min(positive) >= 0, "a sign flipped in ", to_string(format));
  }
  for (const std::size_t count : short_and_padded) {
    check(
        ctx,
        {.dtype = DType::bfloat16, .count = count, .format = int8, .values = constants({1, 1e5})});
  }
}

CASE("C4: the largest value stays finite, and AVG never overflows") {
  for (const DType dtype : compressible) {
    const double highest = limits_of(dtype).highest;
    const auto extremes = [highest](int, std::size_t count) {
      Values values(count, highest);
      // Blocks of both signs, and blocks that are not symmetric about zero.
      for (std::size_t i = 0; i < count; i += 3) values[i] *= std::array{1., -1., -.3}[i / 128 % 3];
      for (std::size_t i = count / 2; i < count; ++i) values[i] = -values[i];
      return values;
    };
    Call call{.dtype = dtype, .bytes = small, .op = Op::avg, .values = extremes};
    if (ctx.world().own_exact_sums) check(ctx, call);
    call.bytes = large;
    for (const Format format : formats()) {
      call.format = format;
      check(ctx, call);
      check(ctx, {.collective = broadcast,
                  .dtype = dtype,
                  .bytes = large,
                  .format = format,
                  .values = extremes});
    }
  }
  for (const DType dtype : {DType::int8, DType::uint8, DType::int32, DType::float64}) {
    if (!ctx.world().own_exact_sums) break;
    const Values highest(5, limits_of(dtype).highest * (dtype == DType::float64 ? 0.75 : 1));
    const Tensor data(ctx, dtype, highest);
    ctx.comm().all_reduce(data, ctx.with({.op = Op::avg}));
    expect_values(data.values(), Expected(5, {highest[0], highest[0] * 1e-15}));
  }
}

CASE("C4: fp16 loses neither large nor tiny means") {
  for (const std::size_t count : short_and_padded) {
    check(ctx, {.count = count, .op = Op::avg, .format = fp16, .values = constants({70000, 1})});
    for (const double value : {60000.0, 0x1p-24}) {
      for (const Format format : {fp16, int8}) {
        if (!ctx.world().own_exact_sums && (format == fp16 || count < 1000)) continue;
        const Values mean = check_values(ctx, {.dtype = DType::float16,
                                               .count = count,
                                               .op = Op::avg,
                                               .format = format,
                                               .values = constants(Values(ctx.size, value))});
        if (format == fp16 || value < 1) expect_values(mean, Values(count, value));
      }
    }
  }
}

CASE("C4: a SUM that only quantization would overflow stays finite", .min_ranks = 2) {
  for (const DType dtype : compressible) {
    // The first and last ranks share out the largest value, a little short, in ratios that vary.
    const auto shares = [&](int rank, std::size_t count) {
      Values values = integers(0, 255, count, 0);
      for (double& value : values) {
        const double share = rank == 0 ? value : rank == ctx.last() ? 255 - value : 0;
        value = share / 255 * limits_of(dtype).highest * (1 - 2 * limits_of(dtype).roundoff);
      }
      return values;
    };
    for (std::size_t i = 0; i < formats().size(); ++i) {
      check(ctx, {.collective = i % 3 == 2 ? reduce_scatter : all_reduce,
                  .dtype = dtype,
                  .bytes = large,
                  .format = formats()[i],
                  .values = shares});
    }
  }
}

CASE("C4: a SUM that truly overflows is not finite", .min_ranks = 2) {
  for (const DType dtype : compressible) {
    const auto overflowing = [dtype](int rank, std::size_t count) {
      Values values = noise(dtype, count, rank);
      values[200] = limits_of(dtype).highest * 0.9;
      values[count - 1] = -values[200];
      return values;
    };
    for (const Format format : {exact, bf16, int8, int4}) {
      check(ctx, {.dtype = dtype, .bytes = large, .format = format, .values = overflowing});
    }
  }
}

/// Noise, with a NaN, an Inf and a -Inf far apart, each on a rank of its own if there are enough.
auto spoiled(DType dtype, int ranks) {
  return [=](int rank, std::size_t count) {
    Values values = noise(dtype, count, rank);
    if (rank == ranks - 1) values[3] = not_a_number;
    if (rank == 0) values[count / 2] = inf;
    if (rank == ranks / 2) values[count - 1] = -inf;
    return values;
  };
}

CASE("C5: a NaN or Inf reaches every receiver and spoils only its block") {
  std::size_t turn = 0;
  std::vector all{exact};
  all.insert(all.end(), formats().begin(), formats().end());
  for (const Format format : all) {
    for (const Collective collective : {all_reduce, collectives[1 + turn % 5]}) {
      const DType dtype = collective == all_reduce ? DType::float32 : compressible[turn % 3];
      Call call{.collective = collective,
                .dtype = dtype,
                .bytes = collective == all_reduce ? 2 * large : large,
                .op = reduces(collective) && turn % 2 == 1 ? Op::avg : Op::sum,
                .format = format,
                .values = spoiled(dtype, ctx.size)};
      check(ctx, call);
      call.values = {};
      check(ctx, call);
    }
    ++turn;
  }
  check(ctx, {.bytes = small, .format = int8, .values = spoiled(DType::float32, ctx.size)});
}

CASE("C5: a spoiled block has one form, whatever NaN spoiled it", .min_ranks = 2) {
  for (const Format format : formats()) {
    std::vector<Bytes> results;
    // All ones, which rounding to bf16 would carry into the sign; and a signalling NaN whose
    // payload lies in the bits that 16-bit formats drop.
    for (const double bits : {0x7fffffffU, 0xff800001U}) {
      const Tensor data(ctx, DType::float32, noise(DType::float32, 17000, ctx.rank));
      if (ctx.rank == ctx.last())
        data.part(130, 1).write_bytes(encode(DType::uint32, Values{bits}));
      ctx.comm().all_reduce(data, ctx.with({.format = format}));
      EXPECT(!std::isfinite(data.values()[130]), to_string(format));
      results.push_back(data.bytes());
    }
    EXPECT(results[0] == results[1], to_string(format));
    ctx.expect_shared(to_string(format), digest(results[0]));
  }
}

CASE("C5: MIN and MAX propagate NaN and order Inf") {
  // Digit r of i, in base 4, picks the value of rank r.
  const auto combinations = [](int rank, std::size_t count) {
    Values values(count);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = std::array{1.5 - rank, inf, -inf, not_a_number}[i >> (rank % 4 * 2) & 3];
    }
    return values;
  };
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float32, DType::float64}) {
    for (const Op op : {Op::min, Op::max}) {
      for (const Collective collective : reductions) {
        check(ctx, {.collective = collective,
                    .dtype = dtype,
                    .count = 259,
                    .op = op,
                    .values = combinations});
      }
    }
  }
}

}  // namespace
}  // namespace qccl::conformance
