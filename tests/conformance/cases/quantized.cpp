// Tensors that are already quantized.

#include <algorithm>
#include <cmath>

#include "harness/sample.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

constexpr std::optional<DType> none;
constexpr std::optional<int> no_axis;

/// Each code dtype per tensor, per channel and per block, with every dtype of parameter among them.
/// Most are odd-sized, and every fourth takes several chunks. So do the last, which have block
/// shapes.
std::vector<Spec> assorted() {
  std::vector<Spec> specs;
  for (const DType codes : {DType::int8, DType::uint8, DType::int32, DType::int4, DType::uint4,
                            DType::float8_e4m3fn, DType::float8_e5m2}) {
    for (int granularity = 0; granularity < 3; ++granularity) {
      const std::size_t turn = specs.size();
      const Limits limits = limits_of(codes);
      Spec& spec =
          specs.emplace_back(Spec{codes, turn % 4 == 0 ? Shape{7, 45, 61} : Shape{3, 5, 7}});
      if (granularity == 1) spec.axis = std::array{0, 1, -1}[turn / 3 % 3];
      if (granularity == 2) spec.block = std::array{32, 7, 1000}[turn / 3 % 3];
      spec.scale = std::array{DType::float32, DType::float64, DType::bfloat16, DType::float32,
                              codes == DType::int32 ? DType::float32 : DType::float16}[turn % 5];
      const DType narrow = limits.lowest < 0 ? DType::int8 : DType::uint8;
      spec.zero_point = std::array{DType::int32, DType::int64,
                                   codes == DType::int32 ? DType::int32 : narrow}[turn / 2 % 3];
      if (limits.floating() || (limits.lowest < 0 && turn % 4 == 2)) spec.zero_point = none;
    }
  }
  using enum DType;
  specs.insert(specs.end(),
               {{float8_e4m3fn, {70, 288}, no_axis, 0, float8_e8m0fnu, none, {1, 32}},
                {float4_e2m1fn, {61, 333}, no_axis, 0, float8_e8m0fnu, none, {1, 32}},
                {float4_e2m1fn, {7, 45, 64}, no_axis, 0, float8_e4m3fn, none, {1, 1, 16}, true},
                {float8_e4m3fn, {2, 37, 300}, no_axis, 0, float32, none, {1, 16, 128}},
                {uint4, {50, 401}, no_axis, 0, float16, float16, {16, 1}},
                {int8, {200, 100}, no_axis, 0, float32, int32, {999, 32}}});
  return specs;
}

/// Quantized and plain tensors, a scalar and an empty one among them.
std::vector<Spec> mixed_list() {
  return {{DType::int8, {33, 301}, 0},
          {DType::float16, {1001}, no_axis, 0, none, none},
          {DType::float8_e4m3fn, {5, 9}, no_axis, 0, DType::float32, none},
          {DType::int64, {}, no_axis, 0, none, none},
          {DType::uint8, {0, 3}},
          {DType::uint4, {77}, no_axis, 16},
          {DType::float4_e2m1fn, {3, 40}, no_axis, 0, DType::float8_e4m3fn, none, {1, 16}, true},
          {DType::bfloat16, {2, 3}, no_axis, 0, none, none}};
}

/// Rank r's tensor is `sample_of(spec, r)`.
std::vector<Sample> samples_of(const Spec& spec, int ranks) {
  std::vector<Sample> samples(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) samples[rank] = sample_of(spec, rank);
  return samples;
}

std::vector<Held> inputs_of(Context& ctx, const std::vector<Spec>& specs, int rank) {
  std::vector<Held> held;
  for (const Spec& spec : specs) held.emplace_back(ctx, sample_of(spec, rank));
  return held;
}

std::vector<Held> outputs_for(Context& ctx, const std::vector<Spec>& specs, int copies = 1) {
  std::vector<Held> held;
  for (int copy = 0; copy < copies; ++copy) {
    for (const Spec& spec : specs) held.emplace_back(ctx, spec);
  }
  return held;
}

void expect_from(int rank, std::span<const Held> held) {
  const Note note("the tensors of rank ", rank);
  for (const Held& each : held) expect_same(each.read(), sample_of(each.spec, rank));
}

