#include "engine/executor.hpp"

#include <algorithm>
#include <vector>

#include "engine/pipeline_shape.hpp"
#include "engine/slots.hpp"

namespace qccl::detail {
namespace {

class Pipeline {
 public:
  Pipeline(CallContext& context, const Plan& plan, Payload& payload, const Agreement* carrier,
           const PipelineShape& shape)
      : context_(context),
        plan_(plan),
        payload_(payload),
        shape_(shape),
        slots_(context, plan, payload, carrier, shape.chunk, shape.depth) {
    rows_.reserve(shape.depth);
    while (rows_.size() < shape.depth) rows_.push_back({Flights(context)});
  }

  /// All ranks post in the order of these loops, and wait only for what all post earlier in it, so
  /// messages match without tags and no wait is circular.
  Task run() {
    const std::size_t rounds = plan_.rounds.size();
    for (std::size_t tick = 0; tick < shape_.chunks + (rounds - 1) * shape_.lag; ++tick) {
      if (tick < shape_.chunks) {
        if (!row(tick).flights.empty()) co_await row(tick).flights.finish();
        slots_.place(tick);
      }
      for (std::size_t round = 0; round < rounds && round * shape_.lag <= tick; ++round) {
        const std::size_t index = tick - round * shape_.lag;
        if (index >= shape_.chunks) continue;
        if (row(index).latest != nullptr) co_await land(index);
        payload_.run(plan_.rounds[round].steps, slots_.chunk(index));
        for (std::size_t wave = 0; wave < shape_.waves; ++wave) {
          if (row(index).latest != nullptr) co_await land(index);
          post(index, round, wave);
        }
        if (round + 1 == rounds) row(index).flights.give_back();
      }
    }
    for (Row& last : rows_) {
      if (!last.flights.empty()) co_await last.flights.finish();
    }
  }

 private:
  /// A chunk's batches.
  struct Row {
    Flights flights;
    /// The one that has not been waited for, and the slots of its receives.
    Flight* latest = nullptr;
    std::vector<int> receives;
  };

  Row& row(std::size_t index) { return rows_[index % rows_.size()]; }

  void post(std::size_t index, std::size_t number, std::size_t wave) {
    const Round& round = plan_.rounds[number];
    const Chunk chunk = slots_.chunk(index);
    Row& mine = row(index);
    const Ranks ranks = context_.team.ranks();
    const auto bytes = [&](Slots::Run message, int from, int to) -> std::size_t {
      const auto distance = static_cast<std::size_t>((to - from + ranks.size) % ranks.size);
      if (distance * shape_.waves / static_cast<std::size_t>(ranks.size) != wave) return 0;
      return number == 0 && slots_.carried(message.first) ? 0 : slots_.bytes(index, message);
    };
    mine.receives.clear();
    slots_.each_message(round.receives, [&](int peer, Slots::Run message) {
      const int slot = message.first;
      const std::size_t size = bytes(message, peer, ranks.rank);
      context_.receive(peer, chunk.slots[slot], size, shape_.lends && !slots_.forwarded(slot));
      if (shape_.lends && size > 0) mine.receives.push_back(slot);
    });
    slots_.each_message(round.sends, [&](int peer, Slots::Run message) {
      context_.send(peer, chunk.slots[message.first], bytes(message, ranks.rank, peer));
    });
    mine.latest = mine.flights.add(context_.post(
        {.device = payload_.workspace.device, .stream = payload_.stream, .lends = shape_.lends}));
  }

  Task land(std::size_t index) {
    Row& mine = row(index);
    Flight& flight = *std::exchange(mine.latest, nullptr);
    if (!shape_.lends) {
      co_await mine.flights.finish();
      co_return;
    }
    co_await context_.land(flight);
    for (std::size_t i = 0; i < mine.receives.size(); ++i) {
      if (std::byte* lent = flight.borrowed(i)) slots_.relocate(index, mine.receives[i], lent);
    }
  }

  CallContext& context_;
  const Plan& plan_;
  Payload& payload_;
  PipelineShape shape_;
  Slots slots_;
  std::vector<Row> rows_;
};

}  // namespace

Task execute(CallContext& context, const Plan& plan, Payload& payload, const Agreement* carrier) {
  const PipelineShape shape(context.team, plan, payload);
  if (shape.chunks == 0) co_return;
  Pipeline pipeline(context, plan, payload, carrier, shape);
  co_await pipeline.run();
}

}  // namespace qccl::detail
