#include <array>
#include <string_view>

#include "qccl/dtype.hpp"
#include "qccl/op.hpp"

namespace qccl {
namespace {

template <class Enum, std::size_t N>
std::string_view name_of(Enum value, const std::array<const char*, N>& names) {
  const auto index = static_cast<std::size_t>(value);
  return index < N ? names[index] : "unknown";
}

}  // namespace

std::string_view to_string(DType dtype) {
  static constexpr std::array names{"byte",    "bool",    "int8",          "uint8",
                                    "int16",   "uint16",  "int32",         "uint32",
                                    "int64",   "uint64",  "float16",       "bfloat16",
                                    "float32", "float64", "float8_e4m3fn", "float8_e5m2",
                                    "int4",    "uint4",   "float4_e2m1fn", "float8_e8m0fnu"};
  return name_of(dtype, names);
}

std::string_view to_string(Op op) {
  static constexpr std::array names{"SUM", "AVG", "MIN", "MAX", "PRODUCT"};
  return name_of(op, names);
}

std::string_view to_string(Collective collective) {
  static constexpr std::array names{"all_reduce", "all_gather", "broadcast", "reduce_scatter",
                                    "all_to_all", "reduce",     "send",      "recv",
                                    "barrier",    "split",      "connect"};
  return name_of(collective, names);
}

}  // namespace qccl
