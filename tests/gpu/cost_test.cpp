// What calls ask of NCCL at sizes that no test can run.

#include <algorithm>
#include <numeric>

#include "communicator/gpu_model.hpp"
#include "gpu_cost/counted_rank.hpp"
#include "support/catch.hpp"

namespace qccl::gpu_cost {
namespace {

using enum Collective;

constexpr std::size_t mebibyte = std::size_t{1} << 20, bucket = 25 * mebibyte;

struct Layout {
  /// The GPUs of each host.
  std::vector<int> gpus;
  bool interleaved = false;

  std::size_t most_gpus() const { return static_cast<std::size_t>(std::ranges::max(gpus)); }

  /// Each rank's host.
  std::vector<std::uint64_t> hosts() const {
    std::vector<std::uint64_t> of;
    for (std::size_t host = 0; host < gpus.size(); ++host) of.insert(of.end(), gpus[host], host);
    for (std::size_t rank = 0; interleaved && rank < of.size(); ++rank)
      of[rank] = rank % gpus.size();
    return of;
  }

  /// Every rank of a small job. Of a large one, the first and last hosts' and some others.
  std::vector<int> ranks() const {
    const int size = std::reduce(gpus.begin(), gpus.end());
    std::vector<int> some;
    for (int rank = 0; rank < size; ++rank) {
      if (rank < 8 || rank >= size - 8 || rank % 251 == 0) some.push_back(rank);
    }
    return some;
  }
};

Layout regular(std::size_t hosts, int gpus = 8) { return {std::vector(hosts, gpus)}; }

/// One host of many has lost some GPUs.
Layout damaged(std::size_t hosts, std::size_t which, int gpus) {
  Layout layout = regular(hosts);
  layout.gpus[which] = gpus;
  return layout;
}

const std::vector<Layout> layouts{
    regular(1),           regular(2),         regular(8),
    regular(128),         regular(1, 2),      regular(3, 5),
    regular(7, 1),        regular(128, 1),    {{8, 1}},
    {{8, 8, 3}},          {{3, 7, 2, 5, 1}},  {regular(16).gpus, true},
    damaged(128, 127, 5), damaged(64, 30, 7), damaged(8, 7, 1),
    damaged(32, 0, 2)};

/// Calls `visit` on some ranks of each layout.
template <class Visit>
void each_rank(Visit visit) {
  for (const Layout& layout : layouts) {
    for (const int number : layout.ranks()) {
      CAPTURE(&layout - layouts.data(), number);
      CountedRank rank(layout.hosts(), number);
      visit(layout, rank);
    }
  }
}

TEST_CASE("a compressed call takes a few large operations for each 25 MiB") {
  each_rank([](const Layout& layout, CountedRank& rank) {
    for (Job job : {Job{all_reduce}, Job{.collective = all_reduce, .feedback = true},
                    Job{reduce_scatter}, Job{all_gather}}) {
      for (const auto& [format, dtype, buckets] : {std::tuple(int8, DType::float32, std::size_t{1}),
                                                   {int4, DType::bfloat16, 1},
                                                   {bf16, DType::float32, 1},
                                                   {int8, DType::float32, 2},
                                                   {int8, DType::float32, 31}}) {
        job.bytes = buckets * bucket, job.format = format, job.dtype = dtype;
        const Counts counts = rank.count(job);
        INFO(to_string(job.collective) << " of " << buckets << " in " << to_string(format)
                                       << (job.feedback ? " with feedback" : ""));
        REQUIRE(rank.compressed());
        CHECK(counts.groups <= 5 * buckets);
        CHECK(counts.kernels <= 4 * buckets);
        CHECK(counts.sends <= 2 * (layout.gpus.size() + layout.most_gpus()) * buckets);
        CHECK(counts.collectives == 1);
        // Two mark the call's start and end, and a result may be copied from its agent's message.
        CHECK(counts.copies <= 2 + buckets);
      }
    }
  });
}

TEST_CASE("an equalizer adds two kernels to a typical call, and no exchange or wait") {
  each_rank([](const Layout& layout, CountedRank& rank) {
    for (const Collective collective : {all_reduce, reduce_scatter, all_gather}) {
      // Each rank's shard of a layer must be large enough to count as a matrix.
      const std::size_t layers = collective == all_reduce      ? 100
                                 : layout.hosts().size() > 128 ? 2
                                                               : 12;
      Job job{.collective = collective, .bytes = 24 * mebibyte, .format = int8};
      const Counts plain = rank.count(job);
      job.layers = layers, job.warm_up = 3;
      const Counts typical = rank.count(job);
      CAPTURE(to_string(collective));
      REQUIRE(rank.compressed());
      // Some ranks of these have more terms or runs in a round than one launch's argument holds.
      const bool crowded =
          layout.gpus.size() > 120 ||
          layout.most_gpus() != static_cast<std::size_t>(std::ranges::min(layout.gpus));
      CHECK(typical.kernels <= plain.kernels + (crowded ? 3 : 2));
      CHECK(typical.copies <= plain.copies + 2);
      CHECK(std::tuple(typical.groups, typical.peers) == std::tuple(plain.groups, plain.peers));
      job.warm_up = 4;
      CHECK(typical.waits + rank.count(job).waits == 0);
    }
  });
}

TEST_CASE("a lone GPU among many full hosts leaves one rail, whose ranks need two chunks") {
  const Layout layout = damaged(128, 5, 1);
  for (const int number : layout.ranks()) {
    const Counts counts = CountedRank(layout.hosts(), number).count({all_reduce, bucket, int8});
    CHECK(counts.groups <= 9);
    CHECK(counts.kernels <= 8);
    CHECK(counts.peers.size() <= 7 + 127);
  }
}

TEST_CASE("an exact call is one of NCCL's collectives, and a small vote") {
  each_rank([](const Layout& layout, CountedRank& rank) {
    const std::size_t ranks = layout.hosts().size();
    for (const Collective collective :
         {all_reduce, reduce_scatter, all_gather, reduce, broadcast}) {
      for (const Job& job :
           {Job{collective, 4 * ranks}, Job{collective, 16 << 10, int8}, Job{collective, bucket},
            Job{collective, 8192 * mebibyte, int8, DType::int32}}) {
        const Counts counts = rank.count(job);
        CAPTURE(to_string(collective), job.bytes);
        CHECK(std::tuple(counts.groups, counts.collectives) == std::tuple(2U, 2U));
        CHECK(counts.sends + counts.receives + counts.kernels == 0);
        CHECK(counts.bytes <= job.bytes + 1024);
      }
    }
    CHECK(CountedRank::own_bytes() < 1024);
  });
}

/// Makes every kind of reduction, gather and broadcast that has two levels, and returns the peers.
std::set<int> exercise(CountedRank& rank) {
  std::set<int> peers;
  for (const Collective collective : {all_reduce, reduce_scatter, all_gather, reduce, broadcast}) {
    for (const std::size_t bytes : {std::size_t{4096}, std::size_t{64} << 10, bucket}) {
      for (const Job& job : {Job{collective, bytes}, Job{collective, bytes, int8},
                             Job{.collective = collective, .bytes = bytes, .op = Op::max}}) {
        peers.merge(rank.count(job).peers);
      }
    }
  }
  return peers;
}

TEST_CASE("at 1,024 ranks, a rank talks only inside its host and along its rail") {
  const int number = GENERATE(0, 5, 1023);
  CountedRank rank(regular(128).hosts(), number);
  const std::set<int> peers = exercise(rank);
  CHECK(peers.size() == 7 + 127);
  CHECK(std::ranges::all_of(
      peers, [&](int peer) { return peer / 8 == number / 8 || peer % 8 == number % 8; }));
}

TEST_CASE("8 GPUs on NVLink hold at most 1.5 GiB each") {
  CountedRank rank(regular(1).hosts(), 0);
  CHECK(CountedRank::nccl_bytes() == 0);
  CHECK(exercise(rank).size() == 7);
  rank.count({all_to_all, bucket, int8});
  CHECK(CountedRank::nccl_bytes() > 7 * 12 * mebibyte);
  CHECK(CountedRank::nccl_bytes() + CountedRank::own_bytes() <= 1536 * mebibyte);
}

TEST_CASE("auto compresses where the model has that win, with the work that it really takes") {
  for (const Layout& layout : {regular(1), regular(2), regular(8), regular(128), regular(16, 1)}) {
    for (const double link_speed : {1e9, 12.5e9, 100e9, 400e9, 2880e9}) {
      CountedRank rank(layout.hosts(), 0, {.link_speed = link_speed});
      for (const Collective collective : {all_reduce, reduce_scatter, all_gather, broadcast}) {
        for (const std::size_t bytes : {mebibyte / 16, mebibyte, bucket, 1024 * mebibyte}) {
          const Counts counts = rank.count({collective, bytes, int8});
          const detail::GpuModel model{rank.hosts(), collective, DType::float32, bytes, link_speed};
          const double gain =
              model.stock() /
              model.qccl(int8, {counts.groups, counts.sends + counts.receives, counts.kernels});
          rank.count({collective, bytes, automatic});
          CAPTURE(layout.gpus.size(), link_speed, to_string(collective), bytes, gain);
          CHECK((rank.compressed() ? gain > 1 : gain < 1.6));
        }
      }
    }
  }
}

}  // namespace
}  // namespace qccl::gpu_cost
