#include "engine/native.hpp"

#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// What a rank sends in a ring, on average over the ranks.
std::size_t ring_bytes(const NativeCall& call, Ranks ranks) {
  const std::size_t bytes = bytes_of(call.dtype, call.count);
  const std::size_t once = bytes * ranks.peers() / static_cast<std::size_t>(ranks.size);
  switch (call.collective) {
    case Collective::all_reduce:
      return 2 * once;
    case Collective::all_gather:
      return bytes * ranks.peers();
    case Collective::send:
      return bytes;
    case Collective::recv:
      return 0;
    default:
      return once;
  }
}

/// Null if the buffer is empty or is not contiguous.
std::byte* whole(const Buffer& buffer) {
  return buffer.size() == 0 ? nullptr : buffer.find(0, buffer.size());
}

bool is_scattered(const Buffer& buffer) { return buffer.size() > 0 && whole(buffer) == nullptr; }

}  // namespace

void propose_native(const CallContext& context, Agreement& agreement, const Buffer& input,
                    const Buffer& output) {
  if (!context.capturing()) return;
  if (!context.team.clique()->prepared()) reject(first_call_in_a_graph);
  // NCCL registers no memory for a reduce.
  agreement.temporaries =
      context.collective != Collective::reduce && (is_scattered(input) || is_scattered(output));
}

Task run_native(CallContext& context, Agreement& agreement, NativeCall call, const Buffer& input,
                const Buffer& output) {
  if (call.count == 0) co_return;
  Clique& clique = *context.team.clique();
  if (!clique.prepared()) {
    std::string invitation;
    if (context.team.ranks().rank == 0)
      invitation = context.team.shared().stream_ordered()->invite();
    co_await agreement.share(std::move(invitation));
    clique.prepare(agreement.note(0));
  }

  Codec& codec = *context.team.shared().gpu()->codec();
  std::shared_ptr<std::byte> input_copy, output_copy;
  const auto contiguous = [&](const Buffer& buffer,
                              std::shared_ptr<std::byte>& copy) -> std::byte* {
    if (buffer.size() == 0 || (!is_scattered(buffer) && !agreement.temporaries))
      return whole(buffer);
    return (copy = codec.borrow(buffer.size(), call.stream)).get();
  };
  call.from = contiguous(input, input_copy);
  call.to = contiguous(output, output_copy);
  if (input_copy) input.read(codec, 0, input.size(), input_copy.get(), {call.stream});

  Flights flights(context);
  flights.add(clique.run(call));
  context.count_sent(ring_bytes(call, context.team.ranks()));
  co_await flights.finish();
  if (output_copy) output.write(codec, output_copy.get(), 0, output.size(), {call.stream});
}

}  // namespace qccl::detail
