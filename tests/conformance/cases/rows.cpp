// The calls that cut quantized tensors into rows: all_to_all, dispatch and reduce_scatter.

#include <algorithm>
#include <numeric>
#include <tuple>

#include "harness/sample.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum DType;
constexpr std::optional<DType> none;
constexpr std::optional<int> no_axis;

/// Layouts whose first size is the fewest rows at which they can be cut.
std::vector<Spec> cuttable() {
  return {{float8_e4m3fn, {1, 1280}, no_axis, 0, float32, none, {1, 128}},
          {float4_e2m1fn, {2, 333}, no_axis, 0, float8_e8m0fnu, none, {1, 32}},
          {float4_e2m1fn, {1, 45, 64}, no_axis, 0, float8_e4m3fn, none, {1, 1, 16}, true},
          {float8_e5m2, {8, 300}, no_axis, 0, float32, none, {8, 128}},
          {uint4, {4, 402}, no_axis, 0, float16, float16, {4, 1}},
          {DType::int8, {1, 3, 701}, 0},
          {uint8, {4, 1208}, no_axis, 32},
          {DType::int8, {1, 1501}, -1},
          {int32, {1}}};
}

Spec with_rows(Spec spec, std::size_t rows) {
  spec.shape[0] = static_cast<std::int64_t>(rows);
  return spec;
}

std::size_t total_of(const std::vector<std::size_t>& counts) {
  return std::reduce(counts.begin(), counts.end());
}

/// What the ranks send each other in one layout. Parts are uneven, and some are empty. From three
/// ranks on, rank 1 has no rows and rank 2 gets none.
struct Traffic {
  /// Unless `apart`, the ranks have the same values of the parameters that all rows share.
  Traffic(const Context& ctx, const Spec& unit, std::size_t rows_a_unit, bool apart)
      : rank(ctx.rank) {
    const Sample common = sample_of(unit, 99);
    const bool shares_scales = with_rows(unit, 1000).groups() == unit.groups();
    for (int from = 0; from < ctx.size; ++from) {
      auto& counts = rows.emplace_back();
      for (int to = 0; to < ctx.size; ++to) {
        const bool idle = ctx.size > 2 && (from == 1 || to == 2);
        counts.push_back(idle ? 0 : (3 * from + 2 * to + 1) % 5 * rows_a_unit);
      }
      Sample& sample = inputs.emplace_back(sample_of(with_rows(unit, total_of(counts)), from));
      received.push_back(counts[rank]);
      if (apart || total_of(counts) == 0) continue;
      sample.tensor_scale = common.tensor_scale;
      if (shares_scales)
        std::tie(sample.scales, sample.zero_points) = std::tie(common.scales, common.zero_points);
    }
    output = with_rows(unit, total_of(received));
  }

  /// Calls `visit(sender, index in its input)` for each element of this rank's output.
  template <class Visit>
  void each_element(Visit visit) const {
    const std::size_t length = with_rows(output, 1).count();
    for (std::size_t from = 0; from < rows.size(); ++from) {
      const std::size_t first = std::reduce(rows[from].begin(), rows[from].begin() + rank) * length;
      for (std::size_t i = 0; i < received[from] * length; ++i) visit(from, first + i);
    }
  }

  /// Each code with the parameters that it had at its sender.
  Sample arrived() const {
    Sample sample = sample_of(output, 0);
    const Sample& any = inputs[0];
    sample.tensor_scale = any.tensor_scale;
    if (sample.codes.empty() && !sample.scales.empty())
      std::tie(sample.scales, sample.zero_points) = std::tie(any.scales, any.zero_points);
    std::size_t at = 0;
    each_element([&](std::size_t from, std::size_t index) {
      const Sample& input = inputs[from];
      const std::size_t group = output.group_of(at), theirs = input.spec.group_of(index);
      sample.codes[at++] = input.codes[index];
      if (output.scale) sample.scales[group] = input.scales[theirs];
      if (output.zero_point) sample.zero_points[group] = input.zero_points[theirs];
    });
    return sample;
  }

