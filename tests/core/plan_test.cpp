#include "plan/plan.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "support/catch.hpp"

// Runs every rank's plan on symbols instead of data, with no process or thread started.
namespace {

using namespace qccl::detail;

/// A range of the sum of `terms` ranks' inputs.
struct Value {
  Range range;
  int terms = 0;
  /// The sum of those ranks' numbers.
  long ranks = 0;
  int quantizations = 0;
};

struct Written {
  std::size_t offset;
  Value value;
};

using Outputs = std::vector<std::vector<Written>>;

// A plain check is quick enough for millions of transfers, which a Catch2 assertion is not.
void require(bool holds, const char* what) {
  if (!holds) FAIL(what);
}

Value evaluate(const Step& step, int rank, const std::vector<Value>& slots) {
  Value sum{.range = step.input ? Range{*step.input, step.count} : slots[step.first].range};
  if (step.input) sum.terms = 1, sum.ranks = rank;
  require(!step.reduces() || step.own == rank, "terms are summed in rank order");
  for (int i = 0; i < step.sources; ++i) {
    const Value& term = slots[step.first + i];
    require(term.terms > 0, "a slot is filled before it is read");
    require(term.range.count == step.count, "a step and its slots have one size");
    require(!step.reduces() || term.ranks == (i < rank ? i : i + 1),
            "terms are summed in rank order");
    require(!step.reduces() || term.range.offset == sum.range.offset, "terms line up");
    sum.terms += term.terms;
    sum.ranks += term.ranks;
    sum.quantizations = std::max(sum.quantizations, term.quantizations);
  }
  return sum;
}

Outputs simulate(int size, const std::function<Plan(Ranks)>& make) {
  const auto n = static_cast<std::size_t>(size);
  std::vector<Plan> plans;
  std::vector<std::vector<Value>> slots;
  for (int rank = 0; rank < size; ++rank) {
    const Plan& plan = plans.emplace_back(make({rank, size}));
    slots.emplace_back(plan.slots.size());
    require(plan.slots.size() <= plan.max_slots && plan.max_slots == plans[0].max_slots,
            "slots are bounded");
    require(plan.rounds.size() == plans[0].rounds.size(), "all ranks have the same rounds");
    require(plan.rounds.back().sends.empty() && plan.rounds.back().receives.empty(),
            "nothing is left in flight");
  }

  Outputs outputs(n);
  for (std::size_t r = 0; r < plans[0].rounds.size(); ++r) {
    std::vector<int> mail(n * n, -1);
    for (std::size_t rank = 0; rank < n; ++rank) {
      for (const Step& step : plans[rank].rounds[r].steps) {
        Value value = evaluate(step, static_cast<int>(rank), slots[rank]);
        if (step.fills) {
          require(slots[rank][*step.fills].terms == 0, "a slot is filled once");
          value.quantizations += plans[rank].slots[*step.fills].encoded ? 1 : 0;
          slots[rank][*step.fills] = value;
        }
        if (step.output && step.count > 0) outputs[rank].push_back({*step.output, value});
      }
      for (const auto& [peer, slot] : plans[rank].rounds[r].sends) {
        require(std::exchange(mail[rank * n + peer], slot) < 0, "a round has one message a pair");
        require(r > 0 || plans[rank].slots[slot].home == Home::input,
                "first sends are of the input");
      }
    }
    // A send that is matched in its own round cannot be part of a deadlock.
    for (std::size_t rank = 0; rank < n; ++rank) {
      for (const auto& [peer, slot] : plans[rank].rounds[r].receives) {
        const int sent = std::exchange(mail[peer * n + rank], -1);
        require(sent >= 0 && static_cast<std::size_t>(peer) != rank, "each receive has a send");
        const Slot &from = plans[peer].slots[sent], &to = plans[rank].slots[slot];
        require(from.range.count == to.range.count && from.encoded == to.encoded,
                "both ends have one size");
        require(slots[rank][slot].terms == 0, "a slot is filled once");
        slots[rank][slot] = slots[peer][sent];
      }
    }
    require(std::ranges::count(mail, -1) == std::ssize(mail), "each send has a receive");
  }
  return outputs;
}

/// The writes tile `count` elements, and `right` holds for each.
bool tiles(std::vector<Written> writes, std::size_t count,
           const std::function<bool(const Written&)>& right) {
  std::ranges::sort(writes, {}, &Written::offset);
  std::size_t end = 0;
  for (const Written& write : writes) {
    if (write.offset != end || !right(write)) return false;
    end += write.value.range.count;
  }
  return end == count;
}

std::vector<Range> uneven_parts(int size, int seed) {
  std::vector<Range> parts;
  std::size_t offset = 0;
  for (int rank = 0; rank < size; ++rank) {
    parts.push_back({offset, static_cast<std::size_t>((rank + seed) % 3 * 700)});
    offset += parts.back().count;
  }
  return parts;
}

std::size_t total(const std::vector<Range>& parts) {
  return parts.back().offset + parts.back().count;
}

}  // namespace

