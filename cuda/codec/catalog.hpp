#pragma once

#include <type_traits>

#include "cuda/codec/dequantize.hpp"
#include "cuda/codec/equalize.hpp"
#include "cuda/codec/exact.hpp"
#include "cuda/codec/fuse.hpp"
#include "cuda/codec/quantize.hpp"

// Every kernel. A kernel is a type with `Arguments` and a function
//
//     run(const Arguments&, Thread, Lanes&)
//
// that each thread of a launch calls. Threads meet only in `lanes.max(values, width)`, which gives
// `width` neighbours the maxima of their arrays. All of them call it once, or none does.
// A kernel may name its `occupancy`: how many thread blocks must fit the registers of a
// multiprocessor.
namespace qccl::detail::gpu {

template <class Catalog, Encoding encoding, DType... dtypes>
void list_format(Catalog& catalog) {
  (catalog.template add<Encode<encoding, dtypes>>({Job::encode, dtypes, encoding}), ...);
  (catalog.template add<Decode<encoding, dtypes>>({Job::decode, dtypes, encoding}), ...);
  catalog.template add<Fuse<encoding>>({.job = Job::fuse, .encoding = encoding});
}

/// Calls `catalog.add<Kernel>(key)` for the kernels of the lossy formats.
template <class Catalog, std::size_t index = 0>
void list_format_kernels(Catalog& catalog) {
  list_format<Catalog, lossy_encoding(index), DType::float32, DType::float16, DType::bfloat16>(
      catalog);
  if constexpr (index + 1 < lossy_count) list_format_kernels<Catalog, index + 1>(catalog);
}

/// Wrapping sums and products do not depend on the sign, so both signs share their kernel.
template <Op op, class T>
using IntegerKernel = ReduceIntegers<IntegerRule<
    op, std::conditional_t<op == Op::sum || op == Op::product, std::make_unsigned_t<T>, T>>>;

template <class Catalog, Op op, class... Ts>
void list_integer_reductions(Catalog& catalog) {
  (catalog.template add<IntegerKernel<op, Ts>>(
       {.job = Job::reduce, .dtype = dtype_of<Ts>(), .op = op}),
   ...);
  if constexpr (op != Op::avg) {
    catalog.template add<ReduceIntegers<BoolRule<op>>>(
        {.job = Job::reduce, .dtype = DType::boolean, .op = op});
  }
}

template <class Catalog, Op op, DType... dtypes>
void list_float_reductions(Catalog& catalog) {
  (catalog.template add<ReduceFloats<dtypes>>({.job = Job::reduce, .dtype = dtypes, .op = op}),
   ...);
}

template <class Catalog, Op... ops>
void list_reductions(Catalog& catalog) {
  (list_integer_reductions<Catalog, ops, std::int8_t, std::uint8_t, std::int16_t, std::uint16_t,
                           std::int32_t, std::uint32_t, std::int64_t, std::uint64_t>(catalog),
   ...);
  (list_float_reductions<Catalog, ops, DType::float32, DType::float64, DType::float16,
                         DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2>(catalog),
   ...);
}

template <class Catalog, DType... dtypes>
void list_dequantizations(Catalog& catalog) {
  (catalog.template add<Dequantize<dtypes, 1>>({Job::dequantize, dtypes}), ...);
  (catalog.template add<Dequantize<dtypes, listed_codes>>({Job::dequantize_sum, dtypes}), ...);
}

template <class Catalog, DType... dtypes>
void list_weighings(Catalog& catalog) {
  (catalog.template add<Weigh<dtypes>>({Job::weigh, dtypes}), ...);
}

template <class Catalog, DType... dtypes>
void list_quantizations(Catalog& catalog) {
  (catalog.template add<Quantize<dtypes>>({Job::quantize, dtypes}), ...);
}

/// As list_format_kernels, for all the others.
template <class Catalog>
void list_tensor_kernels(Catalog& catalog) {
  list_reductions<Catalog, Op::sum, Op::avg, Op::min, Op::max, Op::product>(catalog);
  list_weighings<Catalog, DType::float32, DType::float16, DType::bfloat16>(catalog);
  list_dequantizations<Catalog, DType::float32, DType::float16, DType::bfloat16>(catalog);
  list_quantizations<Catalog, DType::int8, DType::uint8, DType::int4, DType::uint4, DType::int32,
                     DType::float8_e4m3fn, DType::float8_e5m2, DType::float4_e2m1fn>(catalog);
  catalog.template add<Observe>({Job::observe});
  catalog.template add<Calibrate>({Job::calibrate});
  catalog.template add<Inspect>({Job::inspect});
  catalog.template add<Equalize>({Job::equalize});
  catalog.template add<Restore>({Job::restore});
  catalog.template add<ReportPeaks>({Job::report_peaks});
  catalog.template add<Rescale>({Job::rescale});
  catalog.template add<Move>({Job::move});
  catalog.template add<Fill>({Job::fill});
}

}  // namespace qccl::detail::gpu
