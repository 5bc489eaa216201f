// Lists with an Equalizer, error feedback in reduce_scatter, and sums of 16-bit floats into fp32.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

/// Rows of whole blocks, of less than one and of several and a bit, vectors, and nothing at all.
const std::vector<Shape> shapes{{33, 256}, {5},          {70, 37}, {},
                                {0, 3},    {9, 6, 5, 5}, {300},    {17, 333}};

std::size_t count_of(const Shape& shape) {
  return static_cast<std::size_t>(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies()));
}

/// What is known of each value of one part of the list.
struct Model {
  /// Neighbours differ in size by up to 2^10 by column, 2^6 by row and 2^12 by tensor. Another
  /// `phase` makes other columns the large ones.
  explicit Model(std::size_t phase = 0, std::size_t parts = 1) {
    for (std::size_t part = 0; part < parts; ++part) {
      for (std::size_t t = 0; t < shapes.size(); ++t) {
        const std::size_t count = count_of(shapes[t]);
        const auto rows = static_cast<std::size_t>(shapes[t].size() < 2 ? 1 : shapes[t][0]);
        for (std::size_t i = 0; i < count; ++i) {
          const std::size_t row = i / (count / rows) + part * rows, column = i % (count / rows);
          const auto halvings = static_cast<int>((column + phase) % 3 * 5 + row % 4 * 2);
          sizes.push_back(column == 7 ? 0 : std::ldexp(t % 4 == 0 ? 256 : 0.0625, -halvings));
          exact.push_back(rows == 1);
        }
      }
    }
  }

  /// Each has three quarters of its size or more, and either sign.
  Values values(int rank, std::size_t step, DType dtype = DType::float32) const {
    Values x = integers(-1000, 1000, sizes.size(), step * 64 + static_cast<std::size_t>(rank));
    for (std::size_t i = 0; i < x.size(); ++i)
      x[i] = sizes[i] * (x[i] / 4000 + std::copysign(0.75, x[i]));
    return rounded(dtype, x);
  }

  /// Each error is small beside the value's own size. A scale is within 4/3 of the size that it
  /// stands for, and four of those ratios meet in the bound.
  Expected sum(int ranks, std::size_t step, DType dtype, Op op, Format format) const {
    const double divisor = op == Op::avg ? ranks : 1, e = error_bound(format);
    const Limits limits = limits_of(dtype);
    Expected expected(sizes.size());
    for (int rank = 0; rank < ranks; ++rank) {
      const Values x = values(rank, step, dtype);
      for (std::size_t i = 0; i < x.size(); ++i) expected[i].value += x[i] / divisor;
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const double share =
          (exact[i] ? 0 : 3.2 * (2 * e + e * e)) + ranks * 0x1p-22 + limits.roundoff;
      if (sizes[i] != 0) expected[i].slack = share * sizes[i] * ranks / divisor + limits.tiniest;
    }
    return expected;
  }

  Values sizes;
  std::vector<bool> exact;
};

/// The shapes, end to end in `flat`.
std::vector<TensorView> list_in(const Tensor& flat) {
  std::vector<TensorView> views;
  std::int64_t offset = 0;
  for (const Shape& shape : shapes) {
    views.push_back(flat.alias(offset, shape).view());
    offset += static_cast<std::int64_t>(count_of(shape));
  }
  return views;
}

/// all_reduce in place, whose result must be the same on all ranks.
Values reduced(Context& ctx, Communicator& comm, const Values& input, const Options& options,
               DType dtype = DType::float32) {
  const Tensor data(ctx, dtype, input);
  comm.all_reduce(list_in(data), ctx.with(options));
  ctx.expect_shared("an equalized all_reduce", digest(data.bytes()));
  return data.values();
}

template <class T>
std::vector<T> part_of(const std::vector<T>& all, const Context& ctx) {
  const std::ptrdiff_t count = std::ssize(all) / ctx.size;
  return {all.begin() + ctx.rank * count, all.begin() + (ctx.rank + 1) * count};
}

