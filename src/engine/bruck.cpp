#include "engine/bruck.hpp"

#include <algorithm>
#include <cstring>

#include "protocol/descriptor.hpp"
#include "support/text.hpp"

namespace qccl::detail {

// Bruck's all-gather. A rank holds the records of itself and the next ranks, end to end, and
// doubles them in each step with those of the first rank that it has not heard from.
Task bruck_all_gather(CallContext& context, std::byte* memory, std::size_t stride,
                      std::span<std::byte*> records) {
  const Ranks ranks = context.team.ranks();
  const auto ahead = [&](int distance) { return (ranks.rank + distance) % ranks.size; };
  std::byte* end = memory;
  int known = 0;
  const auto take = [&](int count) {
    for (const int last = known + count; known < last; ++known) {
      Descriptor descriptor;
      std::memcpy(&descriptor, end, sizeof descriptor);
      if (descriptor.offer > stride - sizeof descriptor) {
        throw TransportError(
            concat("rank ", context.team.name(ahead(known)), " sent a malformed descriptor"));
      }
      records[ahead(known)] = end;
      end += sizeof descriptor + descriptor.offer;
    }
  };

  Flights flights(context);
  take(1);
  while (known < ranks.size) {
    const int count = std::min(known, ranks.size - known);
    const std::byte* const sent_end = count == known ? end : records[ahead(count)];
    context.receive(ahead(known), end, static_cast<std::size_t>(count) * stride);
    context.send(ahead(ranks.size - known), memory, static_cast<std::size_t>(sent_end - memory));
    flights.add(context.post({}));
    co_await flights.finish();
    take(count);
  }
}

}  // namespace qccl::detail
