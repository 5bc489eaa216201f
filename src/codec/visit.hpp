#pragma once

#include <type_traits>
#include <utility>

#include "format/table.hpp"
#include "qccl/dtype.hpp"
#include "qccl/format.hpp"
#include "support/text.hpp"

// Turns a value that is known at run time into a template argument.

namespace qccl::detail {

/// Calls `visitor` with the std::integral_constant of whichever choice is `value`. Throws
/// ArgumentError if none is.
template <auto choice, auto... others, class Visitor>
auto visit_among(decltype(choice) value, const Visitor& visitor) {
  if (value == choice) return visitor(std::integral_constant<decltype(choice), choice>{});
  if constexpr (sizeof...(others) != 0) {
    return visit_among<others...>(value, visitor);
  } else if constexpr (std::is_same_v<decltype(choice), Encoding>) {
    reject("the codec cannot encode in ", to_string(Format{value}));
  } else {
    reject("this codec operation does not take ", to_string(value));
  }
}

template <class Visitor>
auto visit_lossy(Encoding encoding, const Visitor& visitor) {
  return [&]<std::size_t... i>(std::index_sequence<i...>) {
    return visit_among<lossy_encoding(i)...>(encoding, visitor);
  }(std::make_index_sequence<lossy_count>{});
}

template <class Visitor>
auto visit_compressible(DType dtype, const Visitor& visitor) {
  return visit_among<DType::float32, DType::float16, DType::bfloat16>(dtype, visitor);
}

}  // namespace qccl::detail
