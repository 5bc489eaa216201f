// quantize and dequantize may walk permuted tensors in any order, and no result shows which.

#include <algorithm>
#include <numeric>

#include "oracle.hpp"
#include "support/catch.hpp"

using namespace oracle;
using qccl::TensorView;

namespace {

Shape random_dense_strides(const Shape& shape, Random& random) {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (const std::size_t dim : order) strides[dim] = std::exchange(stride, stride * shape[dim]);
  return strides;
}

TensorView with_strides(Array& memory, const Shape& strides) {
  return {static_cast<void*>(memory.data()), memory.dtype(), memory.shape(), strides};
}

TEST_CASE("permuted values and codes give the results of contiguous ones") {
  Random random(11);
  for (int trial = 0; trial < 120; ++trial) {
    const Shape shape = trial % 30 == 0  ? Shape{9000, 17}
                        : trial % 2 == 0 ? Shape{3, 1, 19, 35}
                                         : Shape{17, 17, 17};
    qccl::Scheme scheme{.codes = code_dtypes[random() % code_dtypes.size()]};
    if (trial % 4 == 3) scheme.block = 50;
    if (trial % 4 < 2) scheme.axis = static_cast<int>(random() % shape.size());
    CAPTURE(trial);

    Array memory = random_values(value_dtypes[random() % 3], shape, 3, random);
    const Shape strides = random_dense_strides(shape, random);
    const TensorView permuted = with_strides(memory, strides);
    Array plain = copy_of(permuted);
    const qccl::QuantizedTensor expected = qccl::quantize(plain.view(), scheme);
    const qccl::QuantizedTensor actual = qccl::quantize(permuted, scheme);
    qccl::QuantizedView view = actual.view();
    check_same(copy_of(view.scale), copy_of(expected.view().scale));
    check_same(copy_of(view.zero_point), copy_of(expected.view().zero_point));
    check_same(copy_of(view.data), copy_of(expected.view().data));

    Array codes(scheme.codes, shape);
    if (qccl::bits_of(scheme.codes) != 4) {
      view.data =
          with_strides(codes, trial % 3 == 0 ? strides : random_dense_strides(shape, random));
      qccl::quantize_into(permuted, view);
      check_same(copy_of(view.data), copy_of(expected.view().data));
    }
    qccl::dequantize(view, permuted);
    qccl::dequantize(expected.view(), plain.view());
    check_same(copy_of(permuted), plain);
  }
}

}  // namespace