  Expected dequantized(DType dtype) const {
    std::vector<Expected> all;
    for (const Sample& input : inputs) all.push_back(dequantized_sum({input}, Op::sum, dtype));
    Expected mine;
    each_element([&](std::size_t from, std::size_t index) { mine.push_back(all[from][index]); });
    return mine;
  }

  int rank;
  /// By sender, and then by receiver.
  std::vector<std::vector<std::size_t>> rows;
  std::vector<std::size_t> received;
  std::vector<Sample> inputs;
  Spec output;
};

CASE("rows: all_to_all and dispatch bring each row with its scales") {
  for (const Spec& unit : cuttable()) {
    const Note note(unit.describe());
    const Traffic traffic(ctx, unit, unit.shape[0], false);
    const Held input(ctx, traffic.inputs[ctx.rank]), output(ctx, traffic.output);
    Options options = ctx.with({.send_counts = traffic.rows[ctx.rank]});
    const Dispatched got = ctx.comm().dispatch(input.view(), options);
    EXPECT(got.counts == traffic.received);
    expect_same(read(ctx, got.tensors.at(0)), traffic.arrived());

    options.recv_counts = traffic.received;
    ctx.comm().all_to_all_async(input.view(), output.view(), options).wait();
    expect_same(output.read(), traffic.arrived());
    expect_same(input.read(), traffic.inputs[ctx.rank]);
  }
}

CASE("rows: they are dequantized on arrival, each with its sender's parameters") {
  std::size_t turn = 0;
  for (const Spec& unit : cuttable()) {
    const Note note(unit.describe());
    const DType dtype = turn++ % 2 == 0 ? float32 : bfloat16;
    const Traffic traffic(ctx, unit, unit.shape[0], true);
    const Held input(ctx, traffic.inputs[ctx.rank]);
    const Tensor output(ctx, dtype, traffic.output.count(),
                        turn % 3 == 0 ? Layout::strided : Layout::dense);
    Options options = ctx.with({.send_counts = traffic.rows[ctx.rank]});
    const Dispatched got = ctx.comm().dispatch(input.view(), options, {.dequantize = dtype});
    const Sample values = read(ctx, got.tensors.at(0));
    EXPECT(values.spec.shape == traffic.output.shape && values.spec.codes == dtype);
    expect_values(values.codes, traffic.dequantized(dtype));

    options.recv_counts = traffic.received;
    ctx.comm().all_to_all(input.view(), output, options);
    expect_values(output.values(), values.codes);
  }
}

CASE("rows: the last part to be dequantized may end in a short block") {
  const Spec spec{float8_e4m3fn, {8 * ctx.last() + 3, 300}, no_axis, 0, float32, none, {8, 128}};
  std::vector<std::size_t> counts(ctx.size, 8);
  counts.back() = 3;
  Expected expected;
  for (int from = 0; from < ctx.size; ++from) {
    const Expected all = dequantized_sum({sample_of(spec, from)}, Op::sum, float32);
    const std::span part =
        std::span(all).subspan(std::size_t{2400} * ctx.rank, 300 * counts[ctx.rank]);
    expected.insert(expected.end(), part.begin(), part.end());
  }
  const Held input(ctx, sample_of(spec, ctx.rank));
  const Dispatched got =
      ctx.comm().dispatch(input.view(), ctx.with({.send_counts = counts}), {.dequantize = float32});
  expect_values(read(ctx, got.tensors.at(0)).codes, expected);
}

