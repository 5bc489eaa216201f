#pragma once

#include "codec/unaligned.hpp"
#include "cuda/codec/values.hpp"
#include "format/integers.hpp"

// The kernels that lose nothing: the exact reductions, gather and scatter.
namespace qccl::detail::gpu {

/// A thread's vector_bytes of each term of a reduction, whose elements are stored as T.
template <class T>
class Column {
 public:
  static constexpr int size = vector_bytes / sizeof(T);
  using Elements = std::array<T, size>;

  QCCL_KERNEL Column(const ReduceArguments& call, Thread thread)
      : call_(call), slice_{thread.index * size, 0} {}

  QCCL_KERNEL bool empty() const { return slice_.first >= call_.count; }
  QCCL_KERNEL std::size_t index(int k) const { return slice_.index(k); }

  /// Calls `add(term, is_first)` for the terms in order, loading each while it adds the last.
  template <class Add>
  QCCL_KERNEL void for_each_term(const Add& add) const {
    Raw next;
    next.load(slice_, call_.terms[0], call_.count);
    QCCL_ROLLED
    for (unsigned t = 0; t < call_.term_count; ++t) {
      const auto term = std::bit_cast<Elements>(next);
      if (t + 1 < call_.term_count) next.load(slice_, call_.terms[t + 1], call_.count);
      add(term, t == 0);
    }
  }

  QCCL_KERNEL void store(const Elements& result) const {
    std::bit_cast<Raw>(result).store(slice_, call_.to, call_.count);
  }

 private:
  using Raw = Packed<8 * sizeof(T), Slice<size, 1>>;

  const ReduceArguments& call_;
  Slice<size, 1> slice_;
};

template <class Rule>
struct ReduceIntegers {
  using Arguments = ReduceArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    using Terms = Column<typename Rule::Stored>;
    const Terms column(call, thread);
    if (column.empty()) return;
    std::array<typename Rule::Wide, Terms::size> x{};
    column.for_each_term([&](const auto& term, bool is_first) {
      for_each(x, [&](int k) {
        x[k] = is_first ? Rule::widen(term[k]) : Rule::combine(x[k], Rule::widen(term[k]));
      });
    });
    typename Terms::Elements result;
    for_each(x, [&](int k) { result[k] = Rule::finish(x[k], call.term_count); });
    column.store(result);
  }
};

/// Codec::weigh. A thread takes vector_bytes of each term.
template <DType dtype>
struct Weigh {
  using Arguments = ReduceArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    using S = Slice<piece_of(dtype), 1>;
    const S slice{thread.index * S::size, 0};
    if (slice.first >= call.count) return;
    Values<S> sum;
    fill(sum, -0.0F);
    QCCL_ROLLED
    for (unsigned t = 0; t < call.term_count; ++t) {
      add_weighed(sum, load_values(dtype, slice, call.terms[t], call.count), call.weight);
    }
    for_each(sum, [&](int k) { sum[k] = scalar::canonical(sum[k]); });
    store_values(DType::float32, sum, true, slice, call.to, call.count);
  }
};

