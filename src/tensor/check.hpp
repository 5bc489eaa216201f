#pragma once

#include <string_view>

#include "qccl/tensor.hpp"

namespace qccl::detail {

/// Throws ArgumentError, calling the view `name`, if it cannot be read.
void check_readable(const TensorView& view, std::string_view name);

/// As check_readable, and also if the view is const or overlaps itself.
void check_writable(const TensorView& view, std::string_view name);

/// Whether two views share a byte. Views that only interleave, as two columns do, share none.
bool overlap(const TensorView& a, const TensorView& b);

}  // namespace qccl::detail
