#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "codec/cpu.hpp"
#include "codec/float_environment.hpp"
#include "codec/stages.hpp"
#include "codec/stream.hpp"
#include "codec/unaligned.hpp"
#include "codec/visit.hpp"
#include "codec/window.hpp"
#include "format/scalar.hpp"

namespace qccl::detail::cpu {
namespace {

/// A tile of fp32 values.
struct alignas(cache_line) Floats : std::array<float, max_tile> {
  std::byte* bytes() { return reinterpret_cast<std::byte*>(data()); }
};

/// Calls `visit` with the number of each bit that is set.
template <class Visit>
void for_each_bit(std::uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<std::size_t>(std::countr_zero(bits)));
}

/// Runs fused steps, a tile at a time. Values that are not finite or are out of the dtype's range
/// are rare, so the stages only detect them, and the scalar loops here visit just those.
class Fusion {
 public:
  Fusion(Format format, DTypes dtypes, bool streaming)
      : encoding_(format.encoding),
        header_bytes_(header_bytes(encoding_)),
        largest_code_(row_of(encoding_).largest_code),
        dtypes_(dtypes),
        limit_(largest_of(dtypes.output)),
        streaming_(streaming),
        encoder_(encoder_for(encoding_)),
        decoder_(decoder_for(encoding_, dtypes.output)),
        arithmetic_(arithmetic_for(dtypes.input)),
        window_(format, dtypes) {
    if (dtypes.widen()) arithmetic_.to_dtype = arithmetic_for(dtypes.output).to_dtype;
  }

  void run(const FusedStep& step) {
    step_ = step;
    const auto input = std::ranges::find(step.terms, false, &Term::encoded);
    const bool has_input = input != step.terms.end();
    input_ = has_input ? input->data : nullptr;
    feeds_back_ = has_input && step.residual != nullptr;
    const bool only_decodes =
        !has_input && step.terms.size() == 1 && step.divisor == 1 && step.encoded == nullptr;
    for (window_.open(step); !window_.done(); window_.advance()) {
      tile_ = window_.tile();
      spoiled_ = 0;
      if (only_decodes) {
        store_decoded(window_.encoded_term(step.terms[0]));
      } else if (step.encoded != nullptr) {
        encode(sum());
      } else {
        keep(sum());
      }
      if (step.residual != nullptr) clear_spoiled(window_.residual());
    }
    stream_.flush();
  }

 private:
  using Source = Planes<const std::byte>;

  [[nodiscard]] bool scaled() const { return header_bytes_ != 0; }

  /// Without an input, it stays on a line that is in use.
  [[nodiscard]] Lookahead lookahead() const {
    if (input_ == nullptr) return {reinterpret_cast<const std::byte*>(this), 0};
    return {input_ + bytes_of(dtypes_.input, window_.first()), bytes_of(dtypes_.input)};
  }

  /// The step's result, which may be the caller's own memory.
  const std::byte* sum() {
    const std::byte* total = values_of(step_.terms[0], sum_);
    for (const Term& term : step_.terms.subspan(1)) {
      add(term, total);
      total = sum_.bytes();
    }
    if (step_.divisor == 1) return total;
    arithmetic_.divide(total, tile_, step_.divisor, sum_.bytes());
    return sum_.bytes();
  }

  /// A term in fp32: in `space`, unless it already is.
  const std::byte* values_of(Term term, Floats& space) {
    if (term.encoded) return decode(window_.encoded_term(term), space);
    const std::byte* const input = step_.host ? sum_host(term, space) : window_.input(term);
    if (step_.weight != 1) {
      if (!feeds_back_) return input;
      Floats carried;
      arithmetic_.divide(window_.residual(), tile_, 1 / step_.weight, carried.bytes());
      arithmetic_for(DType::float32).add_residual(input, tile_, carried.bytes(), space.bytes());
    } else if (feeds_back_) {
      arithmetic_.add_residual(input, tile_, window_.residual(), space.bytes());
    } else if (dtypes_.input != DType::float32) {
      arithmetic_.to_floats(input, tile_, space.bytes());
    } else {
      return input;
    }
    return space.bytes();
  }

  const std::byte* sum_host(Term own, Floats& to) {
    const auto& [others, place] = step_.host.value();
    host_terms_.assign(others.begin(), others.end());
    host_terms_.insert(host_terms_.begin() + static_cast<std::ptrdiff_t>(place), own.data);
    for (const std::byte*& term : host_terms_) term += bytes_of(dtypes_.input, window_.first());
    weigh(dtypes_.input, host_terms_, step_.weight, to.bytes(), window_.count());
    std::fill(to.data() + window_.count(), to.data() + tile_.size, 0.0F);
    return to.bytes();
  }

