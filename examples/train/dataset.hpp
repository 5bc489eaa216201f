#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

/// One part of Fashion-MNIST.
struct Dataset {
  static constexpr int pixels = 28 * 28;
  static constexpr int classes = 10;

  /// `part` is "train" or "t10k". Reads its two IDX files, gzipped or not.
  Dataset(const std::string& directory, const std::string& part);

  int size() const { return static_cast<int>(labels.size()); }

  /// The chosen images as rows of floats with about zero mean and unit variance.
  std::vector<float> rows(std::span<const int> chosen) const;

  std::vector<std::uint8_t> images;
  std::vector<std::uint8_t> labels;
};
