#include "perf/settings.hpp"

#include "support/catch.hpp"

namespace qccl::test {
namespace {

using Sizes = std::vector<std::size_t>;

perf::Settings parse(std::vector<const char*> words) {
  words.insert(words.begin(), "qccl-perf");
  return perf::parse_settings(static_cast<int>(words.size()), words.data());
}

TEST_CASE("sizes follow nccl-tests") {
  CHECK(parse({}).sizes == Sizes{32 << 20});
  CHECK(parse({"-b", "8", "-e", "100", "-f", "3"}).sizes == Sizes{8, 24, 72});
  CHECK(parse({"-b", "0", "-e", "4", "-f", "2"}).sizes == Sizes{0, 1, 2, 4});
  CHECK(parse({"-b", "1m", "-e", "2M"}).sizes == Sizes{1 << 20, 2 << 20});
  CHECK(parse({"--minbytes=1.5k", "-e2KiB", "-i", "512B"}).sizes == Sizes{1536, 2048});
  CHECK(parse({"-b", "1G"}).sizes == Sizes{1 << 30});
  CHECK(parse({"-e", "64 KB"}).sizes == Sizes{64 << 10});
}

TEST_CASE("names are read as people type them") {
  const perf::Settings settings =
      parse({"AllToAll,all-gather", "-d", "Float16", "-o", "PROD", "--format", "INT4:64, bfp16"});
  CHECK(settings.collectives == std::vector{Collective::all_to_all, Collective::all_gather});
  CHECK(settings.types.at(0).dtype == DType::float16);
  CHECK(settings.ops == std::vector{Op::product});
  CHECK(settings.formats.at(0).name == "INT4:64");
  CHECK(settings.formats.at(0).format == Format{Encoding::int4, 64});
  CHECK(settings.formats.at(1).format == bf16);
  CHECK(parse({"--chunk", "128K"}).config.chunk_bytes == 128 << 10);
}

TEST_CASE("the flags reach the communicator's settings") {
  const Config config =
      parse({"--staging", "2M", "--gpu-staging", "3M", "--exact-below", "4K", "--link-speed",
             "2.5Gbit", "--round-trip", "1.5ms", "-T", "7", "--lossless", "0", "--deferred"})
          .config;
  CHECK(config.staging_bytes == 2 << 20);
  CHECK(config.gpu_staging_bytes == 3 << 20);
  CHECK(config.exact_below_bytes == 4096);
  CHECK(config.link_speed == 2.5e9);
  CHECK(config.round_trip.count() == 1500);
  CHECK(config.lossless == false);
  CHECK(config.deferred);
  CHECK(!parse({}).config.lossless);
  CHECK(config.timeout.count() == 7000);
}

TEST_CASE("a bad command line names its fault") {
  const auto refused = [](const std::vector<const char*>& words, const char* cause) {
    CHECK_THROWS_WITH(parse(words), ContainsSubstring(cause));
  };
  refused({"gossip"}, "unknown collective 'gossip'");
  refused({"--colour"}, "--colour");
  refused({"--format", "int9"}, "int9");
  refused({"-d", "float,"}, "unknown datatype ''");
  refused({"-o", "xor"}, "unknown op 'xor'");
  for (const char* size : {"12Q", "M", "-4", "nan", "1e30", "1,5M", "4-"})
    refused({"-b", size}, size);
  refused({"-b", "2M", "-e", "1M"}, "2M is over --maxbytes 1M");
  refused({"-b", "0", "-e", "1G", "-i", "1"}, "sizes");
  refused({"-n", "0"}, "--iters");
  refused({"-g", "8"}, "must be 1");
  refused({"-R", "2"}, "--local_register");
  refused({"-r", "each"}, "'each' is neither");
  refused({"--round-trip", "2h"}, "--round-trip");
  refused({"-G", "1"}, "CUDA");
  refused({"broadcast", "--overlap"}, "not broadcast");
  refused({"reduce", "-d", "qint8"}, "not reduce");
  refused({"-d", "qint8", "--tensors", "2"}, "one quantized tensor");
}

}  // namespace
}  // namespace qccl::test