CASE("many ranks: rows of a list travel together, strided or not, into the caller's memory") {
  const Traffic tokens(ctx, {float8_e4m3fn, {1, 256}, no_axis, 0, float32, none, {1, 128}}, 3,
                       false);
  const Traffic experts(ctx, {int64, {1, 2}, no_axis, 0, none, none}, 3, false);
  const std::vector inputs{Held(ctx, tokens.inputs[ctx.rank], {-600, 2}),
                           Held(ctx, experts.inputs[ctx.rank])};
  Options options = ctx.with({.send_counts = tokens.rows[ctx.rank]});

  const Tensor room(ctx, uint8, std::size_t{16} * 1024 * (ctx.size + 1));
  auto* const memory = static_cast<std::byte*>(room.view().data());
  const auto allocate = [&](std::size_t bytes) {
    EXPECT(bytes <= room.count());
    return std::shared_ptr<std::byte>(std::shared_ptr<void>(), memory);
  };
  const Dispatched got = ctx.comm().dispatch(views_of(inputs), options, {float32, allocate});
  expect_values(read(ctx, got.tensors.at(0)).codes, tokens.dequantized(float32));
  expect_same(read(ctx, got.tensors.at(1)), experts.arrived());
  EXPECT(tokens.output.count() == 0 || overlap(got.tensors[0].view().data, room.view()));

  const std::vector outputs{Held(ctx, tokens.output, {300, 1}), Held(ctx, experts.output)};
  options.recv_counts = tokens.received;
  ctx.comm().all_to_all(views_of(inputs), views_of(outputs), options);
  expect_same(outputs[0].read(), tokens.arrived());
  expect_same(outputs[1].read(), experts.arrived());
}

CASE("rows: queued calls overlap, and a dispatch sends little but codes and scales", .min_ranks = 2,
     .max_ranks = 4) {
  Config config = test_config;
  config.lossless = false;
  config.round_trip = std::chrono::milliseconds(1);  // Calls overlap only on a network.
  Communicator& comm = ctx.connect(config);
  const Traffic traffic(ctx, cuttable()[0], 40, false);
  const Held input(ctx, traffic.inputs[ctx.rank]);
  const std::vector<std::size_t>& counts = traffic.rows[ctx.rank];
  comm.dispatch(input.view(), ctx.with({.send_counts = counts}));
  const std::size_t payload = with_rows(input.spec, total_of(counts) - counts[ctx.rank]).bytes();
  const std::size_t sent = comm.stats().at(0).wire_bytes;
  EXPECT(sent >= payload && sent <= payload + 2048 * std::size_t(ctx.size), sent, " for ", payload);

  const std::vector outputs{Held(ctx, traffic.output), Held(ctx, traffic.output),
                            Held(ctx, traffic.output)};
  const Options options = ctx.with({.send_counts = counts, .recv_counts = traffic.received});
  std::vector<Request> requests;
  requests.reserve(outputs.size());
  for (const Held& output : outputs)
    requests.push_back(comm.all_to_all_async(input.view(), output.view(), options));
  for (Request& request : requests) request.wait();
  const Sample expected = traffic.arrived();
  for (const Held& output : outputs) expect_same(output.read(), expected);
}

CASE("rows: reduce_scatter sums the dequantized parts") {
  std::size_t turn = 0;
  for (const Spec& unit : cuttable()) {
    const Note note(unit.describe());
    const bool even = turn++ % 3 == 0;
    const Op op = turn % 2 == 0 ? Op::sum : Op::avg;
    std::vector<std::size_t> counts(ctx.size);
    for (int rank = 0; rank < ctx.size; ++rank)
      counts[rank] = (even ? 2 : (2 * rank + 3) % 5) * unit.shape[0];
    if (!even) ++counts.back();  // A short last block.
    const Spec spec = with_rows(unit, total_of(counts));
    std::vector<Sample> samples(ctx.size);
    for (int rank = 0; rank < ctx.size; ++rank) samples[rank] = sample_of(spec, rank);

    const std::size_t length = with_rows(unit, 1).count();
    const Held input(ctx, samples[ctx.rank]);
    const Tensor output(ctx, float32, counts[ctx.rank] * length);
    Options options = ctx.with({.op = op});
    if (!even) options.send_counts = counts;
    ctx.comm().reduce_scatter_async(input.view(), output, options).wait();
    const Expected sum = dequantized_sum(samples, op, float32);
    const std::span part = std::span(sum).subspan(
        std::reduce(counts.begin(), counts.begin() + ctx.rank) * length, output.count());
    expect_values(output.values(), Expected(part.begin(), part.end()));
  }
}

