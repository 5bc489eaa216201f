#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace qccl::perf {

/// A NumPy .npy file of floats, seen as rows. The first axis counts the rows and the others are
/// flattened in C order; an array of fewer than two dimensions is one row.
class NpyFile {
 public:
  /// Throws ArgumentError unless the file holds at least one float, and all that it announces.
  explicit NpyFile(const std::string& path);

  std::size_t rows() const { return rows_; }
  std::size_t columns() const { return columns_; }

  /// The first `count` values of a row, or all if it has fewer.
  std::vector<double> row(std::size_t index, std::size_t count) const;

 private:
  void parse(std::string_view file);
  double element(std::size_t index) const;

  std::shared_ptr<void> mapping_;
  const char* data_ = nullptr;
  std::size_t item_bytes_ = 0;
  bool swapped_ = false;
  bool fortran_order_ = false;
  std::size_t rows_ = 1;
  std::size_t columns_ = 1;
  std::vector<std::size_t> row_shape_;
};

}  // namespace qccl::perf
