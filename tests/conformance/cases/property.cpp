// Sequences of calls in which everything is drawn from a seed, held against the oracle.

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <random>
#include <utility>

#include "harness/probe.hpp"
#include "harness/sample.hpp"
#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

/// Draws the same on every platform, which the standard's distributions do not.
class Dice {
 public:
  explicit Dice(std::size_t seed) : engine_(seed) {}

  template <std::integral T>
  T below(T limit) {
    return static_cast<T>(engine_() % static_cast<std::uint64_t>(limit));
  }
  bool one_in(int chances) { return below(chances) == 0; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return std::data(choices)[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

Spec draw_spec(Dice& dice, std::int64_t longest) {
  using enum DType;
  Spec spec{dice.among({int8, uint8, int32, int4, uint4, float8_e4m3fn, float8_e5m2})};
  spec.shape.resize(1 + dice.below(3));
  for (std::int64_t& size : spec.shape) size = 1 + dice.below(5);
  spec.shape[dice.below(spec.shape.size())] = 1 + dice.below(dice.one_in(2) ? 40 : longest);
  if (dice.one_in(2)) {
    spec.axis = static_cast<int>(dice.below(2 * std::ssize(spec.shape)) - std::ssize(spec.shape));
  } else {
    spec.block = dice.among({0, 1, 7, 32, 256, 1000});
  }
  spec.scale = dice.among({float32, float64, bfloat16});
  spec.zero_point = dice.among({int32, int64});
  if (limits_of(spec.codes).floating()) spec.zero_point.reset();
  return spec;
}

/// One rank's part in a sequence. Calls are verified only once all have been made, so those that
/// are asynchronous overlap the later ones.
class Sequence {
 public:
  Sequence(Context& ctx, std::size_t seed)
      : ctx_(ctx),
        all_(seed),
        mine_(seed * 1000 + static_cast<std::size_t>(ctx.rank) + 1),
        hosts_(draw_hosts()),
        link_speed_(all_.among({1e8, 1e12})),
        exact_below_(
            all_.among({exact_below_bytes, exact_below_bytes, std::size_t{1000}, std::size_t{0}})),
        round_trip_(draw_round_trip()),
        in_bursts_(all_.one_in(2)),
        comm_(connect(round_trip_)) {}

  void run() {
    for (int calls = 1 + all_.below(ctx_.size > 8 ? 3 : 7); calls > 0; --calls) {
      (this->*all_.among({&Sequence::plain, &Sequence::plain, &Sequence::plain, &Sequence::plain,
                          &Sequence::plain, &Sequence::gather_quantized,
                          &Sequence::reduce_quantized, &Sequence::shift, &Sequence::disagree}))();
    }
    while (!requests_.empty()) {
      std::swap(requests_[mine_.below(requests_.size())], requests_.back());
      requests_.back().wait();
      requests_.pop_back();
    }
    for (const auto& verify : checks_) verify();
  }

 private:
  /// Each rank's host, or nothing for one host.
  std::vector<int> draw_hosts() {
    const int count = all_.among({1, 1, 2, 2, 3, 5, ctx_.size});
    const int order = all_.below(3);
    std::vector<int> hosts;
    for (int rank = 0; rank < ctx_.size; ++rank) {
      hosts.push_back(std::array{rank * count / ctx_.size, rank % count, all_.below(count)}[order]);
    }
    return std::ranges::count(hosts, hosts[0]) == ctx_.size ? std::vector<int>() : hosts;
  }

  /// What the ranks are told of their link, which is as quick as ever.
  std::chrono::microseconds draw_round_trip() {
    return std::chrono::microseconds(all_.among({0, 0, 50, 20'000}));
  }

  Communicator& connect(std::chrono::microseconds round_trip) {
    const std::string host = concat("host", hosts_.empty() ? 0 : hosts_[ctx_.rank]);
    const Config config{.timeout = 6 * test_config.timeout,
                        .staging_bytes = all_.among<std::size_t>({1 << 20, 1'300'001, 64 << 20}),
                        .chunk_bytes = all_.among<std::size_t>({0, 1, 1500, 4096, 20'000}),
                        .link_speed = link_speed_,
                        .host = host,
                        .exact_below_bytes = exact_below_,
                        .round_trip = round_trip};
    return all_.one_in(3) ? connect_probed(ctx_, config, /*rendezvous=*/true).comm
                          : ctx_.connect(config);
  }

  /// Ranks need not agree on layouts, nor on whether a call blocks.
  Layout layout() { return static_cast<Layout>(mine_.below(6)); }
  void proceed(Request request) {
    mine_.one_in(in_bursts_ ? 20 : 3) ? request.wait() : requests_.push_back(std::move(request));
  }

  /// Near the sizes at which a call changes its plan or its format, and between them.
  std::size_t draw_bytes() {
    if (all_.one_in(4)) return exact_below_bytes - 8 + all_.below<std::size_t>(16);
    return 1 + all_.below(all_.among({std::size_t{64}, small, large / 4, 2 * large, 3 * large}));
  }

  Call draw_call() {
    Call call{
        .collective = collectives[all_.below(6)], .seed = all_.below(1U << 20), .hosts = hosts_};
    call.dtype =
        all_.one_in(4) ? static_cast<DType>(2 + all_.below(12)) : compressible[all_.below(3)];
    // The oracle's doubles hold a sum of 64-bit noise over eight ranks at most.
    if (ctx_.size > 8 && call.dtype == DType::int64) call.dtype = DType::int32;
    if (ctx_.size > 8 && call.dtype == DType::uint64) call.dtype = DType::uint32;
    if (reduces(call.collective)) call.op = static_cast<Op>(all_.below(all_.one_in(3) ? 5 : 2));
    call.format = {static_cast<Encoding>(all_.below(formats().size() + 1)), 32 << all_.below(4)};
    if (all_.one_in(12)) call.format = automatic;
    call.root = all_.below(ctx_.size);
    call.in_place = all_.one_in(2);
    call.bytes = draw_bytes();
    // The oracle's work for all_to_all grows with the cube of the ranks.
    const bool pairs = call.collective == Collective::all_to_all;
    const bool sparse = pairs && ctx_.size > 4;
    if (!has_parts(call.collective) || (!sparse && all_.one_in(2))) return call;

    const std::size_t most = std::exchange(call.bytes, 0) / bytes_of(call.dtype);
    const int full = pairs ? ctx_.size * ctx_.size / 8 : ctx_.size / 3;
    std::vector<std::vector<std::size_t>> counts(ctx_.size);
    for (int from = 0; from < ctx_.size; ++from) {
      for (int to = 0; to < ctx_.size; ++to) {
        const std::size_t count = all_.below(all_.one_in(1 + full) ? 2 * most + 1 : 4);
        counts[from].push_back(call.in_place && to < from ? counts[to][from] : count);
      }
    }
    call.parts = [counts](int from, int to) { return counts[from][to]; };
    return call;
  }

  Trial& lay_out(Communicator& comm, Call call) {
    call.input = layout();
    call.output = layout();
    if (call.in_place && call.output == Layout::transposed) call.output = Layout::dense;
    return trials_.emplace_back(ctx_, comm, call);
  }

  void plain() {
    const Call call = draw_call();
    Trial& trial = lay_out(comm_, call);
    mine_.one_in(in_bursts_ ? 20 : 2) ? trial.run() : proceed(trial.start());
    checks_.emplace_back([&] { trial.verify(); });
    if (!all_.one_in(4)) return;
    // An error bound leaves room for many faults, and equal bits leave none.
    checks_.emplace_back([this, call, &trial] {
      Trial& again = lay_out(connect(call.format.adaptive ? round_trip_ : draw_round_trip()), call);
      again.run();
      EXPECT(again.output().bytes() == trial.output().bytes(), "C6, in ",
             to_string(call.collective), " with seed ", call.seed);
    });
  }

  void gather_quantized() {
    const bool alike = all_.one_in(2);
    std::vector<Sample> samples;
    std::vector<Held> outputs;
    for (int rank = 0; rank < ctx_.size; ++rank) {
      const Spec spec = alike && rank > 0 ? samples[0].spec : draw_spec(all_, 4000 / ctx_.size);
      samples.push_back(sample_of(spec, all_.below(1000)));
      outputs.emplace_back(ctx_, spec);
    }
    const Held input(ctx_, samples[ctx_.rank]);
    proceed(comm_.all_gather_async(input.view(), views_of(outputs), ctx_.with()));
    checks_.emplace_back([=, rank = ctx_.rank] {
      expect_same(input.read(), samples[rank]);
      for (std::size_t i = 0; i < samples.size(); ++i) expect_same(outputs[i].read(), samples[i]);
    });
  }

  void reduce_quantized() {
    const Spec spec = draw_spec(all_, 4000 / ctx_.size);
    const Op op = all_.among({Op::sum, Op::avg});
    std::vector<Sample> samples(ctx_.size);
    for (Sample& sample : samples) sample = sample_of(spec, all_.below(1000));
    const Held input(ctx_, samples[ctx_.rank]);
    const bool requantizes = all_.one_in(2);
    const DType dtype =
        requantizes ? DType::float32 : all_.among({DType::float32, DType::bfloat16});
    const Tensor floats(ctx_, dtype, spec.count(), mine_.among({Layout::dense, Layout::list}));
    const Options options = ctx_.with({.op = op});
    proceed(requantizes ? comm_.all_reduce_async(input.view(), input.view(), options)
                        : comm_.all_reduce_async(input.view(), floats, options));
    checks_.emplace_back([=, &ctx = ctx_] {
      const Note note("all_reduce of ", spec.describe());
      const Expected sum = dequantized_sum(samples, op, dtype);
      requantizes ? expect_requantized(input.read(), sum) : expect_values(floats.values(), sum);
      ctx.expect_shared(spec.describe(), digest(requantizes ? input.bytes() : floats.bytes()));
    });
  }

  /// Every rank sends to the one some way ahead of it.
  void shift() {
    if (ctx_.size == 1) return plain();
    const int distance = 1 + all_.below(ctx_.size - 1);
    const int from = (ctx_.rank + ctx_.size - distance) % ctx_.size;
    const DType dtype = static_cast<DType>(2 + all_.below(12));
    const std::size_t count = draw_bytes() / bytes_of(dtype);
    const Tensor input(ctx_, dtype, noise(dtype, count, ctx_.rank), layout());
    const Tensor output(ctx_, dtype, count, layout());
    requests_.push_back(comm_.send_async(input, (ctx_.rank + distance) % ctx_.size, ctx_.with()));
    proceed(comm_.recv_async(output, from, ctx_.with()));
    checks_.emplace_back([=, sent = input] {
      const Note note("recv from rank ", from);
      expect_values(output.values(), noise(dtype, count, from));
    });
  }

  /// One rank's call is drawn apart from the others', and all are refused (C8).
  void disagree() {
    if (ctx_.size == 1 || !ctx_.world().survives_refusal) return plain();
    const Call usual = draw_call();
    Call odd = draw_call();
    if (odd.collective == usual.collective) {
      odd.dtype = usual.dtype == DType::int8 ? DType::uint8 : DType::int8;
    }
    Trial& trial = lay_out(comm_, ctx_.rank == all_.below(ctx_.size) ? odd : usual);
    const Bytes before = trial.output().bytes();
    const Outcome outcome = attempt([&] { trial.run(); });
    EXPECT(outcome.kind == Thrown::argument && outcome.says("disagree"), outcome.message);
    EXPECT(trial.output().bytes() == before);
  }

  Context& ctx_;
  /// The draws that all ranks share, and this rank's own.
  Dice all_, mine_;
  std::vector<int> hosts_;
  double link_speed_;
  std::size_t exact_below_;
  std::chrono::microseconds round_trip_;
  /// Ranks seldom wait for a call before they make the next.
  bool in_bursts_;
  Communicator& comm_;
  std::deque<Trial> trials_;
  /// They also keep the tensors alive.
  std::vector<std::function<void()>> checks_;
  std::vector<Request> requests_;
};

/// Above 8 ranks the agreement is logarithmic, and above 33 a round's peers go in waves.
int draw_ranks(std::size_t seed) {
  Dice dice(~seed);
  if (seed % 100 == 0) return 34 + dice.below(7);
  return seed % 10 == 0 ? 9 + dice.below(9) : dice.among({1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8});
}

std::size_t setting(const char* name, std::size_t otherwise) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoul(text) : otherwise;
}

CASE("property: sequences of calls",
     .not_on_nccl = "it expects exact sums to keep their bits when the chunk size changes") {
  for (std::size_t i = 0; i < 8; ++i) {
    const std::size_t seed = i * 64 + static_cast<std::size_t>(ctx.size);
    const Note note("sequence ", seed);
    Sequence(ctx, seed).run();
  }
}

// It makes worlds of its own. The launcher's ranks only share out the seeds.
CASE("property: worlds of any size", .huge = true) {
  const std::size_t first = setting("QCCL_TEST_SEED", 0);
  const std::size_t last = first + setting("QCCL_TEST_SEQUENCES", 300);
  for (std::size_t seed = first + ctx.rank; seed < last; seed += ctx.size) {
    const int ranks = draw_ranks(seed);
    const Verdict verdict =
        run_threads([&](Context& each) { Sequence(each, seed).run(); }, ranks, local_equipment());
    EXPECT(verdict.empty(), "QCCL_TEST_SEED=", seed, " at ", ranks, " ranks\n", verdict);
  }
}

}  // namespace
}  // namespace qccl::conformance
