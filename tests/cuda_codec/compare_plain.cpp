// The comparisons on plain tensors.

#include <algorithm>
#include <deque>
#include <optional>

#include "cuda_codec/twins.hpp"
#include "format/layout.hpp"
#include "support/text.hpp"

namespace qccl::test {
namespace {

using namespace detail;

struct Recipe {
  /// A letter a term: 'i' for the input, 'e' for an encoded one.
  std::string terms;
  bool encodes = false;
  bool stores = false;
  bool has_residual = false;
  float divisor = 1;
  float weight = 1;
  /// How many other ranks' values the step sums with its input.
  std::optional<std::size_t> neighbours;
};

Recipe any_recipe(Dice& dice, std::size_t terms) {
  Recipe recipe{std::string(terms, 'e'), dice.one_in(2)};
  if (!dice.one_in(4)) recipe.terms[dice.below(terms)] = 'i';
  recipe.stores = !recipe.encodes || dice.one_in(2);
  recipe.has_residual = dice.one_in(2);
  recipe.divisor = dice.pick(std::array{1.0F, 1.0F, static_cast<float>(terms), 2.0F, 3.0F});
  if (dice.one_in(4)) {
    recipe.weight = 0.125F;
    recipe.divisor = dice.pick(std::array{recipe.weight, 3 * recipe.weight, 1.0F});
    if (recipe.terms.find('i') != std::string::npos && !dice.one_in(3))
      recipe.neighbours = dice.below(4);
  }
  return recipe;
}

/// The buffers of one step.
class Operands {
 public:
  Operands(Twins& twins, Dice& dice, Format format, DTypes dtypes, Recipe recipe, std::size_t count)
      : recipe_(std::move(recipe)), count_(count) {
    const DType dtype = dtypes.input;
    const bool wild = dice.one_in(2);
    for (const char kind : recipe_.terms) {
      // A term may come from a wider dtype, and then must saturate.
      const bool wide = kind == 'e' ? dice.one_in(4) : recipe_.weight != 1 && !recipe_.neighbours;
      const DType source = wide ? DType::float32 : dtype;
      const Bytes values = dice.values(source, count, wild && dice.below(recipe_.terms.size()) < 3);
      Bytes encoded(encoded_bytes(format, count));
      const Term term{values.data()};
      const FusedStep step{.count = count, .terms = {&term, 1}, .encoded = encoded.data()};
      cpu_codec()->fuse(format, source, {&step, 1}, {});
      terms_.push_back(twins.add(kind == 'e' ? encoded : values));
      if (kind == 'i' && !wide && !dtypes.widen() && recipe_.stores && dice.one_in(2))
        stored_ = terms_.back();
    }
    while (neighbours_.size() < recipe_.neighbours)
      neighbours_.push_back(twins.add(dice.values(dtype, count, wild)));
    own_ = dice.below(neighbours_.size() + 1);
    if (recipe_.encodes) encoded_ = twins.add(encoded_bytes(format, count));
    if (recipe_.stores && !stored_) stored_ = twins.add(bytes_of(dtypes.output, count));
    if (recipe_.has_residual) residual_ = twins.add(dice.values(DType::float32, count, wild), 4);
  }

  /// Valid until the next call.
  FusedStep on(const Twins::Side& side) {
    bound_.clear();
    for (std::size_t t = 0; t < terms_.size(); ++t) {
      bound_.push_back({side[terms_[t]], recipe_.terms[t] == 'e'});
    }
    others_.clear();
    for (const std::size_t buffer : neighbours_) others_.push_back(side[buffer]);
    const auto at = [&](Buffer buffer) { return buffer ? side[*buffer] : nullptr; };
    return {count_,
            bound_,
            recipe_.divisor,
            at(encoded_),
            at(stored_),
            reinterpret_cast<float*>(at(residual_)),
            recipe_.weight,
            recipe_.neighbours ? std::optional(HostTerms{others_, own_}) : std::nullopt};
  }

 private:
  using Buffer = std::optional<std::size_t>;

