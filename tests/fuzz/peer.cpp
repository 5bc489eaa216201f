// All that a rank hears from its peers: greetings, envelopes, notes, tables and payloads.
//
// An input's first byte chooses a world, its second a call, and the rest is the rank's script.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "qccl/qccl.hpp"
#include "script.hpp"
#include "support/allocations.hpp"
#include "target.hpp"

namespace qccl::fuzz {
namespace {

struct World {
  int rank;
  int size;
  int ranks_a_host;
};

/// The last is large enough that envelopes pass from rank to rank.
constexpr std::array<World, 5> worlds{{{0, 2, 2}, {1, 2, 1}, {1, 3, 3}, {2, 4, 2}, {1, 9, 9}}};

/// One rank's tensors. Each output is a whole allocation, so a sanitizer guards both of its ends.
struct Rank {
  static constexpr std::size_t count = 6;
  static constexpr float untouched = -7;

  Rank(std::unique_ptr<Transport> transport, const World& world)
      : host(1, static_cast<char>('a' + transport->rank() / world.ranks_a_host)),
        comm(std::move(transport), {.staging_bytes = std::size_t{4} << 20, .host = host}) {}

  std::vector<float>& floats(std::size_t length) {
    output.assign(length, untouched);
    return output;
  }
  std::vector<float>& gathered() { return floats(count * comm.size()); }
  QuantizedView quantized() { return {{codes.data(), {2, 3}}, scales, zero_points, /*axis=*/1}; }
  /// Even ranks send to the next, which does `receive`.
  template <class Receive>
  void pass(Receive receive) {
    if (comm.rank() % 2 == 1) return receive(comm.rank() - 1);
    if (comm.rank() + 1 < comm.size()) comm.send(quantized(), comm.rank() + 1);
  }

  std::string host;
  Communicator comm;
  std::vector<float> input = std::vector<float>(count, 1);
  std::vector<std::size_t> counts = std::vector<std::size_t>(comm.size(), count);
  std::vector<std::int8_t> codes{1, -2, 3, 4, 5, 127};
  std::vector<float> scales{0.5F, 1, 2};
  std::vector<std::int32_t> zero_points{0, 1, -1};
  std::vector<float> output;
  /// The peers' tables size the result, so it may be as large as they say.
  bool allocates = false;
};

void read_all(const std::vector<QuantizedTensor>& tensors) {
  for (const QuantizedTensor& tensor : tensors) accepts([&] { pack(tensor.view()); });
}

const std::array<void (*)(Rank&), 15> calls{
    [](Rank& r) { r.comm.all_reduce(r.input, r.floats(Rank::count), {.op = Op::avg}); },
    [](Rank& r) { r.comm.all_reduce(r.floats(exact_below_bytes / 4), {.format = int4}); },
    [](Rank& r) { r.comm.broadcast(r.input, r.floats(Rank::count), 0); },
    [](Rank& r) { r.comm.all_gather(r.input, r.gathered(), {.recv_counts = r.counts}); },
    [](Rank& r) {
      const Tensors data = r.gathered();
      r.comm.all_to_all(data, data);
    },
    [](Rank& r) {
      if (auto group = r.comm.split(r.comm.rank() / 3, -r.comm.rank())) group->barrier();
    },
    [](Rank& r) {
      r.allocates = true;
      read_all(r.comm.all_gather(r.quantized()));
    },
    [](Rank& r) { r.comm.all_gather(r.quantized(), r.gathered(), {.recv_counts = r.counts}); },
    [](Rank& r) { r.comm.broadcast(r.quantized(), 0); },
    [](Rank& r) { r.comm.broadcast(r.quantized(), r.floats(Rank::count), 0); },
    [](Rank& r) { r.comm.all_reduce(r.quantized(), r.floats(Rank::count)); },
    [](Rank& r) { r.comm.all_reduce(r.quantized(), r.quantized()); },
    [](Rank& r) { r.pass([&](int peer) { r.comm.recv(r.quantized(), peer); }); },
    [](Rank& r) {
      r.pass([&](int peer) { r.comm.recv_dequantized(r.floats(Rank::count), peer); });
    },
    [](Rank& r) {
      r.allocates = true;
      r.pass([&](int peer) { read_all(r.comm.recv_quantized(peer)); });
    }};

/// Whether `call` throws a TransportError. No deadline passes here.
template <class Call>
bool breaks(Call call) {
  try {
    call();
    return false;
  } catch (const TransportError&) {
    return true;
  }
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> all;
  for (std::size_t w = 0; w < worlds.size(); ++w) {
    for (std::size_t c = 0; c < calls.size(); ++c) {
      const auto run = [&](std::unique_ptr<Transport> transport) {
        Rank rank(std::move(transport), worlds[w]);
        calls[c](rank);
      };
      all.push_back(std::string{char(w), char(c)} + record(worlds[w].rank, worlds[w].size, run));
    }
  }
  return all;
}

bool check(std::string_view input) {
  if (input.size() < 2) return false;
  const World& world = worlds[static_cast<unsigned char>(input[0]) % worlds.size()];
  const auto call = calls[static_cast<unsigned char>(input[1]) % calls.size()];
  limit_allocations(std::size_t{8} << 20);
  take_allocated_bytes();

  std::optional<Rank> rank;
  bool valid = false;
  const bool broken = breaks([&] {
    valid = accepts([&] {
      rank.emplace(play(world.rank, world.size, input.substr(2)), world);
      call(*rank);
    });
  });
  // Any message of a few bytes can stand for a whole page of a note.
  const std::size_t most = (std::size_t{4} << 20) + input.size() * exact_below_bytes / 4;
  require(take_allocated_bytes() <= most || (rank && rank->allocates),
          "memory follows what peers send, not what they claim");
  if (!rank) return false;
  if (broken) {
    require(breaks([&] { rank->comm.barrier(); }), "a failed communicator refuses calls (C9)");
  } else if (!valid) {
    require(std::ranges::count(rank->output, Rank::untouched) == std::ssize(rank->output),
            "a refused call writes nothing (C8)");
  }
  return valid;
}

}  // namespace qccl::fuzz
