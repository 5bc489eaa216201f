// The check of results must be able to fail.

#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

#include "perf/elements.hpp"
#include "perf/measure.hpp"
#include "perf/sweep.hpp"
#include "support/catch.hpp"

namespace qccl::test {
namespace {

using namespace perf;

constexpr double infinity = std::numeric_limits<double>::infinity();

std::uint64_t wrong(Reference& reference, int source, std::size_t at, double value,
                    const Loss& loss = {}) {
  return reference.compare({&value, 1}, source, at, loss).wrong;
}

TEST_CASE("16-bit floats convert as IEEE 754 says") {
  const auto bits = [](DType dtype, double value) {
    std::uint16_t result = 0;
    std::memcpy(&result, narrow(dtype, {&value, 1}).data(), sizeof result);
    return result;
  };
  CHECK(bits(DType::float16, -1.5) == 0xbe00);
  CHECK(bits(DType::float16, 2049) == 0x6800);
  CHECK(bits(DType::float16, 2051) == 0x6802);
  CHECK(bits(DType::float16, 0x1p-24) == 1);
  CHECK(bits(DType::float16, 65519) == 0x7bff);
  CHECK(bits(DType::float16, 65520) == 0x7c00);
  CHECK(bits(DType::bfloat16, 0) == 0);
  CHECK(bits(DType::bfloat16, 3.14159) == 0x4049);
  CHECK(widen(Float16{0x8001}) == -0x1p-24);
  CHECK(widen(Float16{0x7bff}) == 65504);
  CHECK(widen(Float16{0x7c00}) == infinity);
  CHECK(std::isnan(widen(Float16{0x7e00})));
}

TEST_CASE("a result is wrong just outside its bound") {
  Rows rows{std::vector(1000, 1.0), std::vector(1000, 2.0)};
  rows[0][500] = -100;
  rows[0][7] = rows[1][7] = 0;
  Reference sum(rows, DType::float32, Op::sum);
  constexpr int all = Reference::reduction;

  CHECK(wrong(sum, 1, 0, 2) == 0);
  CHECK(wrong(sum, 1, 0, 2 + 0x1p-22) == 1);
  CHECK(wrong(sum, all, 0, 3 + 0x1p-22) == 0);
  CHECK(wrong(sum, all, 0, 3.00001) == 1);
  CHECK(wrong(sum, all, 1500, -98) == 0);

  const double unit = error_bound(int8);
  for (const int times : {1, 2}) {
    // Only a value that may share a block with the large one is allowed its error.
    for (const auto& [at, magnitude] : {std::pair{372, 3}, {373, 102}, {627, 102}, {628, 3}}) {
      CHECK(wrong(sum, all, at, 3 + 0.99 * times * unit * magnitude, {int8, times}) == 0);
      CHECK(wrong(sum, all, at, 3 - 1.01 * times * unit * magnitude, {int8, times}) == 1);
    }
  }
  CHECK(wrong(sum, all, 7, 1e-30, {int8, 2}) == 1);
  CHECK(wrong(sum, all, 0, std::nan(""), {int8, 2}) == 1);
  CHECK(wrong(sum, all, 0, infinity, {int8, 2}) == 1);
}

TEST_CASE("only a sum that truly overflows may be infinite") {
  Reference sum({{60000}, {60000}}, DType::float16, Op::sum);
  Reference average({{60000}, {60000}}, DType::float16, Op::avg);
  CHECK(wrong(sum, Reference::reduction, 0, infinity) == 0);
  CHECK(wrong(sum, Reference::reduction, 0, -infinity) == 1);
  CHECK(wrong(average, Reference::reduction, 0, infinity) == 1);
}

TEST_CASE("the verdict has the L2 error of all ranks, and counts those whose bits differ") {
  Reference reference({{3, 4}}, DType::float32, Op::sum);
  const Tally tally = reference.compare(std::vector{3.0, 5.0}, 0, 0, {});
  const Verdict verdict = judge(std::vector<Inspection>{{tally, 9}, {tally, 9}});
  CHECK(verdict.wrong == 2);
  CHECK(verdict.relative_error == 0.2);
  CHECK(judge(std::vector<Inspection>{{{}, 9}, {{}, 8}, {{}, 9}}).wrong == 1);
}

// Flips `mask` in one byte of each large message that rank 0 sends, leaving its own copy intact.
class Faulty final : public Transport {
 public:
  Faulty(std::unique_ptr<Transport> inner, std::byte mask)
      : inner_(std::move(inner)), mask_(mask) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }
  TransportTraits traits() const override { return inner_->traits(); }
  void abort() noexcept override { inner_->abort(); }

  std::unique_ptr<Flight> post(const Batch& batch) override {
    std::vector<Message> sends(batch.sends.begin(), batch.sends.end());
    for (Message& send : sends) {
      if (rank() != 0 || send.bytes < 4096) continue;
      const std::lock_guard lock(mutex_);
      send.data = copies_.emplace_back(send.data, send.data + send.bytes).data();
      send.data[send.bytes / 8 * 4] ^= mask_;
    }
    return inner_->post({sends, batch.receives});
  }

 private:
  std::unique_ptr<Transport> inner_;
  std::byte mask_;
  std::mutex mutex_;
  std::vector<std::vector<std::byte>> copies_;
};

template <int Mask>
int status_with_fault(std::vector<const char*> words) {
  words.insert(words.begin(), {"qccl-perf", "-b", "128K", "-e", "128K", "-n", "1", "-w", "0"});
  const Settings settings = parse_settings(static_cast<int>(words.size()), words.data());
  const Connect connect = [](World& world, const Settings& given) {
    return Contenders{
        std::make_unique<Faulty>(connect_local(world, given).transport, std::byte{Mask})};
  };
  return run_threads(2, [&](World& world) { return sweep(world, connect, settings); });
}

TEST_CASE("a run fails if its transport damages a byte") {
  for (const char* collective :
       {"all_reduce", "all_gather", "broadcast", "reduce_scatter", "all_to_all", "sendrecv"}) {
    CAPTURE(collective);
    CHECK(status_with_fault<0>({collective, "--format", "int8"}) == 0);
    CHECK(status_with_fault<0x40>({collective, "--format", "int8"}) == 1);
  }
  CHECK(status_with_fault<0x40>({"reduce", "-r", "1", "--format", "int8"}) == 1);
  CHECK(status_with_fault<1>({"all_gather", "-d", "qint8"}) == 1);
}

}  // namespace
}  // namespace qccl::test
