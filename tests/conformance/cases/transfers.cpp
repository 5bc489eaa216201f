// Lossy sends, and the broadcast whose root takes no output.

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

/// Passes each rank's tensor to the next.
void pass_on(Context& ctx, Communicator& comm, const Tensor& input, const Tensor& output,
             Format format) {
  Request sending = comm.send_async(input, ctx.next(), ctx.with({.format = format}));
  comm.recv(output, ctx.previous(), ctx.with({.format = format}));
  sending.wait();
}

Expected lossy_copy(DType dtype, const Values& values, Format format) {
  return lossy_reduction(dtype, Op::sum, {{values, true}}, format, false);
}

CASE("send: a format compresses it, and leaves the input alone", .min_ranks = 2, .max_ranks = 3) {
  constexpr std::size_t count = large / 2 + 1;
  std::size_t turn = 0;
  for (const Format format : formats()) {
    const DType dtype = code_bits(format) < 16 ? compressible[turn % 3] : DType::float32;
    const Layout layout = std::array{Layout::dense, Layout::list, Layout::strided}[turn++ / 2 % 3];
    const Note note(to_string(format), " of ", to_string(dtype), ", ", to_string(layout));
    const Values mine = noise(dtype, count, ctx.rank);
    const Tensor input(ctx, dtype, mine, layout), output(ctx, dtype, count, layout);
    ctx.comm().reset_stats();
    pass_on(ctx, ctx.comm(), input, output, format);
    expect_values(output.values(), lossy_copy(dtype, noise(dtype, count, ctx.previous()), format));
    expect_values(input.values(), mine);
    for (const Counter& counter : ctx.comm().stats()) {
      EXPECT(counter.exact.total() == 0);
      EXPECT(8 * counter.wire_bytes < count * (code_bits(format) + 1), counter.wire_bytes);
    }
  }
}

CASE("send: `auto` compresses only on a slow link", .min_ranks = 2, .max_ranks = 2) {
  const Values theirs = noise(DType::float32, large, ctx.previous());
  const Tensor input(ctx, DType::float32, noise(DType::float32, large, ctx.rank));
  for (const double speed : {1e8, 1e15}) {
    Config config = test_config;
    config.link_speed = speed;
    const Tensor output(ctx, DType::float32, large);
    pass_on(ctx, ctx.connect(config), input, output, automatic);
    expect_values(output.values(), lossy_copy(DType::float32, theirs, int8));
    EXPECT((output.values() == theirs) == (speed > 1e8), speed);
  }
}

CASE("send: both ends hear that their formats differ", .min_ranks = 2, .max_ranks = 2) {
  const Values mine = noise(DType::float32, large, ctx.rank);
  const Tensor data(ctx, DType::float32, mine);
  for (const Format other : {exact, int4, Format{Encoding::int8, 32}}) {
    for (const int odd : {0, 1}) {
      const Options options = ctx.with({.format = ctx.rank == odd ? other : int8});
      ctx.expect_refusal(
          [&] {
            ctx.rank == 0 ? ctx.comm().send(data, 1, options) : ctx.comm().recv(data, 0, options);
          },
          {"format", to_string(other)});
    }
  }
  expect_values(data.values(), mine);
}

CASE("C2: a broadcast's root may take no output, and the others get the same bits") {
  const int root = ctx.last();
  for (const Format format : {exact, int4}) {
    for (const std::size_t count : {small, 3 * large}) {
      const Values values = noise(DType::float32, count, 1);
      const Tensor kept(ctx, DType::float32, ctx.rank == root ? values : Values(count));
      const Tensor replaced(ctx, DType::float32, values);
      const Options options = ctx.with({.format = format});
      ctx.comm().broadcast(kept, ctx.rank == root ? Tensors() : kept, root, options);
      ctx.comm().broadcast(replaced, root, options);
      expect_values(kept.values(), ctx.rank == root ? values : replaced.values());
    }
  }
}

}  // namespace
}  // namespace qccl::conformance