/// Calls `visit` with the usual communicator, and with one on several hosts.
template <class Visit>
void each_topology(Context& ctx, Visit visit) {
  visit(ctx.comm());
  if (ctx.size < 3) return;
  const std::string host = concat("host ", two_level_layouts(ctx.size)[0][ctx.rank]);
  const Note note("on several hosts");
  Config config = test_config;
  config.host = host;
  visit(ctx.connect(config));
}

CASE("equalizer: every value keeps its own precision, and zero stays zero", .max_ranks = 4) {
  const Model whole, parted(0, static_cast<std::size_t>(ctx.size));
  each_topology(ctx, [&](Communicator& comm) {
    for (std::size_t turn = 0; turn < formats().size(); ++turn) {
      const Format format{formats()[turn].encoding, turn % 2 == 0 ? 128 : 32};
      const DType dtype = turn < 3 ? DType::float32 : compressible[turn % 3];
      const Op op = turn % 2 == 0 ? Op::avg : Op::sum;
      Equalizer reducing, scattering;
      // The last of these steps takes its scales from earlier ones.
      for (std::size_t step = 0; step < 4; ++step) {
        const Note note(to_string(op), " of ", to_string(dtype), " in ", to_string(format),
                        ", step ", step);
        const Values result = reduced(ctx, comm, whole.values(ctx.rank, step, dtype),
                                      {.op = op, .format = format, .equalizer = &reducing}, dtype);
        const Tensor shard(ctx, dtype, whole.sizes.size());
        comm.reduce_scatter(Tensor(ctx, dtype, parted.values(ctx.rank, step, dtype)),
                            list_in(shard),
                            ctx.with({.op = op, .format = format, .equalizer = &scattering}));
        if (step % 3 != 0) continue;
        expect_values(result, whole.sum(ctx.size, step, dtype, op, format));
        expect_values(shard.values(), part_of(parted.sum(ctx.size, step, dtype, op, format), ctx));
      }
    }
  });
}

CASE("equalizer: results do not depend on strides or on chunks", .min_ranks = 2) {
  const Model model;
  Communicator& other = ctx.connect({.timeout = test_config.timeout});
  Equalizer flat, scattered;
  for (std::size_t step = 0; step < 4; ++step) {
    const Values input = model.values(ctx.rank, step);
    std::vector<Tensor> outputs;
    std::vector<TensorView> views;
    for (const Shape& shape : shapes) {
      const bool transposed = shape.size() == 2 && shape[0] % 2 == 1;
      outputs.push_back(
          Tensor::shaped(ctx, DType::float32, shape, transposed ? Shape{1, shape[0]} : Shape{}));
      views.push_back(outputs.back().view());
    }
    other.all_reduce(Tensor(ctx, DType::float32, input, Layout::list), views,
                     ctx.with({.format = int6, .equalizer = &scattered}));
    Values result;
    for (const Tensor& output : outputs)
      std::ranges::copy(output.values(), std::back_inserter(result));
    expect_values(result, reduced(ctx, ctx.comm(), input, {.format = int6, .equalizer = &flat}));
  }
}

CASE("equalizer: scales follow sizes that shift, within 24 calls", .min_ranks = 2, .max_ranks = 3) {
  const Model before(0), after(1);
  Equalizer equalizer;
  const Options options{.format = int8, .equalizer = &equalizer};
  for (std::size_t step = 0; step < 10; ++step)
    reduced(ctx, ctx.comm(), before.values(ctx.rank, step), options);
  for (std::size_t step = 0; step < 23; ++step)
    reduced(ctx, ctx.comm(), after.values(ctx.rank, step), options);
  expect_values(reduced(ctx, ctx.comm(), after.values(ctx.rank, 0), options),
                after.sum(ctx.size, 0, DType::float32, Op::sum, int8));
}

