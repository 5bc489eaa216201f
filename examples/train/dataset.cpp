#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>
#include <stdexcept>

namespace {

/// The bytes of an IDX file whose items have the given shape.
std::vector<std::uint8_t> read_idx(const std::string& path, const std::vector<unsigned>& item) {
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen((path + ".gz").c_str(), "rb"), gzclose);
  if (!file) file.reset(gzopen(path.c_str(), "rb"));
  if (!file) {
    throw std::runtime_error("cannot open " + path +
                             ".gz; install dataset-fashion-mnist or pass --data DIRECTORY");
  }
  const auto require = [&](bool holds) {
    if (!holds) throw std::runtime_error(path + " is damaged, or is not Fashion-MNIST");
  };
  const auto read = [&](std::span<std::uint8_t> bytes) {
    require(gzfread(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
  };
  const auto big_endian = [&] {
    std::array<std::uint8_t, 4> b{};
    read(b);
    return unsigned{b[0]} << 24 | b[1] << 16 | b[2] << 8 | b[3];
  };

  require(big_endian() == 0x801 + item.size());  // Unsigned bytes, and the number of dimensions.
  std::size_t size = big_endian();
  require(size > 0 && size <= 1'000'000);
  for (const unsigned extent : item) {
    require(big_endian() == extent);
    size *= extent;
  }
  std::vector<std::uint8_t> bytes(size);
  read(bytes);
  return bytes;
}

}  // namespace

Dataset::Dataset(const std::string& directory, const std::string& part)
    : images(read_idx(directory + "/" + part + "-images-idx3-ubyte", {28, 28})),
      labels(read_idx(directory + "/" + part + "-labels-idx1-ubyte", {})) {
  if (images.size() != labels.size() * pixels || std::ranges::max(labels) >= classes) {
    throw std::runtime_error("the " + part + " labels in " + directory + " do not fit the images");
  }
}

std::vector<float> Dataset::rows(std::span<const int> chosen) const {
  std::vector<float> values(chosen.size() * pixels);
  float* row = values.data();
  for (const std::size_t index : chosen) {
    const std::uint8_t* image = &images[index * pixels];
    row = std::transform(image, image + pixels, row,
                         [](float pixel) { return (pixel - 73.0F) * (1 / 90.0F); });
  }
  return values;
}
