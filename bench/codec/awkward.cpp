// Times awkward inputs beside easy ones: permuted tensors, NaNs, short channels and long lists. Two
// ranks are threads of this process. An argument selects the parts whose names contain it.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <limits>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "qccl/communicator.hpp"
#include "support/text.hpp"

namespace qccl {
namespace {

using detail::concat;
using Shape = std::vector<std::int64_t>;

struct Layout {
  const char* name;
  Shape shape;
  Shape strides;
};

const std::vector<Layout> layouts{
    {"2048 x 2048, transposed", {2048, 2048}, {1, 2048}},
    {"1000 x 4200, transposed", {1000, 4200}, {1, 1000}},
    {"84 x 50257, transposed", {84, 50257}, {1, 84}},
    {"21 x 64 x 56 x 56, channels_last", {21, 64, 56, 56}, {200704, 1, 3584, 64}},
    {"28 x 3 x 224 x 224, channels_last", {28, 3, 224, 224}, {150528, 1, 672, 3}},
    {"1 x 64 x 256 x 256, channels_last", {1, 64, 256, 256}, {4194304, 1, 16384, 64}},
    {"912 x 512 x 3 x 3, channels_last", {912, 512, 3, 3}, {4608, 1, 1536, 512}},
};

std::vector<float> normal_values(std::size_t count) {
  std::minstd_rand random(1);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = i < 4099 ? normal(random) : values[i - 4099];
  return values;
}

/// Prints the median times of two ways to do something, taken in turn, and their ratio.
void compare(Communicator& comm, const std::string& what, const std::function<void()>& awkward,
             const std::function<void()>& easy) {
  constexpr std::size_t rounds = 9;
  const auto time = [&](const std::function<void()>& run) {
    comm.barrier();
    const auto start = Clock::now();
    run();
    comm.barrier();
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  };
  std::array<double, rounds> ours{};
  std::array<double, rounds> theirs{};
  for (std::size_t round = 0; round < rounds; ++round) {
    ours[round] = time(awkward);
    theirs[round] = time(easy);
  }
  std::ranges::sort(ours);
  std::ranges::sort(theirs);
  if (comm.rank() != 0) return;
  std::printf("%-62s %7.2f ms against %7.2f  %5.2fx\n", what.c_str(), ours[rounds / 2],
              theirs[rounds / 2], ours[rounds / 2] / theirs[rounds / 2]);
}

/// Against the same memory as a contiguous tensor.
void permuted(Communicator& comm) {
  std::vector<float> memory = normal_values(5 << 20);
  for (const Layout& layout : layouts) {
    const TensorView awkward(memory.data(), layout.shape, layout.strides);
    const TensorView easy(memory.data(), layout.shape);
    const auto both = [&](const char* what, auto call) {
      compare(comm, concat(layout.name, ": ", what), [&] { call(awkward); }, [&] { call(easy); });
    };
    both("all_reduce", [&](auto& x) { comm.all_reduce(x, {.op = Op::avg}); });
    both("broadcast", [&](auto& x) { comm.broadcast(x, 0); });
    both("int8 all_reduce", [&](auto& x) { comm.all_reduce(x, {Op::avg, int8}); });
    both("int8 broadcast", [&](auto& x) { comm.broadcast(x, 0, {.format = int8}); });
    if (comm.rank() != 0) {
      for (int i = 0; i < 3; ++i) both("", [](auto& /*x*/) {});
      continue;
    }
    const QuantizedTensor codes = quantize(easy, {});
    both("quantize", [](auto& x) { quantize(x, {}); });
    both("quantize by channel", [](auto& x) { quantize(x, {.axis = 0}); });
    both("dequantize", [&](auto& x) { dequantize(codes.view(), x); });
  }
}

/// Against finite values.
void non_finite(Communicator& comm) {
  using Limits = std::numeric_limits<float>;
  for (const std::size_t count : {std::size_t{1} << 16, std::size_t{1} << 22}) {
    const std::vector<float> clean = normal_values(count);
    std::vector<float> output(count);
    for (const float bad : {Limits::quiet_NaN(), Limits::infinity()}) {
      std::vector<float> spoiled = clean;
      for (std::size_t i = 0; i < count; i += 1000) spoiled[i] = bad;
      for (const Format format : {int8, int4, fp8, bf16}) {
        const auto reduce = [&](const std::vector<float>& input) {
          for (std::size_t done = 0; done < 1 << 22; done += count) {
            comm.all_reduce(input, output, {.format = format});
          }
        };
        compare(
            comm, concat(bad, " in every 1000 of ", count, ": ", to_string(format)),
            [&] { reduce(spoiled); }, [&] { reduce(clean); });
      }
    }
  }
}

/// Short channels against one scale for the whole tensor, on one rank.
void calibration(Communicator& comm) {
  const std::vector<float> memory = normal_values(5 << 20);
  const std::vector<std::pair<Shape, int>> cases{
      {{466000, 9}, 0}, {{912, 512, 9}, 1}, {{1048576, 4}, 0}, {{155000, 27}, 0}};
  for (const auto& [shape, axis] : cases) {
    const TensorView values(memory.data(), shape);
    for (const bool symmetric : {false, true}) {
      const QuantizedTensor channels = quantize(values, {.axis = axis, .symmetric = symmetric});
      const QuantizedTensor whole = quantize(values, {.symmetric = symmetric});
      const auto run = [&](const QuantizedTensor& to) {
        if (comm.rank() == 0) calibrate(values, to.view());
      };
      compare(
          comm,
          concat("calibrate ", shape[axis], " channels in runs of ", shape.back(),
                 symmetric ? ", symmetric" : ""),
          [&] { run(channels); }, [&] { run(whole); });
    }
  }
}

/// Against copying into one tensor and back.
void lists(Communicator& comm) {
  constexpr std::size_t length = 65536;
  for (const std::size_t each : {16, 64, 256}) {
    std::vector<std::vector<float>> tensors(length, normal_values(each));
    std::vector<float> flat(length * each);
    for (const bool shuffled : {false, true}) {
      if (shuffled) std::ranges::shuffle(tensors, std::minstd_rand(1));
      const std::vector<TensorView> views(tensors.begin(), tensors.end());
      for (const Format format : {exact, int8}) {
        const auto by_hand = [&] {
          float* at = flat.data();
          for (const auto& tensor : tensors) at = std::ranges::copy(tensor, at).out;
          comm.all_reduce(flat, {Op::avg, format});
          at = flat.data();
          for (auto& tensor : tensors) at = std::ranges::copy(at, at + each, tensor.data()).in;
        };
        compare(
            comm,
            concat(length, " tensors of ", each, shuffled ? ", out of address order" : "", ": ",
                   to_string(format)),
            [&] { comm.all_reduce(views, {Op::avg, format}); }, by_hand);
      }
    }
  }
}

}  // namespace
}  // namespace qccl

int main(int argc, char** argv) {
  const auto wanted = [&](std::string_view part) {
    return argc < 2 || part.find(argv[1]) != std::string_view::npos;
  };
  std::vector<std::jthread> ranks;
  for (auto& transport : qccl::local_transports(2)) {
    ranks.emplace_back([&, transport = std::move(transport)]() mutable {
      qccl::Communicator comm(std::move(transport));
      if (wanted("permuted")) qccl::permuted(comm);
      if (wanted("non-finite")) qccl::non_finite(comm);
      if (wanted("calibration")) qccl::calibration(comm);
      if (wanted("lists")) qccl::lists(comm);
    });
  }
}
