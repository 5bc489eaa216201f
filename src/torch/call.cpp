#include "torch/call.hpp"

#include <algorithm>
#include <array>

namespace qccl::pytorch {
namespace {

constexpr std::array<std::pair<at::ScalarType, DType>, 19> dtypes{{
    {at::kFloat, DType::float32},
    {at::kBFloat16, DType::bfloat16},
    {at::kHalf, DType::float16},
    {at::kDouble, DType::float64},
    {at::kBool, DType::boolean},
    {at::kChar, DType::int8},
    {at::kByte, DType::uint8},
    {at::kShort, DType::int16},
    {at::kUInt16, DType::uint16},
    {at::kInt, DType::int32},
    {at::kUInt32, DType::uint32},
    {at::kLong, DType::int64},
    {at::kUInt64, DType::uint64},
    {at::kFloat8_e4m3fn, DType::float8_e4m3fn},
    {at::kFloat8_e5m2, DType::float8_e5m2},
    {at::kFloat8_e8m0fnu, DType::float8_e8m0fnu},
    {at::kQInt8, DType::int8},
    {at::kQUInt8, DType::uint8},
    {at::kQInt32, DType::int32},
}};

/// A collective of the core's on dense tensors.
template <class Result, class... Root>
using Method = Result (Communicator::*)(const Tensors&, const Tensors&, Root..., const Options&);

const char* defect_of(const at::Tensor& tensor) {
  if (!tensor.defined()) return "is missing";
  if (tensor.layout() != at::kStrided || tensor.is_nested()) {
    return "is not dense; only all_reduce takes sparse tensors, in the COO layout";
  }
  if (!tensor.is_cpu() && !tensor.is_cuda()) return "is neither on the CPU nor on a CUDA GPU";
  if (tensor.is_conj() || tensor.is_neg()) return "is a lazily conjugated or negated view";
  if (tensor.scalar_type() == at::kQUInt4x2 || tensor.scalar_type() == at::kQUInt2x4) {
    return "packs several codes a byte; of the quantized dtypes, use qint8, quint8 or qint32";
  }
  return nullptr;
}

}  // namespace

TensorView view_of(const at::Tensor& tensor) {
  if (const char* defect = defect_of(tensor)) return TensorView::rejected(defect);
  const DType dtype = core_dtype(tensor.scalar_type());

  c10::DimVector shape(tensor.sizes()), strides(tensor.strides());
  if (const auto parts = tensor.element_size() / std::int64_t(bytes_of(dtype)); parts > 1) {
    for (std::int64_t& stride : strides) stride *= parts;
    shape.push_back(parts);
    strides.push_back(1);
  }
  return {tensor.data_ptr(), dtype, Dims(shape.data(), shape.size()),
          Dims(strides.data(), strides.size()), tensor.is_cuda() ? Device::cuda : Device::cpu};
}

std::vector<TensorView> views_of(std::span<const at::Tensor> tensors) {
  std::vector<TensorView> views;
  views.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) views.push_back(view_of(tensor));
  return views;
}

DType core_dtype(at::ScalarType dtype) {
  const auto* known = std::ranges::find(dtypes, c10::toRealValueType(dtype),
                                        [](const auto& pair) { return pair.first; });
  return known != dtypes.end() ? known->second : DType::byte;
}

at::ScalarType torch_dtype(DType dtype) {
  const auto* known =
      std::ranges::find(dtypes, dtype, [](const auto& pair) { return pair.second; });
  return known != dtypes.end() ? known->first : at::kByte;
}

std::string name_of(at::ScalarType dtype) {
  return dtype == at::ScalarType::Undefined ? "none" : std::string(c10::getDtypeNames(dtype).first);
}

Op op_of(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::AVG:
      return Op::avg;
    case c10d::ReduceOp::MIN:
      return Op::min;
    case c10d::ReduceOp::MAX:
      return Op::max;
    case c10d::ReduceOp::PRODUCT:
      return Op::product;
    default:
      return Op::sum;
  }
}

std::string_view name_of(const c10d::ReduceOp& op) {
  switch (op.op_) {
    case c10d::ReduceOp::BAND:
      return "BAND";
    case c10d::ReduceOp::BOR:
      return "BOR";
    case c10d::ReduceOp::BXOR:
      return "BXOR";
    default:
      return to_string(op_of(op));
  }
}

void Call::conclude(Collective collective, const Tensors& input, const Tensors& output,
                    const Options& with) const {
  const auto make = [&](auto blocking, auto async, auto... root) {
    if (early == nullptr) return (comm.*blocking)(input, output, root..., with);
    early->request = (comm.*async)(input, output, root..., with);
  };
  using C = Communicator;
  const auto plain = [&](Method<void> blocking, Method<Request> async) { make(blocking, async); };
  const auto rooted = [&](Method<void, int> blocking, Method<Request, int> async) {
    make(blocking, async, terms.root);
  };
  switch (collective) {
    case Collective::all_gather:
      return plain(&C::all_gather, &C::all_gather_async);
    case Collective::broadcast:
      return rooted(&C::broadcast, &C::broadcast_async);
    case Collective::reduce_scatter:
      return plain(&C::reduce_scatter, &C::reduce_scatter_async);
    case Collective::all_to_all:
      return plain(&C::all_to_all, &C::all_to_all_async);
    case Collective::reduce:
      return rooted(&C::reduce, &C::reduce_async);
    default:
      return plain(&C::all_reduce, &C::all_reduce_async);
  }
}

void Call::then(std::function<void()> step) const {
  early != nullptr ? void(early->then = std::move(step)) : step();
}

void Call::refuse(const std::string& reason) const {
  if (early != nullptr) throw TooEarly();
  const std::string defect = "is refused: " + reason;
  const TensorView view = TensorView::rejected(defect.c_str());
  conclude(terms.opening, view, view, {.op = options.op, .stream = options.stream});
  throw ArgumentError(reason);
}

const at::Tensor& Call::only(const TensorList& tensors) const {
  require(tensors.size() == 1, "expected one tensor, not a list of ", tensors.size());
  return tensors[0];
}

std::vector<std::size_t> Call::counts(const TensorList& tensors, const char* name) const {
  require(std::ssize(tensors) == size(), "the ", name, " list has ", tensors.size(),
          " tensors for ", size(), " ranks");
  std::vector<std::size_t> counts;
  for (const at::Tensor& tensor : tensors) counts.push_back(view_of(tensor).count());
  return counts;
}

}  // namespace qccl::pytorch
