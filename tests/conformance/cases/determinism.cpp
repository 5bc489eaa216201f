// What a lossy result does not depend on: C6.

#include "harness/trial.hpp"

namespace qccl::conformance {
namespace {

/// Digests of a lossy call of each collective.
Values lossy_digests(Context& ctx, const Config& config, Layout layout = Layout::dense) {
  Communicator& comm = ctx.connect(config);
  Values digests;
  for (std::size_t i = 0; i < formats().size(); ++i) {
    Trial trial(ctx, comm,
                {.collective = collectives[i % 6],
                 .dtype = compressible[i % 3],
                 .bytes = large + 444,
                 .format = formats()[i],
                 .input = layout,
                 .output = layout});
    trial.run();
    digests.push_back(static_cast<double>(digest(trial.output().bytes()) >> 12));
  }
  return digests;
}

CASE("C6: chunk size, staging and layout change no bit", .min_ranks = 2) {
  const Values usual = lossy_digests(ctx, test_config);
  expect_values(lossy_digests(ctx, {.timeout = test_config.timeout}, Layout::list), usual);
  const Config cramped{.timeout = test_config.timeout,
                       .staging_bytes = 1 << 20,
                       .gpu_staging_bytes = 1 << 20,
                       .chunk_bytes = 1500};
  expect_values(lossy_digests(ctx, cramped, Layout::reversed), usual);
}

CASE("C6: the bits are those of host tensors on the local transport", .min_ranks = 2) {
  const std::vector<Values> here = ctx.exchange(lossy_digests(ctx, test_config));
  if (ctx.rank != 0) return;
  const auto compare = [&](Context& local) {
    expect_values(here[local.rank], lossy_digests(local, test_config));
  };
  const Verdict verdict = run_threads(compare, ctx.size, local_equipment());
  EXPECT(verdict.empty(), "\n", verdict);
}

/// Likewise on several hosts, and with the residuals of two steps of error feedback.
Values two_level_digests(Context& ctx, int host, Config config, Layout layout = Layout::dense) {
  const std::string name = concat("host ", host);
  config.host = name;
  Values digests = lossy_digests(ctx, config, layout);
  Communicator& comm = ctx.connect(config);
  Values values(large / 4);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = double(i * (ctx.rank + 7) % 251);
  const Tensor data(ctx, DType::bfloat16, values, layout);
  ErrorFeedback feedback;
  for (int step = 0; step < 2; ++step) {
    comm.all_reduce(data, ctx.with({.op = Op::avg, .format = int4, .feedback = &feedback}));
  }
  digests.push_back(static_cast<double>(digest(data.bytes()) >> 12));
  for (const float residual : feedback.values()) digests.push_back(residual);
  return digests;
}

CASE("C6: on several hosts: the bits are those of host tensors, whatever the chunks",
     .min_ranks = 3) {
  for (const std::vector<int>& hosts : two_level_layouts(ctx.size)) {
    const Values whole = two_level_digests(ctx, hosts[ctx.rank], {.timeout = test_config.timeout});
    expect_values(two_level_digests(ctx, hosts[ctx.rank], test_config, Layout::list), whole);
    const std::vector<Values> here = ctx.exchange(whole);
    const auto compare = [&](Context& local) {
      expect_values(here[local.rank], two_level_digests(local, hosts[local.rank], test_config));
    };
    const Verdict verdict = ctx.rank == 0 ? run_threads(compare, ctx.size, local_equipment()) : "";
    EXPECT(verdict.empty(), "\n", verdict);
  }
}

CASE("C6: extreme configurations change no bit", .min_ranks = 2, .max_ranks = 2) {
  const Values usual = lossy_digests(ctx, test_config);
  expect_values(lossy_digests(ctx, {.timeout = test_config.timeout, .chunk_bytes = 1}), usual);
  expect_values(lossy_digests(ctx, {.timeout = std::chrono::milliseconds::max(),
                                    .staging_bytes = SIZE_MAX,
                                    .chunk_bytes = 1 << 30}),
                usual);
}

}  // namespace
}  // namespace qccl::conformance
