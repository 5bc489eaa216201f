#include "dataset.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "elements.hpp"
#include "npy.hpp"
#include "refuse.hpp"

namespace qccl::perf {
namespace {

// A prime, so that a block, chunk or shard in the wrong place does not hold the right values.
constexpr std::size_t period = 65521;

std::vector<double> generate(std::size_t count, bool floats, Op op, int rank, int ranks) {
  std::mt19937 random(rank);
  std::normal_distribution<double> normal;
  // No sum or product leaves the range of the narrowest type.
  const double largest_integer = std::max(1, 127 / ranks);
  std::uniform_real_distribution<double> uniform;
  const auto next = [&] {
    if (op == Op::product) {
      return floats ? std::exp2(normal(random) / ranks) : uniform(random) * ranks < 1 ? 2.0 : 1.0;
    }
    return floats ? normal(random) : std::round(uniform(random) * largest_integer);
  };
  std::vector<double> row(count);
  std::ranges::generate(row, next);
  return row;
}

Rows read(const std::string& path, std::size_t count, const Type& type, int ranks) {
  if (!is_float(type.dtype) && !type.quantized) {
    refuse("--input needs a float datatype or qint8, not {}", type.name);
  }
  const double largest = precision_of(type.quantized ? DType::float32 : type.dtype).largest;
  const NpyFile file(path);
  Rows rows(ranks);
  for (std::size_t rank = 0; rank < rows.size(); ++rank) {
    const std::vector<double>& row = rows[rank] = file.row(rank % file.rows(), count);
    const auto bad = std::ranges::find_if(row, [&](double x) { return !(std::abs(x) <= largest); });
    if (bad != row.end()) {
      refuse("{}: value {} of row {} is {}, which is not finite as {}", path, bad - row.begin(),
             rank, *bad, type.name);
    }
  }
  return rows;
}

// Turns values into codes, with a zero point, and so a scale, that differs from rank to rank.
Affine quantize_row(std::vector<double>& row, std::size_t rank) {
  const auto zero_point = static_cast<std::int32_t>((7 * rank + 29) % 64) - 32;
  double largest = 1e-30;
  for (const double value : row) largest = std::max(largest, std::abs(value));
  const auto scale = static_cast<float>(largest / (127 - std::abs(zero_point)));
  for (double& value : row) value = std::round(value / scale) + zero_point;
  return {scale, zero_point};
}

}  // namespace

Rows Dataset::dequantized() const {
  Rows values = rows;
  for (std::size_t rank = 0; rank < values.size(); ++rank) {
    const auto [scale, zero_point] = parameters[rank];
    for (double& value : values[rank]) value = (value - zero_point) * scale;
  }
  return values;
}

Dataset make_dataset(const Settings& settings, const Type& type, Op op, int ranks) {
  const std::size_t count = std::max<std::size_t>(1, settings.sizes.back() / bytes_of(type.dtype));
  Dataset dataset;
  if (settings.input.empty()) {
    const bool floats = is_float(type.dtype) || type.quantized;
    for (int rank = 0; rank < ranks; ++rank) {
      dataset.rows.push_back(generate(std::min(count, period), floats, op, rank, ranks));
    }
  } else {
    dataset.rows = read(settings.input, count, type, ranks);
  }
  for (std::size_t rank = 0; rank < dataset.rows.size(); ++rank) {
    if (type.quantized) dataset.parameters.push_back(quantize_row(dataset.rows[rank], rank));
    round_to(type.dtype, dataset.rows[rank]);
  }
  return dataset;
}

}  // namespace qccl::perf
