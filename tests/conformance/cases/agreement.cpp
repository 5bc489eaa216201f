// Ranks that disagree, or that pass bad arguments: C8.

#include <algorithm>
#include <cctype>

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

using Views = std::vector<TensorView>;

/// Whether the message has "rank N has VALUE", and VALUE ends there.
bool gives(const std::string& message, const std::string& rank, const std::string& value) {
  const std::string text = message + " ";
  const std::string phrase = concat(rank, " has ", value);
  for (auto at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1)) {
    const char after = text[at + phrase.size()];
    if (std::isalnum(after) == 0 && after != '_' && after != ':') return true;
  }
  return false;
}

/// The last rank makes the call `odd`, and the others `usual`. Returns this rank's error.
std::string disagree(Context& ctx, const std::string& field, const Call& usual, const Call& odd) {
  return Trial(ctx, ctx.comm(), ctx.rank == ctx.last() ? odd : usual)
      .expect_refusal({"disagree on " + field});
}

void expect_values_named(Context& ctx, const std::string& field, const Call& usual, const Call& odd,
                         std::string_view usual_value, std::string_view odd_value) {
  const std::string message = disagree(ctx, field, usual, odd);
  EXPECT(gives(message, "", std::string(usual_value)) &&
             gives(message, concat("rank ", ctx.last()), std::string(odd_value)),
         usual_value, " and ", odd_value, " in \"", message, "\"");
}

/// Calls `visit` with each collective, travelling exact in one message and compressed in many.
template <class Visit>
void each_call(Visit visit) {
  for (const Collective collective : collectives) {
    for (const std::size_t count : {std::size_t{8}, large / 4}) {
      visit(Call{.collective = collective, .count = count, .format = int8, .in_place = count == 8});
    }
  }
}

CASE("C8: ranks that disagree on the collective", .min_ranks = 2) {
  std::size_t turn = 0;
  each_call([&](const Call& usual) {
    constexpr std::array others{all_gather, barrier,        all_to_all, split,
                                broadcast,  reduce_scatter, reduce,     all_reduce};
    for (int i = 0; i < 2; ++i) {
      Call odd = usual;
      odd.collective = others[turn++ % others.size()];
      if (odd.collective == usual.collective) continue;
      expect_values_named(ctx, "collective", usual, odd, to_string(usual.collective),
                          to_string(odd.collective));
    }
  });
  expect_values_named(ctx, "collective", {.collective = barrier}, {.collective = split}, "barrier",
                      "split");
}

CASE("C8: ranks that disagree on the count", .min_ranks = 2) {
  each_call([&](const Call& usual) {
    // Beside the usual count, on the other side of exact_below_bytes, and nothing.
    const bool is_small = usual.count == 8;
    for (const std::size_t count : {usual.count - 4, is_small ? large / 4 : 8, std::size_t{0}}) {
      Call odd = usual;
      odd.count = count;
      const std::string message = disagree(ctx, "count", usual, odd);
      const auto names = [&](std::size_t parts) {
        return gives(message, "", concat(usual.count * parts)) &&
               gives(message, "", concat(odd.count * parts));
      };
      EXPECT(names(1) || (has_parts(usual.collective) && names(ctx.size)), usual.count, " and ",
             odd.count, " in \"", message, "\"");
    }
  });
}

CASE("C8: ranks that disagree on the dtype", .min_ranks = 2) {
  each_call([&](const Call& usual) {
    Call odd = usual;
    odd.dtype = DType::int32;
    expect_values_named(ctx, "dtype", usual, odd, "float32", "int32");
  });
  // Half the bytes, so under exact_below_bytes on one side.
  expect_values_named(ctx, "dtype", {.count = large / 4, .format = int8},
                      {.dtype = DType::bfloat16, .count = large / 4, .format = int8}, "float32",
                      "bfloat16");
}

