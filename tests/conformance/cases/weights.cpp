// WeightSync.

#include <random>

#include "harness/tensor.hpp"
#include "qccl/delta.hpp"
#include "transport/gpu.hpp"

namespace qccl::conformance {
namespace {

constexpr const char* host_bytes = "its bytes travel between hosts";

/// Two pieces, a tensor whose layout differs from rank to rank, and small ones.
class Model {
 public:
  explicit Model(Context& ctx)
      : ctx_(ctx),
        tensors_{
            {"big", {ctx, DType::bfloat16, (1 << 18) + 1000}},
            {"empty", {ctx, DType::float32, std::size_t{0}}},
            {"odd", {ctx, DType::float64, 3001, ctx.rank % 2 ? Layout::strided : Layout::dense}},
            {"steps", {ctx, DType::int64, 1}}} {}

  /// A hundredth of the bytes differ from each step to the next.
  static Bytes bytes_at(const Tensor& tensor, unsigned step) {
    std::minstd_rand random(1);
    Bytes bytes(tensor.view().bytes());
    for (std::byte& byte : bytes) {
      const unsigned draw = random();
      byte = static_cast<std::byte>(draw + (draw / 256 % 100 < step ? 1 : 0));
    }
    return bytes;
  }

  void write(unsigned step) const {
    for (const auto& [name, tensor] : tensors_) tensor.write_bytes(bytes_at(tensor, step));
  }

  void expect(unsigned step) const {
    for (const auto& [name, tensor] : tensors_)
      EXPECT(tensor.bytes() == bytes_at(tensor, step), name);
  }

  const Tensor& operator[](const std::string& name) const { return tensors_.at(name); }

  Weights weights() const {
    Weights weights;
    for (const auto& [name, tensor] : tensors_) weights[name] = tensor.view();
    return weights;
  }

  WeightSync::Report update(const Weights& weights, int source) {
    detail::Gpu* const gpu = ctx_.comm().transport().gpu();
    const OnGpu on_gpu = gpu != nullptr ? OnGpu{gpu->codec(), ctx_.memory().stream()} : OnGpu{};
    return sync_.update(ctx_.comm(), weights, source, on_gpu);
  }

 private:
  Context& ctx_;
  std::map<std::string, Tensor> tensors_;
  WeightSync sync_;
};

CASE("weights: all go at first, then only changes, and a rank that has drifted is mended",
     .min_ranks = 2, .not_on_nccl = host_bytes) {
  Model model(ctx);
  std::size_t total = 0;
  for (const auto& [name, view] : model.weights()) total += view.bytes();
  const auto update = [&](unsigned step, int source) {
    if (ctx.rank == source) model.write(step);
    const WeightSync::Report report = model.update(model.weights(), source);
    model.expect(step);
    ctx.expect_shared("the report", report.sent_bytes + 3 * report.mended_bytes);
    return report;
  };
  EXPECT(update(0, ctx.last()).mended_bytes == total);
  const WeightSync::Report small = update(1, ctx.last());
  EXPECT(small.mended_bytes == 0 && small.sent_bytes < total / 20, small.sent_bytes);
  EXPECT(update(1, ctx.last()).sent_bytes < 100);

  if (ctx.rank == 0) model["big"].part(1 << 18, 1).write({0.5});
  EXPECT(update(2, ctx.last()).mended_bytes == 1000 * sizeof(BFloat16));
  EXPECT(update(2, 0).mended_bytes == 0, "a new source has nothing to tell ranks that are equal");
  update(3, 0);
  update(4, ctx.last());
}

CASE("weights: ranks may tie different tensors", .min_ranks = 2, .not_on_nccl = host_bytes) {
  for (const int untied : {-1, 0, ctx.last()}) {
    Model model(ctx);
    const Tensor own(ctx, DType::float64, 3001);
    const Tensor& head = ctx.rank == untied ? own : model["odd"];
    const Weights weights{{"embed", model["odd"].view()}, {"head", head.view()}};
    for (const unsigned step : {0, 1}) {
      const Bytes values = Model::bytes_at(head, step);
      if (ctx.rank == 0) head.write_bytes(values), model["odd"].write_bytes(values);
      const std::size_t copies = step > 0 ? 0 : untied <= 0 ? 1 : 2;
      EXPECT(model.update(weights, 0).mended_bytes == copies * values.size());
      EXPECT(head.bytes() == values && model["odd"].bytes() == values);
    }
    if (untied != 0) continue;
    if (ctx.rank == 0) own.write_bytes(Model::bytes_at(own, 2));
    ctx.expect_refusal([&] { model.update(weights, 0); }, {R"("head" is tied to "embed")"});
  }
}

CASE("weights: ranks that disagree all get the error, and keep their values", .min_ranks = 2,
     .not_on_nccl = host_bytes) {
  Model model(ctx);
  model.write(ctx.rank);
  const auto refused = [&](const TensorView& steps, int source, const std::string& why) {
    Weights weights = model.weights();
    if (ctx.rank == 1) weights["steps"] = steps;
    ctx.expect_refusal([&] { model.update(weights, ctx.rank == 1 ? source : 0); }, {why});
  };
  const Tensor other(ctx, DType::int32, 2);
  refused(other.view(), 0, R"(has "steps" int64 [1] where this rank has "steps" int32 [2])");
  refused(TensorView::rejected("is lost"), 0, R"("steps" is lost)");
  refused(model["steps"].view(), 1, "disagree on the source");
  refused(model["steps"].view(), ctx.size, "expected a rank below");
  model.expect(ctx.rank);
}

}  // namespace
}  // namespace qccl::conformance
