#include "engine/pipeline.hpp"

#include <stdexcept>
#include <utility>

namespace qccl::detail {

void Pipeline::begin(Row& row, std::size_t index, std::byte* room) {
  row.index = index;
  slots_.place(index, room, row.addresses);
  if (index == 0 && shape.timed_bytes > 0) start_ = Clock::now();
  if (shape.framed) place_frames(row, room);
}

void Pipeline::place_frames(Row& row, std::byte* room) {
  if (Workspace& workspace = payload.workspace; workspace.device == Device::cpu) {
    room += shape.chunk_bytes / 2;
  } else {
    // A GPU's slots are copied to the host to travel, and their frames make a ring there too.
    Arena& host = context.team.workspace(Device::cpu).staging;
    room = host.reserve(workspace.staging.limit() / 2) + (room - workspace.staging.reserve(0)) / 2;
  }
  const std::byte* const end = room + shape.chunk_bytes / 2;
  const bool compresses = context.team.framing().compresses();
  row.frames.clear();
  for (const Slot& slot : plan_.slots) {
    const std::size_t bytes =
        payload.bytes(slot, chunk_of(slot.range.count, shape.chunk, row.index).count);
    std::byte* const place = slot.follows ? row.frames[*slot.follows].room
                                          : std::exchange(room, room + frame_room(bytes));
    row.frames.push_back({compresses ? payload.content(slot) : lossless::Content{}, place, &work_});
  }
  if (room > end) throw std::logic_error("a chunk's frames outgrow its plan's bounds");
}

Frame* Pipeline::frame_for(Row& row, int peer, int slot) const {
  if (!shape.framed) return nullptr;
  const bool spared =
      context.lossless.framing != Framing::always && context.team.shares_memory(peer);
  return spared ? nullptr : &row.frames[slot];
}

void Pipeline::finish() {
  context.count_saved(work_.saved_bytes);
  if (shape.timed_bytes == 0) return;
  context.team.framing().record(context.lossless.kind, shape.timed_bytes, Clock::now() - start_,
                                shape.framed ? &work_ : nullptr);
}

void Pipeline::expect(Row& row, std::size_t stage) {
  if (stage < plan_.rounds.size()) post(row, stage, {.receives = true, .sends = false}, row.early);
}

Task Pipeline::run(Row& row, std::size_t stage, bool expected, CallContext& waiter) {
  if (stage == plan_.rounds.size()) {
    for (const auto& flight : row.flights) co_await waiter.wait_for(*flight);
    row.flights.clear();
    co_return;
  }
  for (std::size_t wave = 0; wave < shape.waves; ++wave) {
    for (Row::Pending* batch : {&row.expected, &row.sent}) {
      if (batch->flight == nullptr) continue;
      co_await waiter.wait_for(*batch->flight);
      landed(row, *batch);
    }
    if (wave == 0)
      payload.run(plan_.rounds[stage].steps, {plan_, shape.chunk, row.index, row.addresses});
    post(row, stage, {.receives = !expected, .sends = true, .wave = wave}, row.sent);
  }
  std::swap(row.expected, row.early);
  if (stage + 1 == plan_.rounds.size()) row.flights.give_back();
}

void Pipeline::post(Row& row, std::size_t round, Share share, Row::Pending& batch) {
  const Ranks ranks = context.team.ranks();
  const auto bytes = [&](Slots::Run message, int from, int to) -> std::size_t {
    const auto distance = static_cast<std::size_t>((to - from + ranks.size) % ranks.size);
    if (distance * shape.waves / static_cast<std::size_t>(ranks.size) != share.wave) return 0;
    return round == 0 && slots_.carried(message.first) ? 0 : slots_.bytes(row.index, message);
  };
  batch.receives.clear();
  if (share.receives) {
    slots_.each_message(plan_.rounds[round].receives, [&](int peer, Slots::Run message) {
      const int slot = message.first;
      const std::size_t size = bytes(message, peer, ranks.rank);
      context.receive(peer, row.addresses[slot], size, shape.lends && !slots_.forwarded(slot),
                      frame_for(row, peer, slot));
      if (shape.lends && size > 0) batch.receives.push_back(slot);
    });
  }
  if (share.sends) {
    slots_.each_message(plan_.rounds[round].sends, [&](int peer, Slots::Run message) {
      context.send(peer, row.addresses[message.first], bytes(message, ranks.rank, peer),
                   frame_for(row, peer, message.first));
    });
  }
  batch.flight = row.flights.add(context.post(
      {.device = payload.workspace.device, .stream = payload.stream, .lends = shape.lends}));
}

/// A batch that lends stays under way until the row's last stage.
void Pipeline::landed(Row& row, Row::Pending& batch) const {
  Flight* const flight = std::exchange(batch.flight, nullptr);
  if (!shape.lends) return row.flights.release(flight);
  for (std::size_t i = 0; i < batch.receives.size(); ++i) {
    if (std::byte* lent = flight->borrowed(i)) row.addresses[batch.receives[i]] = lent;
  }
}

}  // namespace qccl::detail