CASE("equalizer: a step that is not finite leaves the scales alone", .min_ranks = 2,
     .max_ranks = 3) {
  const Model model, wild(1);
  // In a vector and in a matrix; in a step that updates the scales, and in one that only observes.
  for (const auto& [place, bad_step] : {std::pair<std::size_t, std::size_t>{33 * 256, 4}, {0, 3}}) {
    Equalizer equalizer;
    const Options options{.format = int8, .equalizer = &equalizer};
    for (std::size_t step = 0; step < 6; ++step) {
      Values input = (step == bad_step ? wild : model).values(ctx.rank, step);
      if (step == bad_step && ctx.rank == ctx.last())
        input[place] = place == 0 ? inf : not_a_number;
      const Values result = reduced(ctx, ctx.comm(), input, options);
      if (step == bad_step) {
        EXPECT(!std::isfinite(result[place]) && std::isfinite(result[place + 200]));
      } else {
        expect_values(result, model.sum(ctx.size, step, DType::float32, Op::sum, int8));
      }
    }
  }
}

CASE("equalizer: spikes in some columns do not pass for their usual size", .min_ranks = 2,
     .max_ranks = 2) {
  const Model model;
  Equalizer equalizer;
  for (std::size_t step = 0; step < 26; ++step) {
    Values input = model.values(ctx.rank, step);
    // Two come between updates, and two in calls that update.
    const bool spikes = step == 3 || step == 7 || step == 16 || step == 24;
    for (std::size_t i = 0; spikes && ctx.rank == 0 && i < input.size(); i += 2) input[i] *= 1e5;
    const Values result =
        reduced(ctx, ctx.comm(), input, {.format = int8, .equalizer = &equalizer});
    if (!spikes) expect_values(result, model.sum(ctx.size, step, DType::float32, Op::sum, int8));
  }
}

CASE("equalizer: an average of finite values is finite, whatever the scales", .min_ranks = 2) {
  const Model model;
  for (const DType dtype : compressible) {
    Equalizer equalizer;
    const Options options{.op = Op::avg, .format = int4, .equalizer = &equalizer};
    for (std::size_t step = 0; step < 3; ++step)
      reduced(ctx, ctx.comm(), model.values(ctx.rank, step, dtype), options, dtype);
    const Values huge(model.sizes.size(), limits_of(dtype).highest);
    const Values result = reduced(ctx, ctx.comm(), huge, options, dtype);
    EXPECT(std::ranges::all_of(result, [](double x) { return std::isfinite(x) && x >= 0; }),
           to_string(dtype));
  }
}

CASE("equalizer: a tensor takes its own format, and the bytes are those of the formats",
     .min_ranks = 2) {
  const Model model;
  std::vector<Equalizer::Tensor> settings(shapes.size());
  settings[0].format = int8, settings[2].format = exact, settings[6].format = int3;
  Equalizer equalizer(settings);
  Values result;
  for (std::size_t step = 0; step < 4; ++step) {
    ctx.comm().reset_stats();
    result = reduced(ctx, ctx.comm(), model.values(ctx.rank, 0),
                     {.format = int4, .equalizer = &equalizer});
  }
  double bytes = 0;
  for (std::size_t t = 0, first = 0; t < shapes.size(); first += count_of(shapes[t++])) {
    const Note note("tensor ", t);
    const std::size_t count = count_of(shapes[t]);
    const Format format = settings[t].format.value_or(shapes[t].size() < 2 ? exact : int4);
    const Expected all = model.sum(ctx.size, 0, DType::float32, Op::sum, format);
    const auto* const values = &result[first];
    if (t == 6) {
      EXPECT(values[2] == 0 && all[first + 2].value != 0,
             "a vector's small value was not quantized");
    } else {
      expect_values({values, values + count}, Expected(&all[first], &all[first] + count));
    }
    bytes += static_cast<double>(count) *
             (format == exact ? 4 : (static_cast<double>(code_bits(format)) + 0.25) / 8);
  }
  const Counter counter = ctx.comm().stats().at(0);
  double sent = 0;
  for (const Values& theirs : ctx.exchange(Values{static_cast<double>(counter.wire_bytes) +
                                                  static_cast<double>(counter.saved_bytes)}))
    sent += theirs[0];
  // Padding and the agreement come on top.
  const double ratio = sent / (2 * bytes * ctx.last());
  EXPECT(ratio >= 1 && ratio < 1.15 && counter.exact.total() == 0, ratio);
}