/// What all_gather into floats may give.
Expected joined(const std::vector<Sample>& samples, DType dtype) {
  Expected all;
  for (const Sample& sample : samples) {
    const Expected some = dequantized_sum({sample}, Op::sum, dtype);
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

CASE("quantized: all_gather delivers each rank's codes and parameters") {
  for (const Spec& spec : assorted()) {
    const std::vector<Sample> samples = samples_of(spec, ctx.size);
    const Held mine(ctx, samples[ctx.rank]);
    const std::vector<QuantizedTensor> all = ctx.comm().all_gather(mine.view(), ctx.with());
    const std::vector<Held> outputs = outputs_for(ctx, {spec}, ctx.size);
    ctx.comm().all_gather(mine.view(), views_of(outputs), ctx.with());
    if (!EXPECT(std::ssize(all) == ctx.size)) continue;
    for (int rank = 0; rank < ctx.size; ++rank) {
      expect_same(read(ctx, all[rank]), samples[rank]);
      expect_same(outputs[rank].read(), samples[rank]);
    }
    expect_same(mine.read(), samples[ctx.rank]);
  }
}

CASE("quantized: ranks may differ in length, dtype and scheme") {
  const std::vector<Spec> specs = assorted();
  for (std::size_t turn = 0; turn < 4; ++turn) {
    std::vector<Sample> samples;
    std::vector<std::size_t> counts;
    std::vector<Held> outputs;
    for (std::size_t rank = 0; rank < std::size_t(ctx.size); ++rank) {
      Spec spec = turn == 0 ? Spec{.shape = {std::int64_t(rank * 4999)}}
                            : specs[(turn * 5 + rank * 7 + rank / 3) % specs.size()];
      samples.push_back(sample_of(spec, rank));
      counts.push_back(spec.count());
      outputs.emplace_back(ctx, spec);
    }
    const Held mine(ctx, samples[ctx.rank]);
    const std::vector<QuantizedTensor> all = ctx.comm().all_gather(mine.view(), ctx.with());
    ctx.comm().all_gather_async(mine.view(), views_of(outputs), ctx.with()).wait();
    for (std::size_t rank = 0; rank < samples.size(); ++rank) {
      expect_same(read(ctx, all.at(rank)), samples[rank]);
      expect_same(outputs[rank].read(), samples[rank]);
    }
    const Expected expected = joined(samples, DType::float32);
    const Tensor floats(ctx, DType::float32, expected.size());
    ctx.comm().all_gather_async(mine.view(), floats, ctx.with({.recv_counts = counts})).wait();
    expect_values(floats.values(), expected);
  }
}

CASE("quantized: a mixed list is gathered, in place too, and broadcast") {
  const std::vector<Spec> specs = mixed_list();
  const std::vector<Held> mine = inputs_of(ctx, specs, ctx.rank);
  for (const bool in_place : {false, true}) {
    std::vector<Held> outputs = outputs_for(ctx, specs, ctx.size);
    if (in_place) std::ranges::copy(mine, outputs.begin() + std::ssize(specs) * ctx.rank);
    ctx.comm().all_gather(views_of(mine), views_of(outputs), ctx.with());
    for (int rank = 0; rank < ctx.size; ++rank) {
      expect_from(rank, std::span(outputs).subspan(rank * specs.size(), specs.size()));
    }
  }
  for (const std::vector<Spec>& list : {specs, assorted()}) {
    // Only the root's tensors hold valid parameters.
    const int root = list.size() == specs.size() ? 0 : ctx.last();
    const auto data = ctx.rank == root ? inputs_of(ctx, list, root) : outputs_for(ctx, list);
    root == 0 ? ctx.comm().broadcast(views_of(data), root, ctx.with())
              : ctx.comm().broadcast_async(views_of(data), root, ctx.with()).wait();
    expect_from(root, data);
  }
}

CASE("quantized: a list whose table is larger than a message", .max_ranks = 3) {
  std::vector<Spec> specs;
  for (std::int64_t i = 0; i < 400; ++i) specs.push_back({DType::int8, {1 + i % 3, i % 7}, 0});
  const auto data = ctx.rank == 0 ? inputs_of(ctx, specs, 0) : outputs_for(ctx, specs);
  ctx.comm().broadcast(views_of(data), 0, ctx.with());
  expect_from(0, data);
  if (ctx.size == 1) return;
  Request sending = ctx.comm().send_async(views_of(data), ctx.next(), ctx.with());
  const std::vector<QuantizedTensor> made =
      ctx.comm().recv_quantized(ctx.previous(), ctx.with(), ctx.memory().device());
  for (std::size_t i = 0; i < specs.size(); ++i) expect_same(read(ctx, made.at(i)), data[i].read());
  sending.wait();
}

CASE("quantized: strided codes and parameters") {
  const Spec spec{DType::int8, {90, 131}, 1};
  const Shape strides = ctx.rank % 2 == 0 ? Shape{1, 91} : Shape{-262, 2};
  const std::vector<Sample> samples = samples_of(spec, ctx.size);
  const Held mine(ctx, samples[ctx.rank], strides);
  const Tensor sum(ctx, DType::float32, spec.count(), Layout::transposed);
  ctx.comm().all_reduce(mine.view(), sum, ctx.with());
  expect_values(sum.values(), dequantized_sum(samples, Op::sum, DType::float32));
  const std::vector<QuantizedTensor> all = ctx.comm().all_gather(mine.view(), ctx.with());
  expect_same(read(ctx, all.at(ctx.next())), samples[ctx.next()]);
  ctx.comm().broadcast(mine.view(), ctx.last(), ctx.with());
  expect_same(mine.read(), samples.back());
  ctx.comm().all_reduce(mine.view(), mine.view(), ctx.with());
  expect_requantized(
      mine.read(), dequantized_sum(std::vector(ctx.size, samples.back()), Op::sum, DType::float32));
}

CASE("quantized: all_gather and broadcast dequantize on arrival") {
  std::size_t turn = 0;
  for (const Spec& spec : assorted()) {
    const Note note(spec.describe());
    const DType dtype = compressible[(turn + turn / 3) % 3];
    const Layout layout = std::array{Layout::dense, Layout::list, Layout::dense, Layout::strided,
                                     Layout::misaligned}[turn % 5];
    const int root = static_cast<int>(turn++) % ctx.size;
    const std::vector<Sample> samples = samples_of(spec, ctx.size);
    const Held mine(ctx, samples[ctx.rank]);
    const Tensor all(ctx, dtype, spec.count() * ctx.size, layout);
    const Tensor one(ctx, dtype, spec.count(), layout);
    ctx.comm().all_gather(mine.view(), all, ctx.with());
    const QuantizedView input =
        ctx.rank == root || ctx.rank % 2 == 0 ? mine.view() : QuantizedView();
    turn % 2 == 0 ? ctx.comm().broadcast(input, one, root, ctx.with())
                  : ctx.comm().broadcast_async(input, one, root, ctx.with()).wait();
    expect_values(all.values(), joined(samples, dtype));
    EXPECT(one.bytes() == all.part(spec.count() * root, spec.count()).bytes());
    ctx.expect_shared(spec.describe(), digest(all.bytes()));
  }
}

CASE("quantized: each form of recv takes a quantized send", .min_ranks = 2) {
  Communicator& comm = ctx.comm();
  std::vector<std::vector<Spec>> lists{mixed_list()};
  for (const Spec& spec : assorted()) lists.push_back({spec});
  for (const std::vector<Spec>& specs : lists) {
    const std::vector<Held> mine = inputs_of(ctx, specs, ctx.rank);
    const std::vector<Held> outputs = outputs_for(ctx, specs);
    Request sending = comm.send_async(views_of(mine), ctx.next(), ctx.with());
    comm.recv(views_of(outputs), ctx.previous(), ctx.with());
    expect_from(ctx.previous(), outputs);

    sending = comm.send_async(views_of(mine), ctx.next(), ctx.with());
    const std::vector<QuantizedTensor> made =
        comm.recv_quantized(ctx.previous(), ctx.with(), ctx.memory().device());
    sending.wait();
    if (!EXPECT(made.size() == specs.size())) continue;
    for (std::size_t i = 0; i < made.size(); ++i)
      expect_same(read(ctx, made[i]), outputs[i].read());
    if (specs.size() > 1) continue;

    const Tensor floats(ctx, DType::float32, specs[0].count());
    Request receiving = comm.recv_dequantized_async(floats, ctx.previous(), ctx.with());
    comm.send(mine[0].view(), ctx.next(), ctx.with());
    receiving.wait();
    const Note note(specs[0].describe());
    expect_values(floats.values(), joined({outputs[0].read()}, DType::float32));
  }
}

CASE("quantized: all_reduce across different scales, into floats") {
  std::size_t turn = 0;
  for (const Spec& spec : assorted()) {
    const Note note(spec.describe());
    const DType dtype = compressible[(turn + turn / 3) % 3];
    const Op op = turn % 2 == 0 ? Op::sum : Op::avg;
    const std::vector<Sample> samples = samples_of(spec, ctx.size);
    const Held mine(ctx, samples[ctx.rank]);
    const Tensor sum(ctx, dtype, spec.count(), turn % 3 == 0 ? Layout::list : Layout::dense);
    turn++ % 5 == 0 ? ctx.comm().all_reduce_async(mine.view(), sum, ctx.with({.op = op})).wait()
                    : ctx.comm().all_reduce(mine.view(), sum, ctx.with({.op = op}));
    expect_values(sum.values(), dequantized_sum(samples, op, dtype));
    ctx.expect_shared(spec.describe(), digest(sum.bytes()));
    expect_same(mine.read(), samples[ctx.rank]);
  }
}

CASE("quantized: all_reduce requantizes with parameters equal on all ranks, in place too") {
  std::size_t turn = 0;
  for (const Spec& spec : assorted()) {
    const std::vector<Sample> samples = samples_of(spec, ctx.size);
    const Held mine(ctx, samples[ctx.rank]);
    const Op op = turn++ % 2 == 0 ? Op::sum : Op::avg;
    for (const bool in_place : {false, true}) {
      const Note note(spec.describe(), in_place ? ", in place" : "");
      const Held sum = in_place ? mine : Held(ctx, spec);
      in_place ? ctx.comm().all_reduce(mine.view(), sum.view(), ctx.with({.op = op}))
               : ctx.comm().all_reduce_async(mine.view(), sum.view(), ctx.with({.op = op})).wait();
      expect_requantized(sum.read(), dequantized_sum(samples, op, DType::float32));
      ctx.expect_shared(spec.describe(), digest(sum.bytes()));
    }
  }
}

CASE("quantized: all_reduce requantizes more groups than it holds at once, empty ones too") {
  Config config = test_config;
  config.staging_bytes = config.gpu_staging_bytes = 1 << 20;
  Communicator& comm = ctx.connect(config);
  for (const Spec& spec : {Spec{DType::int4, {6001, 3}, 0}, Spec{DType::int8, {0, 6001}, -1},
                           Spec{.codes = DType::int4, .shape = {9001, 7}, .block_shape = {3, 2}}}) {
    const Note note(spec.describe());
    const std::vector<Sample> samples = samples_of(spec, ctx.size);
    const Held mine(ctx, samples[ctx.rank]);
    comm.all_reduce(mine.view(), mine.view(), ctx.with());
    expect_requantized(mine.read(), dequantized_sum(samples, Op::sum, DType::float32));
  }
}

CASE("quantized: only some ranks need give equal counts to dequantize", .min_ranks = 2,
     .not_on_nccl = "ranks that give no counts do not wait to hear from the others") {
  const Spec spec{DType::int8, {30, 40}, 0};
  const std::vector<Sample> samples = samples_of(spec, ctx.size);
  const Held mine(ctx, samples[ctx.rank]);
  const std::vector<std::size_t> counts(ctx.rank == 0 ? ctx.size : 0, spec.count());
  const Tensor all(ctx, DType::float32, spec.count() * ctx.size);
  ctx.comm().all_gather(mine.view(), all, ctx.with({.recv_counts = counts}));
  expect_values(all.values(), joined(samples, DType::float32));
}

CASE("quantized: a bad scale or zero point on one rank fails a call that uses it, on all") {
  const Spec spec{DType::int8, {4, 3000}, 0};
  const std::array<std::pair<const char*, double>, 4> faults{
      {{"scale", inf}, {"scale", not_a_number}, {"zero", 128}, {"zero", -129}}};
  int turn = 0;
  for (const auto& [word, value] : faults) {
    const int culprit = turn++ % ctx.size;
    const Note note(word, " of ", value, " on rank ", culprit);
    Sample sample = sample_of(spec, ctx.rank);
    if (ctx.rank == culprit) (*word == 's' ? sample.scales : sample.zero_points)[3] = value;
    const Held mine(ctx, sample);
    const Tensor all(ctx, DType::float32, Values(spec.count() * ctx.size, 1));
    const Tensor one = all.part(0, spec.count());
    const Options options = ctx.with();
    const std::vector<std::function<void()>> calls{
        [&] { ctx.comm().all_gather(mine.view(), all, options); },
        [&] { ctx.comm().broadcast(mine.view(), one, culprit, options); },
        [&] { ctx.comm().all_reduce(mine.view(), one, options); },
        [&] { ctx.comm().all_reduce(mine.view(), mine.view(), options); }};
    for (const auto& call : calls) {
      const Note which("call ", &call - calls.data());
      if (!ctx.world().survives_refusal) mine.write(sample);  // The last call left it undefined.
      ctx.expect_refusal(call, {ctx.rank == culprit ? word : concat("rank ", culprit)});
    }
    if (!ctx.world().survives_refusal) continue;
    expect_same(mine.read(), sample);
    expect_values(all.values(), Values(all.count(), 1));
    if (ctx.size > 1 && ctx.rank == culprit) {
      ctx.expect_refusal([&] { ctx.comm().send(mine.view(), ctx.next(), options); }, {word});
    } else if (ctx.size > 1 && ctx.previous() == culprit) {
      ctx.expect_refusal([&] { ctx.comm().recv_dequantized(one, culprit, options); }, {word});
    }

    // A bit-for-bit move judges no value.
    const std::vector<QuantizedTensor> moved = ctx.comm().all_gather(mine.view(), options);
    const Sample arrived = read(ctx, moved.at(culprit));
    expect_values({(*word == 's' ? arrived.scales : arrived.zero_points)[3]}, Values{value});
  }
  check_usable(ctx);
}

CASE("quantized: tensors that do not fit their outputs, or each other, are refused",
     .min_ranks = 2) {
  const Spec usual{DType::int8, {100, 100}, 0};
  // The same bytes in all but the first, so only a comparison of the layouts can tell.
  for (const Spec& odd :
       {Spec{DType::int8, {100, 99}, 0}, Spec{DType::uint8, {100, 100}, 0},
        Spec{DType::int8, {100, 100}, 1}, Spec{DType::int8, {100, 100}, no_axis, 100}}) {
    const Note note(odd.describe());
    const Spec& spec = ctx.rank == ctx.last() ? odd : usual;
    const Held mine(ctx, sample_of(spec, ctx.rank));
    const std::vector<Held> outputs = inputs_of(ctx, std::vector(ctx.size, spec), 50);
    const Tensor sum(ctx, DType::float32, Values(spec.count(), 1));
    ctx.expect_refusal([&] { ctx.comm().all_gather(mine.view(), views_of(outputs), ctx.with()); });
    ctx.expect_refusal([&] { ctx.comm().broadcast(mine.view(), 0, ctx.with()); });
    ctx.expect_refusal([&] { ctx.comm().all_reduce(mine.view(), sum, ctx.with()); });
    if (!ctx.world().survives_refusal) continue;

    Request sending = ctx.comm().send_async(mine.view(), ctx.next(), ctx.with());
    const Held wrong(ctx, Spec{DType::int8, {7}});
    ctx.expect_refusal([&] { ctx.comm().recv(wrong.view(), ctx.previous(), ctx.with()); });
    ctx.expect_refusal([&] { sending.wait(); });
    expect_from(ctx.rank, {&mine, 1});
    expect_from(50, outputs);
    expect_values(sum.values(), Values(sum.count(), 1));
  }

  const Held mine(ctx, sample_of(usual, ctx.rank));
  const Tensor floats(ctx, DType::float32, Values(usual.count(), 1));
  ctx.expect_refusal(
      [&] { ctx.comm().all_reduce(mine.view(), floats, ctx.with({.op = Op::max})); });
  ctx.expect_refusal([&] { ctx.comm().all_gather(mine.view(), floats, ctx.with()); });
  if (ctx.world().survives_refusal) {
    Request sending = ctx.comm().send_async(mine.codes, ctx.next(), ctx.with());
    ctx.expect_refusal([&] { ctx.comm().recv_dequantized(floats, ctx.previous(), ctx.with()); });
    ctx.expect_refusal([&] { sending.wait(); });
  }
  ctx.expect_refusal([&] {
    ctx.rank == 0 ? ctx.comm().broadcast(mine.view(), 0, ctx.with())
                  : ctx.comm().broadcast(mine.codes, 0, ctx.with());
  });
  check_usable(ctx);
}

}  // namespace
}  // namespace qccl::conformance
