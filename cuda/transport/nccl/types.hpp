#pragma once

#include <nccl.h>

#include <array>
#include <optional>
#include <utility>

#include "qccl/dtype.hpp"
#include "qccl/op.hpp"

namespace qccl::detail {

inline std::optional<ncclDataType_t> nccl_type(DType dtype) {
  constexpr std::array<std::pair<DType, ncclDataType_t>, 10> types{{
      {DType::int8, ncclInt8},
      {DType::uint8, ncclUint8},
      {DType::int32, ncclInt32},
      {DType::uint32, ncclUint32},
      {DType::int64, ncclInt64},
      {DType::uint64, ncclUint64},
      {DType::float16, ncclFloat16},
      {DType::bfloat16, ncclBfloat16},
      {DType::float32, ncclFloat32},
      {DType::float64, ncclFloat64},
  }};
  for (const auto& [ours, theirs] : types) {
    if (ours == dtype) return theirs;
  }
  return std::nullopt;
}

inline ncclRedOp_t nccl_op(Op op) {
  return std::array{ncclSum, ncclAvg, ncclMin, ncclMax, ncclProd}[static_cast<std::size_t>(op)];
}

}  // namespace qccl::detail