  /// Sets sum_ to `total` plus a term.
  void add(Term term, const std::byte* total) {
    if (term.encoded) {
      const Source source = window_.encoded_term(term);
      if (!may_exceed(source)) return decoder_.add(source, tile_, total, sum_.bytes());
    } else if (!feeds_back_ && step_.weight == 1) {
      return arithmetic_.add(window_.input(term), tile_, total, sum_.bytes());
    }
    arithmetic_.add_floats(values_of(term, term_), tile_, total, sum_.bytes());
  }

  [[nodiscard]] bool may_exceed(const Source& source) const {
    // With no scale, each code would be tested. Only a narrower dtype or a residual needs that.
    const bool harmless = !scaled() && largest_code_ <= limit_ && step_.residual == nullptr;
    return !harmless && decoder_.may_exceed(source, tile_, limit_);
  }

  const std::byte* decode(const Source& source, Floats& to) {
    decoder_.to_floats(source, tile_, to.bytes());
    if (may_exceed(source)) [[unlikely]] {
      const std::uint64_t poisoned = poisoned_blocks(source);
      for_each_exceeding(to, poisoned, [&](std::size_t i) {
        settle(to, i, scalar::limit_decoded(scaled(), to[i], limit_));
      });
    }
    return to.bytes();
  }

  /// Ends a step that does not encode.
  void keep(const std::byte* values) {
    const std::int32_t largest = arithmetic_.largest_prefetching(values, tile_, lookahead());
    if (largest > scalar::bits(limit_)) [[unlikely]]
      rescue(std::exchange(values, sum_.bytes()));
    if (feeds_back_) std::memset(window_.residual(), 0, tile_.size * sizeof(float));
    store(arithmetic_.to_dtype, values);
  }

  /// Ends a step that encodes.
  void encode(const std::byte* values) {
    const std::int32_t largest = measure(values);
    if (largest > scalar::bits(limit_)) [[unlikely]] {
      const bool recovered = rescue(std::exchange(values, sum_.bytes()));
      if (scaled()) {
        clear_spoiled(sum_.bytes());
        if (recovered) measure(values);
        for_each_bit(spoiled_, [&](std::size_t i) { calibrations_.headers[i] = nan_bits; });
      }
    }
    const bool saturates = !scaled() && largest > scalar::bits(largest_code_);
    const Planes<std::byte> to = window_.encoded_result();
    encoder_.quantize(saturates ? saturate_to_format(values) : values, tile_, calibrations_, to,
                      lookahead());
    std::memcpy(to.headers, calibrations_.headers.data(), tile_.blocks() * header_bytes_);

    if (feeds_back_) {
      const std::byte* const decoded = decode(to, term_);
      arithmetic_.find_residual(values, tile_, decoded, step_.divisor / step_.weight,
                                window_.residual());
      store(arithmetic_.to_dtype, decoded);
    } else if (step_.stored != nullptr) {
      store_decoded(to);
    }
  }

  std::int32_t measure(const std::byte* values) {
    return scaled() ? encoder_.measure(values, tile_, calibrations_)
                    : arithmetic_.largest(values, tile_);
  }

  void store_decoded(const Source& source) {
    if (step_.residual != nullptr) spoiled_ |= poisoned_blocks(source);
    if (!may_exceed(source)) return store(decoder_.to_dtype, source);
    store(arithmetic_.to_dtype, decode(source, term_));
  }

  /// Runs the stage that writes the step's result in the tensor's dtype.
  template <class Stage, class From>
  void store(Stage stage, const From& from) {
    if (step_.stored == nullptr) return;
    if (!streaming_ || window_.padded()) return stage(from, tile_, window_.stored());
    stage(from, tile_, stream_.tile());
    stream_.push(window_.stored(), bytes_of(dtypes_.output, tile_.size));
  }

  const std::byte* saturate_to_format(const std::byte* values) {
    for (std::size_t i = 0; i < tile_.size; ++i) {
      term_[i] = scalar::saturate_finite(read<float>(values, i), largest_code_);
    }
    return term_.bytes();
  }

  /// The blocks that their sender found spoiled. All their values decode as NaN.
  [[nodiscard]] std::uint64_t poisoned_blocks(const Source& source) const {
    std::uint64_t blocks = 0;
    for (std::size_t i = 0; scaled() && i < tile_.blocks(); ++i) {
      blocks |= std::uint64_t{read<std::int32_t>(source.headers, i) == nan_bits} << i;
    }
    return blocks;
  }