  Recipe recipe_;
  std::size_t count_;
  std::vector<std::size_t> terms_, neighbours_;
  std::size_t own_;
  Buffer encoded_;
  Buffer stored_;
  Buffer residual_;
  std::vector<Term> bound_;
  std::vector<const std::byte*> others_;
};

void compare_steps(const Subject& subject, Dice& dice, Format format, DType dtype,
                   const std::vector<Recipe>& recipes, std::size_t max_count = SIZE_MAX) {
  Twins twins(subject, dice);
  std::vector<Operands> operands;
  const DTypes dtypes(dtype, dice.one_in(4) ? DType::float32 : dtype);
  std::string what = concat("fuse of ", to_string(dtype), " to ", to_string(dtypes.output), " in ",
                            to_string(format));
  for (const Recipe& recipe : recipes) {
    const std::size_t count = std::min(dice.count(), max_count);
    operands.emplace_back(twins, dice, format, dtypes, recipe, count);
    what += concat(", ", count, " x ", recipe.terms, " / ", recipe.divisor,
                   recipe.encodes ? " encoded" : "", recipe.stores ? " stored" : "",
                   recipe.has_residual ? " with a residual" : "");
  }
  twins.compare(what, [&](const Twins::Side& side) {
    std::vector<FusedStep> steps;
    for (Operands& step : operands) steps.push_back(step.on(side));
    side.codec.fuse(format, dtypes, steps, side.launch);
  });
}

/// Steps that are alike, whose operands are rows of matrices. Some rows are skipped, which ends a
/// run, and each matrix has a stride of its own.
void compare_rows(const Subject& subject, Dice& dice, const Recipe& recipe) {
  const Format format{dice.pick(formats()).encoding, 32};
  const DType dtype = dice.pick(value_dtypes);
  constexpr std::size_t rows = 150, count = 45;
  Twins twins(subject, dice);
  struct Matrix {
    std::size_t buffer, stride;
  };
  const auto matrix = [&](std::optional<DType> of) {
    const std::size_t stride = 16 * (12 + dice.below(4));
    Bytes all(rows * stride);
    for (std::size_t row = 0; row < rows; ++row) {
      const Bytes values = dice.values(of.value_or(dtype), count, false);
      const Term term{values.data()};
      const FusedStep step{.count = count, .terms = {&term, 1}, .encoded = &all[row * stride]};
      of ? void(std::ranges::copy(values, &all[row * stride]))
         : cpu_codec()->fuse(format, dtype, {&step, 1}, {});
    }
    return Matrix{twins.add(all, 16), stride};
  };
  const Matrix input = matrix(dtype), host = matrix(dtype), sources = matrix({});
  const Matrix encoded = matrix({}), stored = matrix(dtype), residual = matrix(DType::float32);
  std::vector<std::size_t> chosen;
  for (std::size_t row = 0; row + 3 < rows; row += dice.one_in(4) ? 2 + dice.below(2) : 1)
    chosen.push_back(row);

  twins.compare(
      concat("rows of ", recipe.terms, " in ", to_string(format)), [&](const Twins::Side& side) {
        const auto at = [&](Matrix of, std::size_t row) {
          return side[of.buffer] + row * of.stride;
        };
        std::deque<std::vector<Term>> terms;
        std::deque<std::array<const std::byte*, 2>> others;
        std::vector<FusedStep> steps;
        for (const std::size_t row : chosen) {
          std::vector<Term>& own = terms.emplace_back();
          for (const char kind : recipe.terms) {
            own.push_back(
                {kind == 'e' ? at(sources, row + own.size()) : at(input, row), kind == 'e'});
          }
          FusedStep& step = steps.emplace_back(FusedStep{count, own, recipe.divisor});
          if (recipe.encodes) step.encoded = at(encoded, row);
          if (recipe.stores) step.stored = at(stored, row);
          if (recipe.has_residual) step.residual = reinterpret_cast<float*>(at(residual, row));
          step.weight = recipe.weight;
          if (recipe.neighbours)
            step.host = {others.emplace_back(
                             std::array<const std::byte*, 2>{at(host, row), at(host, row + 2)}),
                         1};
        }
        side.codec.fuse(format, dtype, steps, side.launch);
      });
}

void compare_reduction(const Subject& subject, Dice& dice, DType dtype, Op op, std::size_t terms,
                       std::size_t count) {
  Twins twins(subject, dice);
  const bool any_bits = !is_compressible(dtype) || dice.one_in(2);
  for (std::size_t t = 0; t < terms; ++t) {
    Bytes term = any_bits ? dice.bytes(bytes_of(dtype, count)) : dice.values(dtype, count, true);
    // Zeros, and the ends of every dtype's range, are otherwise too rare.
    for (std::size_t i = 0; any_bits && i < count; i += 3) {
      const auto element = std::span(term).subspan(bytes_of(dtype, i), bytes_of(dtype));
      std::ranges::fill(element, dice.one_in(2) ? std::byte{0} : std::byte{0xE7});
      element.back() = static_cast<std::byte>(dice.pick(std::array{0, 0x80, 0x7F, 0xFF, 0x7B}));
    }
    twins.add(term);
  }
  const std::size_t to = dice.one_in(2) ? dice.below(terms) : twins.add(bytes_of(dtype, count));
  const std::size_t weighed = twins.add(count * sizeof(float));
  twins.compare(concat(to_string(op), " of ", terms, " x ", count, " ", to_string(dtype)),
                [&](const Twins::Side& side) {
                  const std::vector<const std::byte*> from(side.buffers.data(),
                                                           side.buffers.data() + terms);
                  if (is_compressible(dtype))
                    side.codec.weigh(dtype, from, 0.25F, side[weighed], count, side.launch);
                  side.codec.reduce(dtype, op, from, side[to], count, side.launch);
                });
}

const Recipe plain_encode{.terms = "i", .encodes = true};
const Recipe plain_decode{.terms = "e", .stores = true};

}  // namespace

void compare_fuse(const Subject& subject, Dice& dice) {
  for (const Format lossy : formats()) {
    for (const DType dtype : value_dtypes) {
      for (const int block : {32, 64, 128, 256}) {
        const Format format{lossy.encoding, block};
        compare_steps(subject, dice, format, dtype, {plain_encode, plain_encode});
        compare_steps(subject, dice, format, dtype, {plain_decode, plain_decode});
        compare_steps(subject, dice, format, dtype,
                      {any_recipe(dice, 1), any_recipe(dice, 2 + dice.below(9))});
      }
    }
  }
}

void compare_long_lists(const Subject& subject, Dice& dice) {
  const Format format{dice.pick(formats()).encoding, 32};
  const DType dtype = dice.pick(value_dtypes);
  compare_steps(subject, dice, format, dtype, std::vector(200, plain_encode), 40);
  compare_steps(subject, dice, format, dtype, std::vector(97, plain_decode), 40);
  std::vector<Recipe> recipes(39, plain_decode);
  for (const int terms : {1, 200, 57, 257, 2, 520, 1}) recipes.push_back(any_recipe(dice, terms));
  compare_steps(subject, dice, format, dtype, recipes, 40);
  for (const Recipe& recipe :
       {plain_encode, plain_decode, Recipe{"eie", true, true, true, 0.25F, 0.25F, 2}}) {
    compare_rows(subject, dice, recipe);
  }
  compare_reduction(subject, dice, DType::float32, Op::avg, 257, 21);
  compare_reduction(subject, dice, DType::int16, Op::sum, 520, 21);
}

void compare_reduce(const Subject& subject, Dice& dice) {
  for (auto number = static_cast<int>(DType::boolean);
       number <= static_cast<int>(DType::float8_e5m2); ++number) {
    const auto dtype = static_cast<DType>(number);
    for (const Op op : {Op::sum, Op::avg, Op::min, Op::max, Op::product}) {
      if (dtype == DType::boolean && op == Op::avg) continue;
      const std::size_t terms = 1 + dice.below(5);
      compare_reduction(subject, dice, dtype, op, terms, dice.count());
    }
  }
}

void compare_strided(const Subject& subject, Dice& dice) {
  for (int trial = 0; trial < 60; ++trial) {
    const std::size_t unit = std::size_t{1} << dice.below(6);
    Strided view{.run = unit * (1 + dice.below(3)), .dims = static_cast<int>(dice.below(5))};
    // Each dimension steps over all those before it, in either direction. Then they are mixed up.
    std::size_t extent = view.run;
    std::size_t origin = 0;
    std::size_t units = view.run / unit;
    for (int dim = 0; dim < view.dims; ++dim) {
      const std::size_t size = 2 + dice.below(8);
      const std::size_t stride = extent + unit * dice.below(2);
      const bool backwards = dice.one_in(3);
      view.shape[dim] = static_cast<std::int64_t>(size);
      view.strides[dim] = static_cast<std::int64_t>(backwards ? -stride : stride);
      origin += backwards ? (size - 1) * stride : 0;
      extent += (size - 1) * stride;
      units *= size;
      const std::size_t other = dice.below(dim + 1);
      std::swap(view.shape[dim], view.shape[other]);
      std::swap(view.strides[dim], view.strides[other]);
    }
    const std::size_t grain = dice.one_in(4) ? 1 : unit;
    const std::size_t first = dice.below(units * unit / grain) * grain;
    const std::size_t bytes = units * unit - first - dice.below(2) * grain;

    Twins twins(subject, dice);
    const std::size_t memory = twins.add(extent);
    const std::size_t gathered = twins.add(bytes);
    const std::size_t scattered = twins.add(bytes);
    twins.compare(concat("gather and scatter of ", bytes, " bytes in ", view.dims, " dimensions"),
                  [&](const Twins::Side& side) {
                    view.data = side[memory] + origin;
                    side.codec.gather(view, first, bytes, side[gathered], side.launch);
                    side.codec.scatter(side[scattered], view, first, bytes, side.launch);
                  });
  }
}

}  // namespace qccl::test