CASE("rows: C8: a bad cut or a disagreement is named on all ranks", .min_ranks = 2,
     .max_ranks = 3) {
  const bool odd = ctx.rank == ctx.last();
  const auto size = static_cast<std::size_t>(ctx.size);
  const Spec tiles{float8_e4m3fn, {8 * ctx.size, 200}, no_axis, 0, float32, none, {8, 128}};
  const Held input(ctx, sample_of(tiles, ctx.rank)), output(ctx, sample_of(tiles, 50));
  const Tensor floats(ctx, float32, Values(tiles.count(), 1));
  const auto refused = [&](const std::vector<std::string>& words, const auto& call) {
    const Note note(words[0]);
    ctx.expect_refusal([&] { call(ctx.comm()); },
                       ctx.world().survives_refusal ? words : std::vector<std::string>());
  };
  const auto dispatch = [&](const Spec& spec, std::size_t seed) {
    return [&ctx, held = Held(ctx, sample_of(spec, seed))](Communicator& comm) {
      comm.dispatch(held.view(), ctx.with());
    };
  };

  std::vector<std::size_t> inside(size, 8), shifted(size, 8);
  inside[0] = 5;
  inside[1] = 11;
  shifted[0] = 0;
  shifted[1] = 16;
  const Options cut = ctx.with({.send_counts = odd ? inside : std::span<const std::size_t>()});
  refused({"inside a block", "row 5", "multiples of 8"},
          [&](Communicator& comm) { comm.all_to_all(input.view(), output.view(), cut); });
  refused({"inside a block"},
          [&](Communicator& comm) { comm.dispatch(input.view(), cut, {float32}); });
  refused({"inside a block"}, [&](Communicator& comm) {
    comm.reduce_scatter(input.view(), floats.part(0, 1600), cut);
  });
  refused({"inside a byte"}, dispatch({DType::int4, {ctx.size, 7}, 0}, 0));
  refused({"no rows"}, dispatch({.shape = odd ? Shape{} : Shape{ctx.size}}, 0));
  refused({"shape or scheme"},
          dispatch({.shape = {ctx.size, 64}, .block_shape = {1, odd ? 32 : 64}}, 0));
  refused({"shape or scheme"}, dispatch({.shape = {ctx.size, 64}, .block = odd ? 0 : 64}, 0));
  refused({"all rows share"}, dispatch({.shape = {ctx.size, 64}}, ctx.rank));
  refused({"overlap"},
          [&](Communicator& comm) { comm.all_to_all(output.view(), output.view(), ctx.with()); });
  if (!ctx.world().survives_refusal) return;  // NCCL would wait for messages of the wrong sizes.

  std::ranges::rotate(shifted, shifted.begin() + 1);
  const Options other = ctx.with(
      {.recv_counts = ctx.rank == 1 && ctx.size > 2 ? shifted : std::span<const std::size_t>()});
  if (ctx.size > 2) {
    refused({"8 rows for rank 1", "expects 16"},
            [&](Communicator& comm) { comm.all_to_all(input.view(), floats, other); });
    refused({"send_counts"}, [&](Communicator& comm) {
      comm.reduce_scatter(input.view(), floats.part(0, 1600),
                          ctx.with({.send_counts = other.recv_counts}));
    });
  }
  expect_same(output.read(), sample_of(tiles, 50));
  expect_values(floats.values(), Values(floats.count(), 1));
  check_usable(ctx);
}

}  // namespace
}  // namespace qccl::conformance