CASE("equalizer: all_gather sends vectors exact, and each matrix in blocks of its own",
     .min_ranks = 2) {
  const Model model;
  const std::size_t count = model.sizes.size();
  each_topology(ctx, [&](Communicator& comm) {
    Equalizer equalizer;
    const Tensor all(ctx, DType::float32, count * ctx.size),
        own = all.part(count * ctx.rank, count);
    own.write(model.values(ctx.rank, 0));
    comm.all_gather(list_in(own), all, ctx.with({.format = int8, .equalizer = &equalizer}));
    ctx.expect_shared("all_gather", digest(all.bytes()));
    Expected expected;
    for (int rank = 0; rank < ctx.size; ++rank) {
      const Values theirs = model.values(rank, 0);
      for (std::size_t t = 0, first = 0; t < shapes.size(); first += count_of(shapes[t++])) {
        const auto tensor = std::span(theirs).subspan(first, count_of(shapes[t]));
        if (tensor.empty()) continue;
        std::ranges::copy(model.exact[first] ? exactly(tensor)
                                             : lossy_reduction(DType::float32, Op::sum,
                                                               {{tensor, true}}, int8, false),
                          std::back_inserter(expected));
      }
    }
    expect_values(all.values(), expected);
  });
}

CASE("equalizer: shards may join along another axis", .min_ranks = 2) {
  // Each rank's shard has other columns, and another of them is the large one.
  constexpr std::size_t rows = 64, columns = 128;
  Values input(rows * columns * ctx.size, 1);
  for (std::size_t i = 0; i < input.size(); i += columns) input[i + i / (rows * columns)] = 1e4;
  Equalizer equalizer({{.axis = 1}});
  const Tensor shard = Tensor::shaped(ctx, DType::float32, {rows, columns});
  ctx.comm().reduce_scatter(Tensor(ctx, DType::float32, input), shard,
                            ctx.with({.op = Op::avg, .format = int8, .equalizer = &equalizer}));
  Expected expected;
  for (const double value : part_of(input, ctx)) expected.push_back({value, value * 0.01});
  expect_values(shard.values(), expected);
}

CASE("equalizer: ranks must agree on it", .min_ranks = 2) {
  const Tensor data(ctx, DType::float32, Values(1 << 14, 1));
  Equalizer used, fresh, of_two(std::vector<Equalizer::Tensor>(2)), bad_axis({{.axis = 2}});
  const auto call = [&](Equalizer* equalizer, const Shape& shape = {128, 128}) {
    ctx.comm().all_reduce(data.alias(0, shape),
                          ctx.with({.op = Op::avg, .format = int8, .equalizer = equalizer}));
  };
  const bool first = ctx.rank == 0;
  ctx.expect_refusal([&] { call(first ? &fresh : nullptr); }, {"equalizer", "none"});
  ctx.expect_refusal([&] { call(&fresh, first ? Shape{64, 256} : Shape{128, 128}); }, {"shapes"});
  call(&used);
  ctx.expect_refusal([&] { call(first ? &fresh : &used); }, {"earlier calls"});
  ctx.expect_refusal([&] { call(&of_two); }, {"describes 2 tensors"});
  ctx.expect_refusal([&] { call(&bad_axis); }, {"axis 2"});
  ctx.expect_refusal([&] { ctx.comm().broadcast(data, 0, ctx.with({.equalizer = &used})); },
                     {"equalizer"});
  data.write(Values(data.count(), 1));
  call(&used);
  expect_values(data.values(), Expected(data.count(), {1, 1e-5}));
}