CASE("C8: ranks that disagree on the format", .min_ranks = 2) {
  std::size_t turn = 0;
  each_call([&](const Call& usual) {
    Call odd = usual;
    odd.format = std::array{exact, int4, Format{Encoding::int8, 64}}[turn++ % 3];
    expect_values_named(ctx, "format", usual, odd, "int8", to_string(odd.format));
  });
}

CASE("C8: ranks that disagree on the op or the root", .min_ranks = 2) {
  each_call([&](const Call& usual) {
    Call odd = usual;
    if (reduces(usual.collective)) {
      odd.op = usual.collective == reduce ? Op::avg : Op::max;
      expect_values_named(ctx, "op", usual, odd, "SUM", to_string(odd.op));
    }
    if (usual.collective == broadcast || usual.collective == reduce) {
      // Two ranks think that they are the root, and then at two ranks neither does.
      odd = usual;
      odd.root = ctx.last();
      expect_values_named(ctx, "root", usual, odd, "0", concat(ctx.last()));
      expect_values_named(ctx, "root", odd, usual, concat(ctx.last()), "0");
    }
  });
}

CASE("C8: whichever rank is the odd one, all hear of it", .min_ranks = 3) {
  for (int odd = 0; odd < ctx.size; ++odd) {
    for (const Collective collective : {broadcast, reduce, all_reduce}) {
      const DType dtype = ctx.rank == odd ? DType::int32 : DType::float32;
      Trial(ctx, ctx.comm(), {.collective = collective, .dtype = dtype, .count = 8, .root = 1})
          .expect_refusal({"dtype", concat("rank ", odd, " has int32"), "has float32"});
    }
  }
}

CASE("C8: uneven counts that differ in one pair alone", .min_ranks = 2) {
  for (const Collective collective : parted) {
    for (const std::size_t count : {std::size_t{5}, large / 4}) {
      // The last rank is wrong about what rank 0 sends it, or about rank 0's part.
      const auto parts = [&](int from, int to) {
        const bool wrong =
            ctx.rank == ctx.last() && from == 0 && to == (collective == all_to_all ? ctx.rank : 0);
        return count + from + (wrong ? 1 : 0);
      };
      Trial(ctx, ctx.comm(), {.collective = collective, .format = int8, .parts = parts})
          .expect_refusal({"count"});

      // The totals agree, and the parts do not.
      const auto swapped = [&](int from, int to) {
        const bool wrong = ctx.rank == ctx.last() && (collective != all_to_all || to == ctx.rank);
        return count + (from == (wrong ? 1 : 0) ? 1 : 0);
      };
      Trial(ctx, ctx.comm(), {.collective = collective, .parts = swapped})
          .expect_refusal({"count"});
    }
  }
}

/// A way to spoil a rank's arguments, and a word that the rank's own error must have.
struct Mistake {
  const char* word;
  std::function<void(Views& in, Views& out, Options&)> make;
};

TensorView reshaped(const TensorView& view, DType dtype, std::size_t count) {
  return {view.data(), dtype, {static_cast<std::int64_t>(count)}, {}, view.device()};
}

const std::vector<Mistake>& mistakes() {
  static const std::array<std::size_t, 9> too_many_counts{};
  static const std::vector<Mistake> all{
      {"null",
       [](Views& in, Views&, Options&) {
         in[0] = {static_cast<void*>(nullptr), in[0].dtype(), in[0].shape(), {}, in[0].device()};
       }},
      {"output",
       [](Views&, Views& out, Options&) {
         const void* read_only = out[0].data();
         out[0] = {read_only, out[0].dtype(), out[0].shape(), {}, out[0].device()};
       }},
      {"count", [](Views&, Views& out,
                   Options&) { out[0] = reshaped(out[0], out[0].dtype(), out[0].count() - 1); }},
      {"int32", [](Views&, Views& out,
                   Options&) { out[0] = reshaped(out[0], DType::int32, out[0].count()); }},
      {"int32",
       [](Views& in, Views&, Options&) {
         in = {reshaped(in[0], in[0].dtype(), in[0].count() - 1), reshaped(in[0], DType::int32, 1)};
       }},
      {"overlap",
       [](Views&, Views& out, Options&) {
         out[0] = {out[0].data(), out[0].dtype(), out[0].shape(), {0}, out[0].device()};
       }},
      {"GPU",
       [](Views& in, Views&, Options&) {
         const Device other = in[0].device() == Device::cpu ? Device::cuda : Device::cpu;
         in[0] = {in[0].data(), in[0].dtype(), in[0].shape(), {}, other};
       }},
      {"block", [](Views&, Views&, Options& options) { options.format = {Encoding::int8, 100}; }},
      {"counts",
       [](Views&, Views&, Options& options) {
         options.send_counts = options.recv_counts = too_many_counts;
       }},
  };
  return all;
}

