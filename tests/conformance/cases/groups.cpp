// Calls among some of the ranks: split, send and recv.

#include <algorithm>

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

using enum Collective;

/// Expects that `comm` has these ranks of the world, in this order.
void expect_members(Context& ctx, Communicator& comm, const Values& members) {
  if (!EXPECT(comm.size() == std::ssize(members), comm.size())) return;
  EXPECT(members[comm.rank()] == ctx.rank, comm.rank());
  const Tensor all(ctx, DType::int32, members.size());
  comm.all_gather(Tensor(ctx, DType::int32, Values{double(ctx.rank)}), all, ctx.with());
  expect_values(all.values(), members);
}

/// The ranks that equal this one modulo `modulus`, in order.
Values congruent(Context& ctx, int modulus) {
  Values members;
  for (int rank = ctx.rank % modulus; rank < ctx.size; rank += modulus) members.push_back(rank);
  return members;
}

CASE("split: groups are ordered by key, then by rank") {
  Communicator by_rank = ctx.comm().split(ctx.rank % 2 * 1'000'000'007).value();
  Communicator by_key = ctx.comm().split(ctx.rank % 2, -ctx.rank).value();
  Communicator tied = ctx.comm().split(5, ctx.rank == 0 ? INT_MAX : INT_MIN).value();
  Communicator alone = ctx.comm().split(ctx.rank).value();

  Values members = congruent(ctx, 2);
  expect_members(ctx, by_rank, members);
  std::ranges::reverse(members);
  expect_members(ctx, by_key, members);
  members = congruent(ctx, 1);
  std::rotate(members.begin(), members.begin() + 1, members.end());
  expect_members(ctx, tied, members);
  expect_members(ctx, alone, {double(ctx.rank)});

  // Roots, parts and the order of a sum follow the group's ranks.
  for (const Collective collective : collectives) {
    check(ctx, tied, {.collective = collective, .count = 300});
    check(ctx, by_key,
          {.collective = collective,
           .bytes = large,
           .format = int8,
           .seed = std::size_t(ctx.rank % 2)});
  }
}

CASE("split: a negative color joins no group") {
  std::optional<Communicator> group = ctx.comm().split(ctx.rank % 2 == 0 ? -3 : 0);
  if (EXPECT(group.has_value() == (ctx.rank % 2 == 1)) && group) {
    expect_members(ctx, *group, congruent(ctx, 2));
    // Only these ranks split again, and the next split of the parent must not clash with it.
    group = group->split(0);
  }
  EXPECT(!ctx.comm().split(-1).has_value());
  Communicator all = ctx.comm().split(0).value();
  Request pending = group ? group->barrier_async() : Request();
  expect_members(ctx, all, congruent(ctx, 1));
  pending.wait();
}

CASE("split: nested groups and their parent run at the same time") {
  Communicator half = ctx.comm().split(ctx.rank % 2).value();
  Communicator quarter = half.split(half.rank() % 2).value();
  Communicator twin = ctx.comm().split(0).value();
  expect_members(ctx, quarter, congruent(ctx, 4));

  std::vector<Trial> trials;
  trials.push_back({ctx, ctx.comm(), {.bytes = large, .format = int8, .seed = 10}});
  trials.push_back({ctx, twin, {.bytes = large, .format = int8, .seed = 11}});
  trials.push_back({ctx, half, {.bytes = large, .seed = 20 + std::size_t(ctx.rank % 2)}});
  trials.push_back({ctx, quarter, {.count = 9, .seed = 30 + std::size_t(ctx.rank % 4)}});
  std::vector<Request> requests(trials.size());
  for (std::size_t i = 0; i < trials.size(); ++i) requests[i] = trials[i].start();
  ctx.comm().barrier();
  for (std::size_t i = 0; i < trials.size(); ++i) requests[(i + ctx.rank) % trials.size()].wait();
  for (const Trial& trial : trials) trial.verify();
}

CASE("split: a group outlives its parent, and a parent many groups") {
  std::optional<Communicator> group;
  {
    Communicator parent(ctx.transport(), ctx.placed(test_config));
    for (int i = 0; i < 8; ++i) {
      group = parent.split(ctx.rank % (1 + i % 2));
      group->barrier();
    }
    check(ctx, parent, {.count = 9});
  }
  expect_members(ctx, *group, congruent(ctx, 2));
  // The groups share a transport, which must outlast the slower one.
  ctx.sync();
}

CASE("split: a refusal in one group leaves the others alone", .min_ranks = 3,
     .not_on_nccl = "an error ends the transport that the groups share") {
  Communicator group = ctx.comm().split(ctx.rank % 2).value();
  const Tensor data(ctx, DType::float32, Values(ctx.rank == 0 ? 3 : 4, 1));
  const Outcome outcome = attempt([&] { group.all_reduce(data, ctx.with()); });
  EXPECT(outcome.kind == (ctx.rank % 2 == 0 ? Thrown::argument : Thrown::nothing), outcome.message);
  expect_members(ctx, group, congruent(ctx, 2));
  check_usable(ctx);
}

/// A tensor on its way to the next rank, and one from the previous.
struct Parcel {
  Parcel(Context& ctx, DType dtype, std::size_t count, std::size_t seed,
         Layout from = Layout::dense, Layout to = Layout::dense)
      : sent(ctx, dtype, noise(dtype, count, seed * 64 + ctx.rank), from),
        received(ctx, dtype, count, to),
        expected(noise(dtype, count, seed * 64 + ctx.previous())) {}

  void verify() const { expect_values(received.values(), expected); }

  Tensor sent;
  Tensor received;
  Values expected;
};

CASE("send: any count and layout arrives exact", .min_ranks = 2) {
  constexpr std::array layouts{Layout::dense, Layout::list, Layout::misaligned, Layout::transposed,
                               Layout::reversed};
  const Options options = ctx.with();
  std::size_t turn = 0;
  for (const DType dtype : {DType::float32, DType::byte, DType::bfloat16}) {
    for (const std::size_t count : {0, 1, 1000, 40001}) {
      const Parcel parcel(ctx, dtype, count, turn, layouts[turn % 5], layouts[turn / 2 % 5]);
      ++turn;
      // Blocking calls around a ring: one rank must receive first.
      if (ctx.rank == 0) ctx.comm().recv(parcel.received, ctx.previous(), options);
      ctx.comm().send(parcel.sent, ctx.next(), options);
      if (ctx.rank != 0) ctx.comm().recv(parcel.received, ctx.previous(), options);
      parcel.verify();
    }
  }
}

CASE("send: all ranks send before they receive, and the order is kept", .min_ranks = 2) {
  std::vector<Parcel> parcels;
  std::vector<Request> requests;
  for (const std::size_t count : {20000, 3, 3, 20000, 0, 500}) {
    parcels.emplace_back(ctx, DType::float32, count, parcels.size());
    requests.push_back(ctx.comm().send_async(parcels.back().sent, ctx.next(), ctx.with()));
  }
  for (const Parcel& parcel : parcels) {
    requests.push_back(ctx.comm().recv_async(parcel.received, ctx.previous(), ctx.with()));
  }
  if (ctx.rank % 2 == 1) std::ranges::reverse(requests);
  for (Request& request : requests) request.wait();
  for (const Parcel& parcel : parcels) parcel.verify();
}

CASE("send: every pair at once", .min_ranks = 3,
     .not_on_nccl = "sends in one direction run in the order made, which here is circular") {
  constexpr std::size_t count = 3000;
  const auto values_of = [](int from, int to) {
    return noise(DType::int32, count, from * 64 + to);
  };
  std::vector<Tensor> sent, received;
  std::vector<Request> requests;
  for (int step = 1; step < ctx.size; ++step) {
    const int peer = (ctx.rank + step) % ctx.size;
    sent.emplace_back(ctx, DType::int32, values_of(ctx.rank, peer));
    received.emplace_back(ctx, DType::int32, count);
    requests.push_back(ctx.comm().recv_async(received.back(), peer, ctx.with()));
    requests.push_back(ctx.comm().send_async(sent.back(), peer, ctx.with()));
  }
  for (Request& request : requests) request.wait();
  for (int step = 1; step < ctx.size; ++step) {
    expect_values(received[step - 1].values(), values_of((ctx.rank + step) % ctx.size, ctx.rank));
  }
}

CASE("send: a pending send or recv never mixes with a collective", .min_ranks = 2) {
  Communicator& comm = ctx.comm();
  for (const std::size_t count : {8, 20000}) {
    for (const bool send_first : {true, false}) {
      const Parcel parcel(ctx, DType::float32, count, send_first ? 1 : 2);
      Request pending = send_first ? comm.send_async(parcel.sent, ctx.next(), ctx.with())
                                   : comm.recv_async(parcel.received, ctx.previous(), ctx.with());
      check(ctx, {.count = count});
      check(ctx, {.collective = broadcast, .count = count, .format = int8});
      // On NCCL it has been enqueued, and a test would make the stream wait for it.
      if (ctx.world().survives_refusal)
        EXPECT(!pending.test(), "it finished before its partner started");
      comm.barrier();
      send_first ? comm.recv(parcel.received, ctx.previous(), ctx.with())
                 : comm.send(parcel.sent, ctx.next(), ctx.with());
      pending.wait();
      parcel.verify();
    }
  }
}

CASE("send: both sides of a mismatch get the error (C8)", .min_ranks = 2) {
  struct Mismatch {
    std::size_t sent, received;
    DType dtype;
    std::vector<std::string> words;
  };
  for (const Mismatch& bad :
       {Mismatch{8, 4, DType::float32, {"count", "has 8", "has 4"}},
        {4, 20000, DType::float32, {"count", "has 4", "has 20000"}},
        {20000, 0, DType::float32, {"count", "has 20000", "has 0"}},
        {20000, 20000, DType::int32, {"dtype", "has float32", "has int32"}}}) {
    const Tensor sent(ctx, DType::float32, Values(bad.sent, 1));
    const Tensor received(ctx, bad.dtype, Values(bad.received, 2));
    Request sending = ctx.comm().send_async(sent, ctx.next(), ctx.with());
    // On NCCL, a peer may abort over its other pair before it gets to the one with this rank.
    const bool hears_why = ctx.world().survives_refusal || ctx.size == 2;
    ctx.expect_refusal([&] { ctx.comm().recv(received, ctx.previous(), ctx.with()); },
                       hears_why ? bad.words : std::vector<std::string>());
    if (!ctx.world().survives_refusal) continue;
    ctx.expect_refusal([&] { sending.wait(); }, bad.words);
    expect_values(received.values(), Values(bad.received, 2));
  }

  // A side that rejects its own tensor still tells the other.
  const Parcel parcel(ctx, DType::float32, 8, 0);
  const TensorView null(static_cast<float*>(nullptr), {8}, {}, ctx.memory().device());
  for (const bool sender_errs : {true, false}) {
    if (!ctx.world().survives_refusal) break;
    Request sending =
        ctx.comm().send_async(sender_errs ? null : parcel.sent.view(), ctx.next(), ctx.with());
    ctx.expect_refusal([&] {
      ctx.comm().recv(sender_errs ? parcel.received.view() : null, ctx.previous(), ctx.with());
    });
    ctx.expect_refusal([&] { sending.wait(); });
  }

  Request sending = ctx.comm().send_async(parcel.sent, ctx.next(), ctx.with());
  ctx.comm().recv(parcel.received, ctx.previous(), ctx.with());
  sending.wait();
  parcel.verify();
}

CASE("send: a group's peers are its own ranks, apart from the parent's", .min_ranks = 2,
     .not_on_nccl = "a group's sends and its parent's match in the order made") {
  Communicator mirror = ctx.comm().split(0, -ctx.rank).value();
  const Parcel direct(ctx, DType::float32, 5000, 1);
  const Parcel mirrored(ctx, DType::float32, 5000, 2);
  Request first = ctx.comm().send_async(direct.sent, ctx.next(), ctx.with());
  Request second = mirror.send_async(mirrored.sent, ctx.last() - ctx.next(), ctx.with());
  mirror.recv(mirrored.received, ctx.last() - ctx.previous(), ctx.with());
  ctx.comm().recv(direct.received, ctx.previous(), ctx.with());
  first.wait();
  second.wait();
  direct.verify();
  mirrored.verify();
}

CASE("send: the peer must be another rank") {
  const Tensor data(ctx, DType::float32, Values(3, 1));
  for (const int peer : {ctx.rank, -1, ctx.size}) {
    ctx.expect_refusal([&] { ctx.comm().send(data, peer, ctx.with()); }, {"send"});
    ctx.expect_refusal([&] { ctx.comm().recv(data, peer, ctx.with()); }, {"recv"});
  }
  check_usable(ctx);
}

}  // namespace
}  // namespace qccl::conformance