TEST_CASE("plans on whole tensors give each rank the right values") {
  const int size = GENERATE(2, 3, 4, 7, 64, 1024);
  const Route route = GENERATE(Route::direct, Route::sharded);
  const std::size_t count =
      size == 1024 ? 1'000'003 : GENERATE(0, 1, 257, (std::size_t{1} << 33) + 5);
  const int root = size / 2;
  CAPTURE(size, route, count);
  const auto is_sum = [&](int quantizations) {
    return [=](const Written& write) {
      return write.value.range.offset == write.offset && write.value.terms == size &&
             write.value.ranks == long{size} * (size - 1) / 2 &&
             write.value.quantizations == quantizations;
    };
  };

  const Outputs all =
      simulate(size, [&](Ranks r) { return plan::all_reduce(r, count, route, {true, true}); });
  const Outputs one =
      simulate(size, [&](Ranks r) { return plan::reduce(r, count, root, route, true); });
  const Outputs copies =
      simulate(size, [&](Ranks r) { return plan::broadcast(r, count, root, route, true); });
  for (int rank = 0; rank < size; ++rank) {
    REQUIRE(tiles(all[rank], count, is_sum(route == Route::sharded ? 2 : 1)));
    REQUIRE(tiles(one[rank], rank == root ? count : 0, is_sum(1)));
    REQUIRE(tiles(copies[rank], count, [&](const Written& write) {
      return write.value.range.offset == write.offset && write.value.ranks == root &&
             write.value.quantizations == 1;
    }));
  }
}

TEST_CASE("plans on uneven parts give each rank the right values") {
  const int size = GENERATE(1, 2, 3, 7, 1024);
  CAPTURE(size);
  const std::vector<Range> parts = uneven_parts(size, 1);
  const Outputs scattered =
      simulate(size, [&](Ranks r) { return plan::reduce_scatter(r, parts, true); });
  const Outputs gathered =
      simulate(size, [&](Ranks r) { return plan::all_gather(r, parts, true); });
  const Outputs exchanged = simulate(size, [&](Ranks r) {
    return plan::all_to_all(r, uneven_parts(size, r.rank), uneven_parts(size, r.rank), 1000, false);
  });
  const std::array by_seed{uneven_parts(size, 0), uneven_parts(size, 1), uneven_parts(size, 2)};
  for (int rank = 0; rank < size; ++rank) {
    REQUIRE(tiles(scattered[rank], parts[rank].count, [&](const Written& write) {
      return write.value.range.offset == parts[rank].offset && write.value.terms == size &&
             write.value.quantizations <= 1;
    }));
    REQUIRE(tiles(gathered[rank], total(parts), [&](const Written& write) {
      return write.offset == parts[write.value.ranks].offset && write.value.quantizations == 1;
    }));
    REQUIRE(tiles(exchanged[rank], total(by_seed[rank % 3]), [&](const Written& write) {
      const Value& value = write.value;
      return write.offset == by_seed[rank % 3][value.ranks].offset &&
             value.range.offset == by_seed[value.ranks % 3][rank].offset &&
             value.quantizations == (value.ranks != rank && value.range.count >= 1000 ? 1 : 0);
    }));
  }
}

TEST_CASE("shards start on block boundaries and are nearly equal") {
  for (int owner = 0; owner < 7; ++owner) {
    const Range shard = shard_of(100'001, owner, 7);
    CHECK(shard.offset % 256 == 0);
    CHECK(shard.count + 512 > 100'001 / 7);  // The last also ends inside a block.
    CHECK(shard.count < 100'001 / 7 + 256);
  }
}
