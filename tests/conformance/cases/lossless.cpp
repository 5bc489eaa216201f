// The lossless stage. CTest also runs every other case with it forced on.

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "harness/probe.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

constexpr const char* fixed_rate = "NCCL sends at a fixed rate";

/// Values of 8 significant bits, as gradients have under autocast.
Values short_values(int rank, std::size_t count) {
  std::minstd_rand random(rank + 1);
  std::normal_distribution<double> normal;
  Values values(count);
  for (double& value : values) {
    int exponent = 0;
    const double fraction = std::frexp(normal(random), &exponent);
    value = std::ldexp(std::round(256 * fraction), exponent - 8);
  }
  return values;
}

struct Sent {
  std::int64_t wire = 0, saved = 0;
  std::size_t digest = 0;
};

/// What `call` makes this rank send, which is what its counters must say.
Sent sent_by(const Probed& probed, const std::function<std::size_t()>& call) {
  probed.comm.reset_stats();
  const std::size_t before = probed.probe->sent_bytes;
  Sent sent{.digest = call()};
  for (const Counter& counter : probed.comm.stats()) {
    sent.wire += static_cast<std::int64_t>(counter.wire_bytes);
    sent.saved += counter.saved_bytes;
  }
  EXPECT(std::cmp_equal(sent.wire, probed.probe->sent_bytes - before), sent.wire);
  return sent;
}

Sent sent_by(Context& ctx, const Probed& probed, const Call& call) {
  return sent_by(probed, [&] {
    Trial trial(ctx, probed.comm, call);
    trial.run();
    return digest(trial.output().bytes());
  });
}

Probed connect_with(Context& ctx, std::optional<bool> lossless) {
  return connect_probed(
      ctx, {.timeout = test_config.timeout, .chunk_bytes = 32 << 10, .lossless = lossless});
}

/// The share of the ranks' bytes that was saved.
double share_saved(Context& ctx, const Sent& sent) {
  double wire = 0, saved = 0;
  for (const Values& each : ctx.exchange(Values{double(sent.wire), double(sent.saved)})) {
    wire += each[0];
    saved += each[1];
  }
  return saved / (wire + saved);
}

CASE("lossless: it changes no bit, and the counters show what it saved", .min_ranks = 2,
     .max_ranks = 4, .not_on_nccl = fixed_rate) {
  const Probed off = connect_with(ctx, false), on = connect_with(ctx, true);
  const Probed mixed = connect_with(ctx, ctx.rank == 0   ? std::optional(true)
                                         : ctx.rank == 1 ? std::optional(false)
                                                         : std::nullopt);
  for (const Collective collective : collectives) {
    // The smallest rides in an envelope.
    for (const auto& [format, count] : {std::pair(exact, 1500), {exact, 40000}, {int3, 40000}}) {
      const Note note(to_string(collective), " of ", count, " in ", to_string(format));
      const Call call{.collective = collective,
                      .count = std::size_t(count),
                      .format = format,
                      .in_place = collective == Collective::all_reduce,
                      .values = short_values};
      const Sent plain = sent_by(ctx, off, call), framed = sent_by(ctx, on, call);
      EXPECT(plain.saved == 0 && framed.wire + framed.saved == plain.wire);
      const double share = share_saved(ctx, framed);
      EXPECT(share > (format == exact ? 0.4 : 0.1), share);
      const Sent some = sent_by(ctx, mixed, call);
      EXPECT(framed.digest == plain.digest && some.digest == plain.digest);
      EXPECT(ctx.rank != 0 || plain.wire < 4096 || some.saved > 0);
    }
  }
}

CASE("lossless: sends and quantized tensors shrink too, and noise grows by under 1%",
     .min_ranks = 2, .max_ranks = 2, .not_on_nccl = fixed_rate) {
  const Probed on = connect_with(ctx, true);
  constexpr std::size_t count = 50003;
  const auto share_of = [&](DType dtype, const Bytes& bytes, bool quantized) {
    const Tensor data(ctx, dtype, bytes.size() / bytes_of(dtype)),
        scale(ctx, DType::float32, Values{2});
    if (ctx.rank == 0) data.write_bytes(bytes);
    const Sent sent = sent_by(on, [&] {
      const QuantizedView codes{.data = data.view(), .scale = scale.view()};
      if (quantized) on.comm.broadcast(codes, 0, ctx.with());
      if (!quantized)
        ctx.rank == 0 ? on.comm.send(data, 1, ctx.with()) : on.comm.recv(data, 0, ctx.with());
      return 0;
    });
    EXPECT(data.bytes() == bytes);
    return share_saved(ctx, sent);
  };
  Values values = short_values(0, count);
  EXPECT(share_of(DType::bfloat16, encode(DType::bfloat16, values), false) > 0.3);
  for (double& value : values) value = std::round(16 * value);
  EXPECT(share_of(DType::int8, encode(DType::int8, values), true) > 0.18);
  EXPECT(share_of(DType::float8_e4m3fn, encode(DType::float8_e4m3fn, values), true) > 0.1);
  Bytes noise(4 * count);
  std::ranges::generate(noise, [random = std::mt19937()]() mutable { return std::byte(random()); });
  EXPECT(share_of(DType::float32, noise, false) > -0.001);
}

CASE("lossless: frames that are stored whole fit beside slots of two widths", .min_ranks = 3,
     .max_ranks = 3, .not_on_nccl = fixed_rate) {
  const Probed mixed = connect_with(ctx, ctx.rank == 0);
  const Tensor input(ctx, DType::bfloat16, Values(90000, ctx.rank + 1));
  const Tensor output(ctx, DType::float32, input.count());
  mixed.comm.all_reduce(input, output, ctx.with());
  expect_values(output.values(), Values(input.count(), 6));
}

CASE("lossless: an average travels as its sum, and is divided after the wire", .min_ranks = 3,
     .max_ranks = 3, .not_on_nccl = fixed_rate) {
  const Probed on = connect_with(ctx, true);
  const auto wire = [&](Op op) {
    return sent_by(ctx, on, {.count = 60000, .op = op, .values = short_values}).wire;
  };
  const std::int64_t sum = wire(Op::sum), average = wire(Op::avg);
  EXPECT(100 * average < 102 * sum, average, " against ", sum);
}

}  // namespace
}  // namespace qccl::conformance
