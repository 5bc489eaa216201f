// Error feedback.

#include <algorithm>
#include <cmath>
#include <sstream>

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

/// Past exact_below_bytes in any float dtype, with a short last block.
constexpr std::size_t count = 16384 + 77;
constexpr std::size_t block = int4.block;

Values residual_of(const ErrorFeedback& feedback) {
  const std::vector<float> values = feedback.values();
  return {values.begin(), values.end()};
}

std::string saved(const ErrorFeedback& feedback) {
  std::ostringstream out;
  feedback.save(out);
  return out.str();
}

ErrorFeedback loaded(const std::string& state) {
  std::istringstream in(state);
  return ErrorFeedback::load(in);
}

Values input_of(int rank, std::size_t step, DType dtype = DType::float32) {
  return noise(dtype, count, step * 64 + static_cast<std::size_t>(rank));
}

/// all_reduce in place, whose result must be the same on all ranks.
Values reduced(Context& ctx, const Values& input, const Options& options,
               DType dtype = DType::float32, Layout layout = Layout::dense) {
  const Tensor data(ctx, dtype, input, layout);
  ctx.comm().all_reduce(data, ctx.with(options));
  ctx.expect_shared("all_reduce with feedback", digest(data.bytes()));
  return data.values();
}

/// Feedback that holds the error of one step.
ErrorFeedback primed(Context& ctx) {
  ErrorFeedback feedback;
  reduced(ctx, input_of(ctx.rank, 100), {.format = int4, .feedback = &feedback});
  EXPECT(reach(residual_of(feedback)) > 0 || ctx.size == 1);
  return feedback;
}

/// Makes a call, and expects that nothing is lost: what the ranks put in, with their residuals,
/// is the result plus their new residuals.
void check_conserves(Context& ctx, const Options& options, DType dtype, std::size_t step,
                     Layout layout = Layout::dense) {
  const Note note(to_string(options.op), " of ", to_string(dtype), " in ",
                  to_string(options.format), ", step ", step);
  Values given = input_of(ctx.rank, step, dtype);
  const Values before = residual_of(*options.feedback);
  const Values result = reduced(ctx, given, options, dtype, layout);
  const Values after = residual_of(*options.feedback);
  if (!EXPECT(options.feedback->count() == count && after.size() == count)) return;
  for (std::size_t i = 0; i < count; ++i) given[i] += (before.empty() ? 0 : before[i]) - after[i];

  const std::vector<Values> all = ctx.exchange(given);
  const Limits limits = limits_of(dtype);
  const double divisor = options.op == Op::avg ? ctx.size : 1;
  Expected expected(count);
  for (const Values& theirs : all) {
    for (std::size_t i = 0; i < count; ++i) {
      expected[i].value += theirs[i] / divisor;
      expected[i].slack += std::fabs(theirs[i]) / divisor;
    }
  }
  // Noise is below 16, and each rank loses a few fp32 roundings of that. What is stored in the
  // dtype, or travels exact in it, rounds too.
  for (auto& [value, slack] : expected) {
    slack = 16 * 0x1p-21 * ctx.size + (std::fabs(value) + slack) * limits.roundoff + limits.tiniest;
  }
  expect_values(result, expected);
  EXPECT(reach(after) <= 2 * 16 * (ctx.size + 1) * error_bound(options.format));
}

CASE("feedback: what a call drops is kept in input units, and added to the next") {
  EXPECT(ErrorFeedback().count() == 0 && ErrorFeedback().values().empty());
  for (std::size_t i = 0; i < formats().size(); ++i) {
    ErrorFeedback feedback;
    const Options options{
        .op = i % 2 == 0 ? Op::avg : Op::sum, .format = formats()[i], .feedback = &feedback};
    const DType dtype = i < 4 ? DType::float32 : compressible[i % 3];
    check_conserves(ctx, options, dtype, 0);
    check_conserves(ctx, options, dtype, 1, i % 2 == 0 ? Layout::list : Layout::strided);
    EXPECT((reach(residual_of(feedback)) > 0) == (ctx.size > 1), to_string(options.format));
  }
}

CASE("feedback: the residual is this rank's encoding error, bar the blocks that it owns",
     .min_ranks = 2) {
  const Values input = input_of(ctx.rank, 0);
  ErrorFeedback feedback;
  reduced(ctx, input, {.format = int4, .feedback = &feedback});
  const Values residual = residual_of(feedback);
  const Tensor gathered(ctx, DType::float32, count * ctx.size);
  ctx.comm().all_gather(Tensor(ctx, DType::float32, input), gathered, ctx.with({.format = int4}));
  const Values decoded = gathered.part(count * ctx.rank, count).values();

  Values owns((count + block - 1) / block);
  for (std::size_t i = 0; i < residual.size(); ++i) {
    if (std::fabs(residual[i] - (input[i] - decoded[i])) > 0x1p-19) owns[i / block] = 1;
  }
  Values owners(owns.size());
  for (const Values& theirs : ctx.exchange(owns)) {
    for (std::size_t b = 0; b < owners.size(); ++b) owners[b] += theirs[b];
  }
  expect_values(owners, Values(owners.size(), 1));
}

CASE("feedback: a value too small for the format gets through in time", .min_ranks = 2) {
  constexpr int steps = 20;
  Values input(count, 0.02);
  for (std::size_t i = 0; i < count; i += block) input[i] = 1;
  EXPECT(reduced(ctx, input, {.op = Op::avg, .format = int4})[1] == 0);
  ErrorFeedback feedback;
  double total = 0;
  for (int step = 0; step < steps; ++step) {
    total += reduced(ctx, input, {.op = Op::avg, .format = int4, .feedback = &feedback})[1];
  }
  EXPECT(std::fabs(total - steps * 0.02) <= 2.2 * error_bound(int4), total);
}

