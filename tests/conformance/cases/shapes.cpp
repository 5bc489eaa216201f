// Counts, shapes, strides and alignment: C7.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "harness/probe.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

CASE("C7: any count, in place and out of place") {
  for (const Collective collective : collectives) {
    for (const std::size_t count : {0, 1, 2, 7, 255, 257}) {
      for (const bool in_place : {false, true}) {
        check(ctx, {.collective = collective,
                    .count = count,
                    .format = int8,
                    .root = static_cast<int>(count) % ctx.size,
                    .in_place = in_place,
                    .seed = count});
      }
    }
    for (const Format format : {exact, int6}) {
      for (const bool in_place : {false, true}) {
        check(ctx, {.collective = collective,
                    .bytes = large + (in_place ? 4 : 28),
                    .format = format,
                    .root = ctx.last(),
                    .in_place = in_place});
      }
    }
  }
  for (const std::size_t tail : {0, 1, 7, 255, 257}) {
    check(ctx, {.count = 16384 + tail, .format = {Encoding::int4, 256}, .seed = tail});
  }
}

CASE("C7: every size on the way from one message to many") {
  for (std::size_t bytes = 64; bytes <= exact_below_bytes; bytes *= 2) {
    // Whatever header shares a message with the payload, one of these just fits and one does not.
    for (const std::size_t size : {bytes - 63, bytes, bytes + 1}) {
      for (const Collective collective : {all_reduce, collectives[1 + size % 5]}) {
        check(ctx, {.collective = collective, .dtype = DType::uint8, .bytes = size, .seed = size});
      }
    }
  }
}