CASE("feedback: nothing is lost in reduce_scatter, with an equalizer, or on the way to fp32",
     .max_ranks = 4) {
  const std::size_t count = Model().sizes.size();
  each_topology(ctx, [&](Communicator& comm) {
    for (const int variant : {1, 2, 3, 4, 5, 6, 7}) {
      const bool scatters = (variant & 1) != 0, equalizes = (variant & 2) != 0;
      const DType dtype = (variant & 4) != 0 ? DType::bfloat16 : DType::float32;
      const Model model(0, scatters ? ctx.size : 1);
      ErrorFeedback feedback;
      Equalizer equalizer;
      Values total(count), owed(model.sizes.size());
      // The last call travels exact, and so delivers what is still owed.
      for (const Format format : {int4, int2, int4, exact}) {
        const Tensor input(
            ctx, dtype, format == exact ? Values(owed.size()) : model.values(ctx.rank, 0, dtype));
        const Tensor output(ctx, DType::float32, count);
        const Options options = ctx.with({.format = format,
                                          .feedback = &feedback,
                                          .equalizer = equalizes ? &equalizer : nullptr});
        scatters ? comm.reduce_scatter(input, list_in(output), options)
                 : comm.all_reduce(input, list_in(output), options);
        std::ranges::transform(total, output.values(), total.begin(), std::plus());
        const std::vector<float> residual = feedback.values();
        EXPECT(format != exact || std::ranges::count(residual, 0.0F) == std::ssize(residual));
      }
      const Note note("variant ", variant);
      Expected expected = model.sum(ctx.size, 0, dtype, Op::sum, exact);
      for (auto& [value, slack] : expected)
        value *= 3, slack = equalizes ? 16 * slack : 16 * expected[0].slack;
      expect_values(total, scatters ? part_of(expected, ctx) : expected);
    }
  });
}

CASE("sums of 16-bit floats may end in fp32") {
  each_topology(ctx, [&](Communicator& comm) {
    std::size_t turn = 0;
    for (const Collective collective : {all_reduce, reduce_scatter}) {
      for (const auto& [part, format] :
           {std::pair<std::size_t, Format>{5, exact}, {20011, exact}, {20011, int8}}) {
        const DType dtype = ++turn % 2 == 0 ? DType::float16 : DType::bfloat16;
        const Op op = turn % 4 < 2 ? Op::sum : Op::avg;
        const Note note(to_string(collective), " of ", part, " in ", to_string(format));
        const std::size_t count = collective == all_reduce ? part : part * ctx.size;
        const std::size_t first = collective == all_reduce ? 0 : part * ctx.rank;
        std::vector<Values> all;
        std::vector<Term> terms;
        all.reserve(static_cast<std::size_t>(ctx.size));
        for (int rank = 0; rank < ctx.size; ++rank) {
          Values& theirs = all.emplace_back(noise(dtype, count, static_cast<std::size_t>(rank)));
          // Their sum is beyond fp16.
          if (dtype == DType::float16) theirs[0] = 60000;
          terms.push_back({std::span(theirs).subspan(first, part), true});
        }
        const Tensor input(ctx, dtype, all[ctx.rank]);
        const Tensor output(ctx, DType::float32, part,
                            turn % 3 == 2 ? Layout::strided : Layout::dense);
        comm.reset_stats();
        collective == all_reduce ? comm.all_reduce(input, output, ctx.with({op, format}))
                                 : comm.reduce_scatter(input, output, ctx.with({op, format}));
        expect_values(output.values(),
                      format == exact ? exact_reduction(DType::float32, op, terms, false)
                                      : lossy_reduction(DType::float32, op, terms, format, true));
        if (collective == reduce_scatter && &comm == &ctx.comm())
          EXPECT(comm.stats().at(0).wire_bytes <= (2 * part + 1024) * ctx.last(),
                 "the inputs travelled wide");
      }
    }
  });
  const Tensor narrow(ctx, DType::bfloat16, 4), wide(ctx, DType::float32, 4);
  ctx.expect_refusal([&] { ctx.comm().all_reduce(narrow, wide, ctx.with({Op::max})); }, {"dtype"});
  if (ctx.size == 1) return;
  ctx.expect_refusal(
      [&] { ctx.comm().all_reduce(narrow, ctx.rank == 0 ? wide : narrow, ctx.with()); },
      {"output dtype"});
}

}  // namespace
}  // namespace qccl::conformance