CASE("feedback: a call that travels exact adds the residual and clears it") {
  for (const auto& [dtype, format] : {std::pair{DType::float32, exact}, {DType::bfloat16, bf16}}) {
    for (const Op op : {Op::sum, Op::avg}) {
      ErrorFeedback feedback = primed(ctx);
      check_conserves(ctx, {.op = op, .format = format, .feedback = &feedback}, dtype, 0);
      expect_values(residual_of(feedback), Values(count, 0));
    }
  }
  ErrorFeedback feedback;
  expect_values(reduced(ctx, Values(5, 1), {.format = int4, .feedback = &feedback}),
                Values(5, ctx.size));
  expect_values(residual_of(feedback), Values(5, 0));
}

CASE("feedback: a non-finite block is cleared on every rank", .min_ranks = 2) {
  for (const Format format : {int4, bf16}) {
    ErrorFeedback feedback = primed(ctx);
    Values input = input_of(ctx.rank, 0);
    // A NaN, an Inf, and a sum of finite values that overflows.
    const std::array<std::size_t, 3> places{3, count / 2, count - 1};
    if (ctx.rank == ctx.last()) input[places[0]] = not_a_number;
    if (ctx.rank == 0) input[places[1]] = inf;
    input[places[2]] = 3e38;
    const Values result = reduced(ctx, input, {.format = format, .feedback = &feedback});
    const Values residual = residual_of(feedback);
    for (std::size_t first = 0; first < residual.size(); first += block) {
      const auto here = [&](std::size_t place) { return place / block == first / block; };
      const auto part = std::span(residual).subspan(first, std::min(block, count - first));
      const bool cleared = std::ranges::count(part, 0.0) == std::ssize(part);
      EXPECT(cleared == std::ranges::any_of(places, here), to_string(format), " at ", first);
    }
    for (const std::size_t place : places) EXPECT(!std::isfinite(result[place]));
    check_conserves(ctx, {.format = format, .feedback = &feedback}, DType::float32, 1);
  }
}

CASE("feedback: a refused call leaves it unchanged") {
  ErrorFeedback feedback = primed(ctx);
  ErrorFeedback unused;
  const std::string before = saved(feedback);
  const auto refuse = [&](const Call& call, ErrorFeedback& state, const char* word) {
    Trial trial(ctx, ctx.comm(), call);
    trial.tamper = [&](auto&, auto&, Options& options) { options.feedback = &state; };
    trial.expect_refusal({word});
    if (ctx.world().survives_refusal) EXPECT(saved(feedback) == before && unused.count() == 0);
  };
  refuse({.count = count + 1, .format = int4}, feedback, "feedback");
  for (ErrorFeedback* state : {&feedback, &unused}) {
    refuse({.count = count, .op = Op::max}, *state, "feedback");
    refuse({.dtype = DType::int32, .count = count}, *state, "feedback");
    refuse({.dtype = DType::float64, .count = count}, *state, "feedback");
    if (ctx.size == 1) continue;
    refuse({.count = count, .format = ctx.rank == 0 ? exact : int4}, *state, "format");
  }
  for (const Collective collective : std::span(collectives).subspan(1)) {
    if (collective == reduce_scatter) continue;
    refuse({.collective = collective, .count = 8, .format = int4}, unused, "feedback");
  }
}

CASE("feedback: saving and loading resumes bit for bit") {
  ErrorFeedback straight;
  ErrorFeedback resumed = loaded(saved(ErrorFeedback()));
  EXPECT(resumed.count() == 0);
  for (std::size_t step = 0; step < 6; ++step) {
    if (step == 3) {
      const std::string state = saved(resumed);
      resumed = loaded(state);
      EXPECT(resumed.count() == count && saved(resumed) == state);
    }
    // One parameter is frozen, and one is unused in every other step.
    Values input = input_of(ctx.rank, step);
    std::fill_n(input.begin() + 1000, step % 2 == 0 ? 300 : 700, 0);
    expect_values(reduced(ctx, input, {.format = int4, .feedback = &resumed}),
                  reduced(ctx, input, {.format = int4, .feedback = &straight}));
    expect_values(residual_of(resumed), residual_of(straight));
  }
}

CASE("feedback: state that is cut short, damaged or too new is refused", .min_ranks = 2,
     .max_ranks = 2) {
  const std::string state = saved(primed(ctx));
  const auto refusal = [&](const std::string& bad, const char* how, std::size_t at) {
    const Outcome outcome = attempt([&] { loaded(bad); });
    EXPECT(outcome.kind == Thrown::argument, how, " at byte ", at);
    return outcome;
  };
  std::vector<std::size_t> places{state.size() / 2, state.size() - 5, state.size() - 1};
  for (std::size_t at = 0; at < 40; ++at) places.push_back(at);
  bool too_new = false;
  for (const std::size_t at : places) {
    refusal(state.substr(0, at), "cut", at);
    std::string damaged = state;
    ++damaged[at];
    too_new |= refusal(damaged, "damaged", at).says("version");
  }
  EXPECT(too_new, "no byte of the header is a version");

  // States may follow one another in a stream.
  std::istringstream two(state + state);
  for (int i = 0; i < 2; ++i) EXPECT(saved(ErrorFeedback::load(two)) == state);
  std::ostringstream full;
  full.setstate(std::ios::badbit);
  EXPECT(attempt([&] { loaded(state).save(full); }).kind == Thrown::argument);
}

}  // namespace
}  // namespace qccl::conformance