  /// Fills the `poisoned` blocks with the canonical NaN. In the others, calls `visit` with the
  /// index of each value that is out of range or a NaN.
  template <class Visit>
  void for_each_exceeding(Floats& values, std::uint64_t poisoned, Visit visit) {
    spoiled_ |= poisoned;
    for_each_bit(arithmetic_.find_exceeding(values.bytes(), tile_, limit_), [&](std::size_t part) {
      const std::size_t first = part * min_block;
      if ((poisoned >> (first >> tile_.shift) & 1) != 0) {
        std::fill_n(&values[first], min_block, scalar::from_bits(nan_bits));
        return;
      }
      for (std::size_t i = first; i < first + min_block; ++i) {
        if (!(scalar::magnitude(values[i]) <= limit_)) visit(i);
      }
    });
  }

  /// Replaces a value that was out of range. Returns whether it is now finite.
  bool settle(Floats& values, std::size_t index, float value) {
    values[index] = value;
    if (!scalar::is_finite(value)) spoiled_ |= std::uint64_t{1} << (index >> tile_.shift);
    return scalar::is_finite(value);
  }

  /// A value of the tile that is summed again, with each term scaled down.
  struct Retry {
    std::size_t index;
    float sum;
    float tolerance;
  };

  /// Puts `values` in sum_, with those that are out of range summed again where they cannot
  /// overflow. Returns whether that made any of them finite.
  [[gnu::noinline]] bool rescue(const std::byte* values) {
    if (values != sum_.bytes()) std::memcpy(sum_.bytes(), values, tile_.size * sizeof(float));
    std::uint64_t poisoned = 0;
    for (const Term& term : step_.terms) {
      if (term.encoded) poisoned |= poisoned_blocks(window_.encoded_term(term));
    }
    const float prescale = prescale_for(step_.terms.size());
    // An average of values in range is in range, whatever the rounding says.
    const float tolerance = step_.averages() ? std::numeric_limits<float>::infinity()
                                             : last_half_ulp(dtypes_.output) * prescale;
    std::array<Retry, max_tile> room;
    auto* end = room.begin();
    for_each_exceeding(sum_, poisoned, [&](std::size_t i) { *end++ = {i, 0, tolerance}; });
    const std::span retries(room.begin(), end);
    if (retries.empty()) return false;

    for (const Term& term : step_.terms) {
      const std::byte* const addend = values_of(term, term_);
      for (Retry& retry : retries) retry.sum += read<float>(addend, retry.index) * prescale;
      if (term.encoded && !step_.averages()) add_error_bounds(term, prescale, retries);
    }
    bool recovered = false;
    for (const Retry& retry : retries) {
      const float value =
          scalar::rescue(retry.sum / step_.divisor, retry.tolerance, prescale, limit_);
      recovered |= settle(sum_, retry.index, value);
    }
    return recovered;
  }

  /// `term` is decoded in term_.
  void add_error_bounds(Term term, float prescale, std::span<Retry> retries) {
    const std::byte* const headers = window_.encoded_term(term).headers;
    visit_lossy(encoding_, [&]<class E>(E) {
      const float factor = Constants<E::value>::largest_error * prescale / step_.weight;
      for (Retry& retry : retries) {
        const auto header = scaled() ? read<std::int32_t>(headers, retry.index >> tile_.shift) : 0;
        retry.tolerance += factor * scalar::error_unit<E::value>(term_[retry.index], header);
      }
    });
  }

  void clear_spoiled(std::byte* values) const {
    const std::size_t bytes = tile_.block() * sizeof(float);
    for_each_bit(spoiled_, [&](std::size_t i) { std::memset(values + i * bytes, 0, bytes); });
  }

  Encoding encoding_;
  std::size_t header_bytes_;
  float largest_code_;
  DTypes dtypes_;
  float limit_;
  bool streaming_;
  Encoder encoder_;
  Decoder decoder_;
  Arithmetic arithmetic_;

  FusedStep step_;
  /// The term that is not encoded, if there is one.
  const std::byte* input_ = nullptr;
  /// The step adds the residual to its input, and replaces it.
  bool feeds_back_ = false;
  std::vector<const std::byte*> host_terms_;
  Window window_;
  TileStream stream_;

  Tile tile_{};
  /// A bit for each of the tile's blocks whose result is not finite.
  std::uint64_t spoiled_ = 0;
  Calibrations calibrations_;
  Floats sum_;
  Floats term_;
};

}  // namespace

void fuse(Format format, DTypes dtypes, std::span<const FusedStep> steps, Launch launch) {
  const DefaultFloatEnvironment environment;
  Fusion fusion(format, dtypes, launch.streaming);
  for (const FusedStep& step : steps) fusion.run(step);
}

}  // namespace qccl::detail::cpu
