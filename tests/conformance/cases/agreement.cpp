// Ranks that disagree, or that pass bad arguments: C8.

#include <algorithm>
#include <cctype>

#include "harness/sample.hpp"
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

void expect_counts_named(Context& ctx, const Call& usual, const Call& odd) {
  const std::string message = disagree(ctx, "count", usual, odd);
  const auto names = [&](std::size_t parts) {
    return gives(message, "", concat(usual.count * parts)) &&
           gives(message, "", concat(odd.count * parts));
  };
  EXPECT(names(1) || (has_parts(usual.collective) && names(ctx.size)), usual.count, " and ",
         odd.count, " in \"", message, "\"");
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
      expect_counts_named(ctx, usual, odd);
    }
  });
}

CASE("C8: sizes around the largest envelopes", .min_ranks = 2, .max_ranks = 2) {
  for (const std::size_t full : {62 << 10, 256 << 10}) {
    Communicator& comm = ctx.connect({.timeout = test_config.timeout});
    for (const Collective collective : {Collective::all_reduce, Collective::broadcast}) {
      check(ctx, comm, {.collective = collective, .bytes = full});
      check(ctx, comm, {.collective = collective, .bytes = full + 4, .in_place = true});
    }
    check(ctx, comm, {.bytes = 4 * full, .format = int8});
    if (!ctx.world().survives_refusal) continue;  // Those envelopes hold no values.
    Trial(ctx, comm, {.count = full / 4 + ctx.rank}).expect_refusal({"count"});
  }
}

CASE("C8: ranks that disagree on the dtype", .min_ranks = 2) {
  each_call([&](const Call& usual) {
    Call odd = usual;
    odd.dtype = DType::int32;
    expect_values_named(ctx, "dtype", usual, odd, "float32", "int32");
  });
}

CASE("C8: ranks that disagree on the format", .min_ranks = 2) {
  std::size_t turn = 0;
  each_call([&](const Call& usual) {
    Call odd = usual;
    odd.format = std::array{exact, int4, Format{Encoding::int8, 64}, automatic}[turn++ % 4];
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

CASE("C8: each field, with one side under exact_below_bytes and the other over", .min_ranks = 2) {
  each_call([&](const Call& usual) {
    Call across = usual;
    across.count = usual.count == 8 ? large / 4 : 8;
    Call odd = across;
    odd.collective = usual.collective == all_gather ? all_reduce : all_gather;
    expect_values_named(ctx, "collective", usual, odd, to_string(usual.collective),
                        to_string(odd.collective));
    if (reduces(usual.collective)) {
      odd = across;
      odd.op = Op::avg;
      expect_values_named(ctx, "op", usual, odd, "SUM", "AVG");
    }
    if (usual.collective == broadcast || usual.collective == reduce) {
      odd = across;
      odd.root = 1;
      expect_values_named(ctx, "root", usual, odd, "0", "1");
    }
  });

  for (const Collective collective : collectives) {
    // The threshold applies to the larger tensor, but in all_to_all to each part.
    const bool whole = collective == all_gather || collective == reduce_scatter;
    const std::size_t parts = whole ? static_cast<std::size_t>(ctx.size) : 1;
    const Call over{.collective = collective,
                    .count = (exact_below_bytes / 4 + parts - 1) / parts,
                    .format = int8};
    Call under = over;
    under.dtype = DType::bfloat16;
    expect_values_named(ctx, "dtype", over, under, "float32", "bfloat16");
    expect_values_named(ctx, "dtype", under, over, "bfloat16", "float32");
    under = over;
    under.format = exact;
    expect_values_named(ctx, "format", over, under, "int8", "exact");
    under = over;
    --under.count;
    expect_counts_named(ctx, over, under);
    expect_counts_named(ctx, under, over);
  }
}

CASE("C8: ranks that disagree about an already-quantized call", .min_ranks = 2) {
  const bool odd = ctx.rank == ctx.last();
  for (const std::int64_t count : {8, 50'000}) {
    // `call` gets a tensor of the rank's `spec`, its floats, and an output like it for each rank.
    const auto refuse = [&](const Spec& spec, const std::vector<std::string>& words, auto call) {
      const Held mine(ctx, sample_of(spec, ctx.rank));
      const Tensor floats(ctx, DType::float32, Values(spec.count(), 1));
      std::vector<Held> all;
      for (int rank = 0; rank < ctx.size; ++rank) all.emplace_back(ctx, sample_of(spec, 50));
      ctx.expect_refusal([&] { call(mine.view(), floats, views_of(all)); }, words);
      if (ctx.world().survives_refusal) {
        expect_same(mine.read(), sample_of(spec, ctx.rank));
        expect_same(all.back().read(), sample_of(spec, 50));
        expect_values(floats.values(), Values(spec.count(), 1));
      }
      check_usable(ctx);
    };
    const auto gather = [&](auto mine, auto&, auto all) {
      ctx.comm().all_gather(mine, all, ctx.with());
    };
    const auto spread = [&](auto mine, auto&, auto) { ctx.comm().broadcast(mine, 0, ctx.with()); };
    const auto sum = [&](auto mine, auto& floats, auto) {
      ctx.comm().all_reduce(mine, floats, ctx.with());
    };
    const auto in_each_call = [&](const Spec& spec, const std::vector<std::string>& words) {
      // There the verdict comes from hashes of the layouts, which name no value.
      const auto named = ctx.world().survives_refusal ? words : std::vector<std::string>();
      refuse(spec, named, gather);
      refuse(spec, named, spread);
      refuse(spec, named, sum);
    };
    const Spec usual{DType::int8, {count}};
    const std::int64_t other = 50'008 - count;
    in_each_call(odd ? Spec{DType::int8, {other}} : usual, {concat(count), concat(other)});
    in_each_call(odd ? Spec{DType::uint8, {count}} : usual, {"dtype", "has int8", "has uint8"});
    refuse(usual, {"collective", "has all_gather", "has all_reduce"},
           [&](auto&&... tensors) { odd ? gather(tensors...) : sum(tensors...); });
    refuse(usual, {"root", "has 0", "has 1"},
           [&](auto mine, auto&, auto) { ctx.comm().broadcast(mine, odd ? 1 : 0, ctx.with()); });
    refuse(usual, {"op", "has SUM", "has AVG"}, [&](auto mine, auto& floats, auto) {
      ctx.comm().all_reduce(mine, floats, ctx.with({.op = odd ? Op::avg : Op::sum}));
    });
  }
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
  for (const auto& [name, size] : {std::pair("chunk_bytes", &Config::chunk_bytes),
                                   std::pair("staging_bytes", &Config::staging_bytes),
                                   std::pair("exact_below_bytes", &Config::exact_below_bytes)}) {
    Config config = test_config;
    if (ctx.rank == ctx.last()) config.*size /= 2;
    auto transport = ctx.transport();
    const Outcome outcome = attempt([&] {
      Communicator& comm = ctx.connect(config, std::move(transport));
      Trial(ctx, comm, {.bytes = large, .format = int8}).run();
      comm.synchronize();
      comm.barrier();
    });
    EXPECT(outcome.says(name), outcome.message);
  }
}

}  // namespace
}  // namespace qccl::conformance