CASE("C7: the default configuration, on a tensor of several of its chunks") {
  Communicator& comm = ctx.connect({.timeout = test_config.timeout});
  for (const Format format : {exact, int8}) {
    check(ctx, comm,
          {.count = 600'001 / std::size_t(ctx.size), .format = format, .in_place = true});
  }
}

CASE("C7: every root") {
  for (int root = 0; root < ctx.size; ++root) {
    for (const Collective collective : {broadcast, reduce}) {
      check(ctx, {.collective = collective, .count = 5, .root = root});
      check(ctx, {.collective = collective, .bytes = large, .format = qint8, .root = root});
    }
  }
}

CASE("C7: uneven counts and empty parts") {
  for (const Collective collective : parted) {
    for (const Format format : {exact, int8}) {
      for (const bool in_place : {false, true}) {
        // Pairs of all_to_all fall on both sides of exact_below_bytes.
        const std::size_t most = in_place == (format == exact) ? 301 : large / 4 + 1;
        const auto parts = [=](int from, int to) {
          const int pick = in_place ? from + to + from * to : from + 2 * to + to * to;
          return std::array<std::size_t, 5>{most, 0, 1, 131, most / 3}[pick % 5];
        };
        check(ctx,
              {.collective = collective, .format = format, .in_place = in_place, .parts = parts});
      }
    }
    check(ctx, {.collective = collective, .parts = [](int, int) -> std::size_t { return 0; }});
    // One pair alone has anything to say.
    const auto lonely = [&](int from, int) { return from == ctx.last() ? large / 2 : 0; };
    check(ctx, {.collective = collective, .format = int4, .output = Layout::list, .parts = lonely});
  }
}

CASE("C7: a weight of two rows, sharded over all ranks") {
  for (const std::size_t row : {4, 17000}) {
    const auto shards = [row](int from, int) { return from < 2 ? row : 0; };
    check(ctx, {.collective = all_gather, .format = int8, .in_place = true, .parts = shards});
  }
}

CASE("C7: any strides, alignment or list") {
  constexpr std::array outputs{Layout::misaligned, Layout::strided, Layout::reversed, Layout::list,
                               Layout::transposed};
  constexpr std::array inputs{Layout::transposed, Layout::list,    Layout::misaligned,
                              Layout::repeated,   Layout::strided, Layout::reversed};
  std::size_t turn = 0;
  for (const Collective collective : collectives) {
    for (std::size_t i = 0; i < inputs.size(); ++i, ++turn) {
      Call call{.collective = collective,
                .dtype = std::array{DType::int8, DType::float64, DType::bfloat16}[turn / 2 % 3],
                .count = 210,
                .root = ctx.last(),
                .input = inputs[i],
                .output = outputs[turn % 5]};
      check(ctx, call);

      // Ranks need not share a layout. A repeated input changes the values, so they do share that.
      call.dtype = compressible[turn / 2 % 2];
      call.bytes = large;
      const auto narrow = formats().subspan(2);  // The first two do not compress 16-bit dtypes.
      call.format = turn % 3 == 0 ? exact : narrow[turn % narrow.size()];
      call.in_place = call.input != Layout::repeated && (turn + turn / 6) % 2 == 0;
      call.output = outputs[(turn + ctx.rank) % (call.in_place ? 4 : 5)];
      check(ctx, call);
    }
  }
}

/// Sums `data` in place, after filling it with noise.
void check_sum(Context& ctx, const Tensor& data, const Tensors& argument) {
  std::vector<Values> inputs;
  std::vector<Term> terms;
  for (int rank = 0; rank < ctx.size; ++rank) {
    terms.push_back({inputs.emplace_back(noise(DType::float32, data.count(), rank)), true});
  }
  data.write(inputs[ctx.rank]);
  ctx.comm().all_reduce(argument, ctx.with({.format = int8}));
  expect_values(data.values(), lossy_reduction(DType::float32, Op::sum, terms, int8, true));
  ctx.expect_shared("a sum in place", digest(data.bytes()));
}

CASE("C7: any shape") {
  for (const Shape& shape :
       {Shape{}, Shape{100000}, Shape{20, 30, 40, 5}, Shape{3, 0, 4}, Shape(max_dims, 1)}) {
    const Tensor data = Tensor::shaped(ctx, DType::float32, shape);
    check_sum(ctx, data, data);
  }
  // Ranks agree on the count alone.
  const Tensor data = Tensor::shaped(ctx, DType::float32, ctx.rank == 0 ? Shape{6, 5} : Shape{30});
  check_sum(ctx, data, data);
}

CASE("C7: a DLTensor") {
  // DLPack's layout, which qccl knows by its members alone.
  struct DLTensor {
    void* data;
    struct {
      std::int32_t device_type, device_id;
    } device;
    std::int32_t ndim;
    struct {
      std::uint8_t code, bits;
      std::uint16_t lanes;
    } dtype;
    std::int64_t* shape;
    std::int64_t* strides;
    std::uint64_t byte_offset;
  };
  for (const bool compact : {true, false}) {
    Shape shape{90, 101};
    Shape strides = compact ? Shape{101, 1} : Shape{1, 92};
    const Tensor data = Tensor::shaped(ctx, DType::float32, shape, strides);
    const DLTensor tensor{static_cast<std::byte*>(data.view().data()) - 64,
                          {ctx.memory().device() == Device::cpu ? 1 : 2, 0},
                          2,
                          {2, 32, 1},
                          shape.data(),
                          compact ? nullptr : strides.data(),
                          64};
    check_sum(ctx, data, tensor);
  }
}

CASE("C7: a thousand small tensors are one call") {
  const Tensor data(ctx, DType::float32, 10'500);
  std::vector<TensorView> list;
  for (std::size_t first = 0; first < data.count(); first += list.back().count()) {
    list.push_back(data.part(first, (list.size() + ctx.rank) % 21).view());
  }
  check_sum(ctx, data, list);
}

CASE("C7: one column of a matrix, and two interleaved columns") {
  for (const std::int64_t rows : {5, 17000}) {
    const auto filled = [&](int rank) { return integers(-9, 9, rows * 3, rank); };
    const Tensor matrix(ctx, DType::float32, filled(ctx.rank));
    const auto column = [&](int index) { return matrix.alias(index, {rows}, {3}); };
    // bf16 holds these whole numbers and their sums.
    ctx.comm().broadcast(column(1), ctx.last(), ctx.with({.format = bf16}));
    ctx.comm().all_reduce(column(0), column(2), ctx.with({.format = bf16}));

    Values expected = filled(ctx.rank);
    for (int rank = 0; rank < ctx.size; ++rank) {
      const Values theirs = filled(rank);
      for (std::size_t i = 0; i < expected.size(); i += 3) {
        expected[i + 1] = theirs[i + 1];
        expected[i + 2] = (rank == 0 ? 0 : expected[i + 2]) + theirs[i];
      }
    }
    expect_values(matrix.values(), expected);
  }
}

CASE("C7: all_gather of a channels-last tensor into contiguous outputs") {
  for (const std::int64_t width : {5, 701}) {
    const Shape shape{2, 3, 4, width};
    const Tensor mine = Tensor::shaped(ctx, DType::float32, shape, {12 * width, 1, 3 * width, 3});
    mine.write(integers(-99, 99, mine.count(), ctx.rank));
    std::vector<Tensor> outputs;
    std::vector<TensorView> views;
    for (int rank = 0; rank < ctx.size; ++rank) {
      views.push_back(outputs.emplace_back(Tensor::shaped(ctx, DType::float32, shape)).view());
    }
    ctx.comm().all_gather(mine, views, ctx.with({.format = bf16}));
    for (int rank = 0; rank < ctx.size; ++rank) {
      expect_values(outputs[rank].values(), integers(-99, 99, mine.count(), rank));
    }
  }
}

CASE("C7: an output that overlaps itself or its input is refused") {
  const Values before = noise(DType::float32, 64, ctx.rank);
  const Tensor memory(ctx, DType::float32, before);
  const Tensor input(ctx, DType::float32, Values(12, 1));
  const auto expect_overlap = [&](const Tensors& in, const Tensors& out) {
    ctx.expect_refusal([&] { ctx.comm().all_reduce(in, out, ctx.with()); }, {"overlap"});
  };
  expect_overlap(input, memory.alias(0, {12}, {0}));
  expect_overlap(input, memory.alias(0, {3, 4}, {2, 1}));
  expect_overlap(input, memory.alias(9, {4, 3}, {-2, 4}));
  expect_overlap(input, std::vector{memory.part(0, 6).view(), memory.part(5, 6).view()});
  expect_overlap(memory.part(0, 12), memory.part(1, 12));
  expect_overlap(memory.part(0, 12), memory.alias(11, {12}, {-1}));
  if (ctx.world().survives_refusal) expect_values(memory.values(), before);
  check_usable(ctx);
}

CASE("C7: a thousand calls that alternate two sizes leave nothing stale") {
  const std::array<Tensor, 2> tensors{Tensor(ctx, DType::float32, 3),
                                      Tensor(ctx, DType::float32, exact_below_bytes / 4)};
  Communicator& comm = ctx.connect({.timeout = test_config.timeout});
  // More ranks add time, and no case that fewer lack.
  const int calls = ctx.size <= 2 ? 1000 : 100;
  for (int call = 0; call < calls; ++call) {
    const Tensor& data = tensors[call % 2];
    // Whole numbers whose sums bf16 holds.
    const int value = call % 31 - 15;
    data.write(Values(data.count(), value + ctx.rank));
    comm.all_reduce(data, ctx.with({.format = bf16}));
    const Note note("call ", call);
    expect_values(data.values(), Values(data.count(), ctx.size * (value + ctx.last() / 2.0)));
  }
}

CASE("C7: 2^31 + 3 elements, within C10", .min_ranks = 2, .max_ranks = 2, .huge = true) {
  constexpr std::size_t count = (std::size_t{1} << 31) + 3;
  // A period that is prime shows any offset that has wrapped around.
  Values pattern = integers(1, 127, 1'000'003, 0);
  const auto memory = ctx.memory().allocate(count + 1);
  const auto each_period = [&](const Bytes& period, auto visit) {
    for (std::size_t at = 0; at < count; at += period.size()) {
      visit(at, std::span(period).first(std::min(period.size(), count - at)));
    }
  };
  const auto upload = [&](std::size_t at, auto bytes) {
    ctx.memory().upload(bytes, memory.get() + at);
  };
  if (ctx.rank == 0) each_period(encode(DType::uint8, pattern), upload);
  Bytes guard{std::byte{0xff}};
  upload(count, guard);

  const auto [comm, probe] = connect_probed(ctx, {.timeout = std::chrono::minutes(2)});
  const TensorView data(memory.get(), DType::uint8, {std::int64_t{count}}, {},
                        ctx.memory().device());
  comm.broadcast(data, 0, ctx.with());
  comm.all_reduce(data, ctx.with());

  for (double& value : pattern) value *= 2;
  Bytes actual(pattern.size());
  each_period(encode(DType::uint8, pattern), [&](std::size_t at, auto expected) {
    ctx.memory().download(memory.get() + at, std::span(actual).first(expected.size()));
    EXPECT(std::memcmp(actual.data(), expected.data(), expected.size()) == 0, "from byte ", at);
  });
  ctx.memory().download(memory.get() + count, guard);
  EXPECT(guard[0] == std::byte{0xff});
  EXPECT(probe->peak_bytes <= Config().staging_bytes, probe->peak_bytes.load());
}

}  // namespace
}  // namespace qccl::conformance