CASE("C8: a rank that rejects its own arguments fails the call on all ranks") {
  std::size_t turn = 0;
  for (const Collective collective : collectives) {
    for (const Mistake& mistake : mistakes()) {
      if (mistake.word == std::string("counts") && !has_parts(collective)) continue;
      const int culprit = static_cast<int>(turn++) % ctx.size;
      const Note note("mistake ", &mistake - mistakes().data(), " on rank ", culprit);
      Trial trial(ctx, ctx.comm(),
                  {.collective = collective,
                   .bytes = turn % 3 == 0 ? large : small,
                   .format = int8,
                   .root = culprit});
      if (ctx.rank == culprit) trial.tamper = mistake.make;
      trial.expect_refusal({ctx.rank == culprit ? mistake.word : concat("rank ", culprit)});
    }
  }
}

CASE("C8: arguments that are wrong on every rank") {
  const auto refuse = [&](const Call& call, const char* word) {
    Trial(ctx, ctx.comm(), call).expect_refusal({word});
  };
  for (const Collective collective : {broadcast, reduce}) {
    for (const int root : {-1, ctx.size}) {
      refuse({.collective = collective, .count = 4, .root = root}, "root");
    }
  }
  for (const Collective collective : reductions) {
    refuse({.collective = collective, .dtype = DType::byte, .count = 4}, "byte");
    refuse({.collective = collective, .dtype = DType::boolean, .count = 4, .op = Op::avg}, "bool");
    refuse({.collective = collective, .count = 4, .op = static_cast<Op>(99)}, "op");
  }
  if (ctx.size == 1) return;

  const auto ranks = static_cast<std::size_t>(ctx.size);
  const Tensor odd(ctx, DType::float32, Values(ranks + 1, 1));
  const Tensor other(ctx, DType::float32, ranks + 1);
  ctx.expect_refusal([&] { ctx.comm().all_to_all(odd, other, ctx.with()); });
  ctx.expect_refusal([&] { ctx.comm().reduce_scatter(odd, other.part(0, 1), ctx.with()); });
  // Counts whose sum wraps around to the tensor's.
  std::vector<std::size_t> counts(ranks);
  counts[0] = SIZE_MAX;
  counts[1] = ranks + 2;
  ctx.expect_refusal([&] {
    ctx.comm().all_to_all(odd, other, ctx.with({.send_counts = counts, .recv_counts = counts}));
  });
  check_usable(ctx);
}

CASE("C8: ranks whose configurations differ in size", .min_ranks = 2) {
  for (std::size_t Config::* size : {&Config::chunk_bytes, &Config::staging_bytes}) {
    Config config = test_config;
    if (ctx.rank == ctx.last()) config.*size /= 2;
    auto transport = ctx.transport();
    const Outcome outcome = attempt([&] {
      Communicator& comm = ctx.connect(config, std::move(transport));
      Trial(ctx, comm, {.bytes = large, .format = int8}).run();
      comm.synchronize();
      comm.barrier();
    });
    EXPECT(outcome.says(size == &Config::chunk_bytes ? "chunk_bytes" : "staging_bytes"),
           outcome.message);
  }
}

}  // namespace
}  // namespace qccl::conformance
