#include "pmpi/datatypes.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>

namespace qccl::detail::pmpi {
namespace {

struct PlainType {
  MPI_Datatype type;
  DType dtype;
};

/// An MPI may take pointers into a GPU's memory, which the CPU cannot read. The kernel can tell
/// without any vendor's library: this futex call compares a word, and wakes and moves no waiter.
bool host_can_read(const void* address) {
  const std::uintptr_t word = reinterpret_cast<std::uintptr_t>(address) & ~std::uintptr_t{3};
  return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, nullptr, word, 0) == 0 ||
         errno != EFAULT;
}

}  // namespace

std::size_t signature_bytes(MPI_Count count, MPI_Datatype type) {
  if (count <= 0 || type == MPI_DATATYPE_NULL) return 0;
  MPI_Count size = 0;
  PMPI_Type_size_x(type, &size);
  return static_cast<std::size_t>(count) * static_cast<std::size_t>(size);
}

std::optional<DType> plain_dtype(MPI_Datatype type) {
  static const auto types = std::to_array<PlainType>({
      {MPI_FLOAT, DType::float32},
      {MPI_DOUBLE, DType::float64},
      {MPI_SIGNED_CHAR, dtype_of<signed char>()},
      {MPI_UNSIGNED_CHAR, dtype_of<unsigned char>()},
      {MPI_SHORT, dtype_of<short>()},
      {MPI_UNSIGNED_SHORT, dtype_of<unsigned short>()},
      {MPI_INT, dtype_of<int>()},
      {MPI_UNSIGNED, dtype_of<unsigned>()},
      {MPI_LONG, dtype_of<long>()},
      {MPI_UNSIGNED_LONG, dtype_of<unsigned long>()},
      {MPI_LONG_LONG, dtype_of<long long>()},
      {MPI_UNSIGNED_LONG_LONG, dtype_of<unsigned long long>()},
      {MPI_INT8_T, DType::int8},
      {MPI_UINT8_T, DType::uint8},
      {MPI_INT16_T, DType::int16},
      {MPI_UINT16_T, DType::uint16},
      {MPI_INT32_T, DType::int32},
      {MPI_UINT32_T, DType::uint32},
      {MPI_INT64_T, DType::int64},
      {MPI_UINT64_T, DType::uint64},
      {MPI_BYTE, DType::byte},
      {MPI_CHAR, DType::byte},
      {MPI_C_BOOL, DType::byte},
      {MPI_C_FLOAT_COMPLEX, DType::byte},
      {MPI_C_DOUBLE_COMPLEX, DType::byte},
  });
  const auto found = std::ranges::find(types, type, &PlainType::type);
  return found != types.end() ? std::optional(found->dtype) : std::nullopt;
}

std::optional<Op> op_of(MPI_Op op) {
  if (op == MPI_SUM) return Op::sum;
  if (op == MPI_MAX) return Op::max;
  if (op == MPI_MIN) return Op::min;
  if (op == MPI_PROD) return Op::product;
  return std::nullopt;
}

TensorView view_of(const void* buffer, MPI_Count count, MPI_Datatype type, MPI_Count displacement) {
  if (count == 0) return {};
  const std::optional<DType> dtype = plain_dtype(type);
  if (!dtype) return TensorView::rejected("has a datatype that is left to MPI");
  const auto item_bytes = static_cast<MPI_Count>(signature_bytes(1, type));
  std::byte* const data =
      static_cast<std::byte*>(const_cast<void*>(buffer)) + displacement * item_bytes;
  if (!host_can_read(data)) return TensorView::rejected("is not in the host's memory");
  return {static_cast<void*>(data), *dtype, {*dtype == DType::byte ? count * item_bytes : count}};
}

}  // namespace qccl::detail::pmpi