/// Takes any op, so that a dtype's conversions are compiled once.
template <DType dtype>
struct ReduceFloats {
  using Arguments = ReduceArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    const Column<Stored> column(call, thread);
    if (column.empty()) return;
    std::array<Wide, Column<Stored>::size> x{};
    column.for_each_term([&](const auto& term, bool is_first) {
      auto y = x;
      for_each(y, [&](int k) { y[k] = widen(term[k]); });
      if (is_first)
        x = y;
      else if (call.op == Op::min)
        combine<Op::min>(x, y);
      else if (call.op == Op::max)
        combine<Op::max>(x, y);
      else if (call.op == Op::product)
        combine<Op::product>(x, y);
      else
        combine<Op::sum>(x, y);
    });
    if (call.op == Op::avg) {
      bool finite = true;
      for_each(x, [&](int k) {
        x[k] /= static_cast<Wide>(call.term_count);
        finite &= scalar::is_finite(x[k]);
      });
      if (!finite) [[unlikely]] {
        update_in_loop<1>(x, [&](int k, auto& one) {
          if (scalar::is_finite(one[0])) return;
          one[0] = scalar::prescaled_average(Element{call, column.index(k)}, call.term_count);
        });
      }
    }
    typename Column<Stored>::Elements result;
    for_each(x, [&](int k) { result[k] = narrow(x[k]); });
    column.store(result);
  }

 private:
  using Wide = std::conditional_t<dtype == DType::float64, double, float>;
  using Code = std::conditional_t<bits_of(dtype) == 16, std::uint16_t, std::uint8_t>;
  using Stored = std::conditional_t<bits_of(dtype) >= 32, Wide, Code>;

  /// The terms of one element.
  struct Element {
    QCCL_KERNEL Wide operator[](std::size_t t) const {
      return widen(read<Stored>(call.terms[t], index));
    }

    const Arguments& call;
    std::size_t index;
  };

  template <Op op, class Array>
  QCCL_KERNEL static void combine(Array& x, const Array& y) {
    for_each(x, [&](int k) { x[k] = scalar::combine_floats<op>(x[k], y[k]); });
  }

  QCCL_KERNEL static Wide widen(Stored code) {
    if constexpr (dtype == DType::float16 || dtype == DType::float8_e5m2) {
      float value;
      float unused;
      widen_halves(dtype == DType::float16 ? code : code << 8, value, unused);
      return value;
    } else if constexpr (dtype == DType::bfloat16) {
      return scalar::from_bfloat(code);
    } else if constexpr (dtype == DType::float8_e4m3fn) {
      return scalar::from_e4m3(code);
    } else {
      return code;
    }
  }

  QCCL_KERNEL static Stored narrow(Wide x) {
    if constexpr (dtype == DType::float16) {
      return static_cast<Stored>(scalar::to_half(x));
    } else if constexpr (dtype == DType::bfloat16) {
      return static_cast<Stored>(scalar::to_bfloat(x));
    } else if constexpr (bits_of(dtype) == 8) {
      return static_cast<Stored>(dtype == DType::float8_e5m2 ? scalar::to_e5m2(x)
                                                             : scalar::to_e4m3(x));
    } else {
      return scalar::canonical(x);
    }
  }
};

/// Gather and scatter.
struct Move {
  using Arguments = MoveArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    if (call.shift == 4)
      move<16>(call, thread);
    else if (call.shift == 3)
      move<8>(call, thread);
    else if (call.shift == 2)
      move<4>(call, thread);
    else if (call.shift == 1)
      move<2>(call, thread);
    else
      move<1>(call, thread);
  }

 private:
  template <int unit>
  QCCL_KERNEL static void move(const Arguments& call, Thread thread) {
    const std::size_t lane = thread.index % tile_threads;
    const std::size_t first = (thread.index - lane) * Arguments::depth + lane;
    std::array<std::array<Word, 4>, Arguments::depth> units;
    std::array<std::byte*, Arguments::depth> targets{};
    for_each(units, [&](int k) {
      const std::size_t i = first + k * tile_threads;
      if (i >= call.count) return;
      std::byte* const in_view = call.view + offset_of(call, call.first + i);
      std::byte* const in_flat = call.flat + i * unit;
      load<unit>(call.gathers ? in_view : in_flat, units[k].data());
      targets[k] = call.gathers ? in_flat : in_view;
    });
    for_each(units, [&](int k) {
      if (targets[k] != nullptr) store<unit>(units[k].data(), targets[k]);
    });
  }

  QCCL_KERNEL static std::int64_t offset_of(const Arguments& call, std::size_t index) {
    std::int64_t offset = 0;
    QCCL_ROLLED
    for (int dim = 0; dim + 1 < call.dims; ++dim) {
      const Division split = divide(index, call.shape[dim]);
      offset += static_cast<std::int64_t>(split.remainder) * call.strides[dim];
      index = split.quotient;
    }
    return offset + static_cast<std::int64_t>(index) * call.strides[call.dims - 1];
  }
};

/// Copies its argument into a List's table.
struct Fill {
  using Arguments = FillArguments;

  template <class Lanes>
  QCCL_KERNEL static void run(const Arguments& call, Thread thread, Lanes& /*lanes*/) {
    if (thread.index < call.count) call.to[thread.index] = call.words[thread.index];
  }
};

}  // namespace qccl::detail::gpu
