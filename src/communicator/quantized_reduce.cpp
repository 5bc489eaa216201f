#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "communicator/bodies.hpp"
#include "communicator/quantized_arguments.hpp"
#include "communicator/routes.hpp"
#include "engine/dense_payload.hpp"
#include "engine/quantized_payload.hpp"
#include "quantized/calibration.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// An all_reduce or reduce_scatter of quantized inputs that this rank has checked.
class Sum {
 public:
  Sum(CallContext& context, const Call& call, Agreement& agreement)
      : context_(context),
        call_(call),
        ranks_(context.team.ranks()),
        input_(call.quantized_inputs[0]) {
    Descriptor& descriptor = agreement.mine;
    describe(context.team, call, descriptor);
    if (call.options.op > Op::avg) {
      reject("quantized tensors reduce by SUM or AVG, not ", to_string(call.options.op));
    }
    std::vector layouts{layout_of(input_, "input")};
    if (!layouts[0].quantized()) reject("input has no scale");
    descriptor.dtype = layouts[0].dtype;
    descriptor.count = layouts[0].count();
    descriptor.device = device_of(context.team, call.quantized_inputs, call.quantized_outputs);
    workspace_ = &context.workspace(descriptor.device);

    if (call.collective == Collective::reduce_scatter) {
      const std::vector<Range> rows =
          parts_of(call.options.send_counts, "send_counts", count_rows(layouts[0], "input"),
                   "axis 0 of the input", ranks_.size);
      check_cuts(layouts[0], "input", rows, false);
      parts_ = elements_of(rows, layouts[0]);
    }
    if (call.form == Form::dequantized) {
      const Flat floats = float_output(context.team, call, &input_);
      check_count("the output", floats.count,
                  parts_.empty() ? descriptor.count : parts_[ranks_.rank].count);
      dtype_ = floats.dtype.value_or(DType::float32);
      output_ = Buffer(floats.views);
    } else {
      layouts.push_back(check_requantized(layouts[0]));
      dtype_ = layouts[1].dtype;
      output_ = Buffer({&call.quantized_outputs[0].data, 1});
    }
    descriptor.output_dtype = dtype_;
    table_.assign(layouts);
    check_input(agreement, *workspace_, call.options.stream, input_, layouts[0]);
    const std::uint64_t hash =
        hash_bytes(table_.bytes()) + hash_bytes(std::as_bytes(std::span(parts_)));
    for (int peer = 0; peer < ranks_.size; ++peer) agreement.pair(peer, hash, hash);
  }

  const Table& table() const { return table_; }
  std::size_t logical_bytes() const { return std::max(output_.size(), input_.data.bytes()); }

  Task run() {
    const Layout& layout = table_.entries()[0].layout;
    sources_.assign(static_cast<std::size_t>(ranks_.size), {layout});
    std::function gather = [this](std::span<const Range> parts) {
      return plan::all_gather(ranks_, parts, SlotKind::raw);
    };
    co_await send_parameters_ahead(context_, *workspace_, call_.options.stream, sources_, &input_,
                                   std::move(gather));
    if (call_.form == Form::requantized) {
      co_await requantize(table_.entries()[1].layout);
      co_return;
    }
    if (!parts_.empty()) {
      const Plan scatter = plan::reduce_scatter(ranks_, parts_, SlotKind::codes);
      co_await sum(scatter);
      co_return;
    }
    // Direct, a rank sends its codes to all. Sharded, it sends them once and then its floats once.
    const bool direct =
        static_cast<std::size_t>(ranks_.size - 1) * bits_of(layout.dtype) <= bits_of(dtype_) ||
        layout.data_bytes() <= context_.team.limits().small_bytes;
    const Plan plan =
        plan::all_reduce(ranks_, layout.count(), direct ? Route::direct : Route::sharded, codes_in);
    co_await sum(plan);
  }

 private:
  static constexpr SlotKinds codes_in{.inputs = SlotKind::codes};

  /// Runs a plan on the input. The other arguments are those of QuantizedPayload::Settings.
  Task sum(const Plan& plan, std::size_t base = 0, const Codes* requantize = nullptr,
           Reach* reach = nullptr) {
    QuantizedPayload payload(*workspace_, call_.options.stream,
                             {dtype_, call_.options.op, base, requantize, reach}, sources_, &input_,
                             output_);
    co_await execute(context_, plan, payload);
  }

  Layout check_requantized(const Layout& of_input) const {
    const QuantizedView& output = call_.quantized_outputs[0];
    const Layout layout = layout_of(output, "output");
    if (!layout.quantized()) reject("output has no scale");
    check_count("the output", layout.count(), of_input.count());
    check_recipe(layout, "output");
    check_writable(output, "output");

    Table table;
    table.assign({&layout, 1});
    Aliasing aliasing(8);
    add_packed(aliasing, call_.quantized_inputs, table, 0, false);
    add_packed(aliasing, call_.quantized_outputs, table, 0, true);
    if (aliasing.check() && layout != of_input) {
      reject("in place, the output must be laid out as the input, which is ", to_string(of_input));
    }
    return layout;
  }

  /// The sum is too large to keep while its range is found, so it is computed twice. Working
  /// through so many groups at a time bounds the memory for their ranges too.
  Task requantize(const Layout& layout) {
    const DeviceStream on{*workspace_->codec, workspace_->device, call_.options.stream};
    const Grouping grouping = layout.grouping();
    const std::size_t room = workspace_->ranges.limit() / Calibration::bytes_a_group - 1;
    // A tensor scale depends on the reach of every group.
    const Calibration calibration(
        on, layout, grouping,
        layout.tensor_scale ? grouping.bands() : room / grouping.band_groups());
    const bool fits = calibration.bytes() <= workspace_->ranges.limit();
    // Growing the arena would move memory that a captured graph has the address of.
    const auto borrowed = fits ? nullptr : on.codec.borrow(calibration.bytes(), on.stream);
    std::byte* const memory =
        fits ? workspace_->ranges.reserve(calibration.bytes()) : borrowed.get();

    for (std::size_t i = 0; i < calibration.stretches(); ++i) {
      const Calibration::Stretch stretch = calibration.open(i, memory);
      co_await observe(stretch);
      if (layout.tensor_scale) {
        calibration.choose_tensor_scale(stretch.reach, grouping.groups(), memory, nullptr);
      }
      on.codec.calibrate(DType::float32, stretch.reach, stretch.codes, nullptr, on.launch());
      const Plan plan = plan::all_reduce(ranks_, stretch.count, Route::sharded, codes_in);
      co_await sum(plan, stretch.first, &stretch.codes);
      // Only now, as in place these are the input's too.
      write_parameters(on.codec, stretch.codes, call_.quantized_outputs[0], stretch.first_group,
                       on.launch());
    }
  }

  /// Finds the reach of each group of the sum, on every rank.
  Task observe(const Calibration::Stretch& stretch) {
    std::vector<Range> shards;
    for (int rank = 0; rank < ranks_.size; ++rank)
      shards.push_back(shard_of(stretch.count, rank, ranks_.size));
    const Plan scatter = plan::reduce_scatter(ranks_, shards, SlotKind::codes);
    co_await sum(scatter, stretch.first, &stretch.codes, stretch.reach);

    const std::size_t bytes = stretch.codes.grouping.groups() * sizeof(Reach);
    const Buffer reaches(std::span(reinterpret_cast<std::byte*>(stretch.reach), bytes));
    DensePayload widest(*workspace_, call_.options.stream, {DType::uint32, Op::max}, reaches,
                        reaches);
    const Plan merge =
        reduction_plan(context_.team, {Collective::all_reduce, DType::uint32, Op::max, exact, false,
                                       bytes / sizeof(std::uint32_t)});
    co_await execute(context_, merge, widest);
  }

  CallContext& context_;
  const Call& call_;
  Ranks ranks_;
  const QuantizedView& input_;
  Workspace* workspace_ = nullptr;
  /// The input's layout, then the output's if that is quantized.
  Table table_;
  /// In a reduce_scatter, each rank's elements.
  std::vector<Range> parts_;
  DType dtype_{};
  Buffer output_;
  std::vector<QuantizedPayload::Source> sources_;
};

}  // namespace

Task reduce_quantized(CallContext& context, const Call& call, Outcome& outcome) {
  Agreement agreement(context, call.options.stream);
  std::optional<Sum> reduction;
  agreement.attempt([&] { reduction.emplace(context, call, agreement); });
  co_await agreement.reach();
  if (!agreement.balanced()) {
    const Table& mine = reduction->table();
    co_await agreement.share(std::string(text_of(mine)));
    std::string complaint =
        compare(0, table_in(agreement.note(0)), context.team.ranks().rank, mine);
    co_await agreement.settle(std::move(complaint));
    throw Refusal("ranks disagree on send_counts");
  }
  outcome = {reduction->logical_bytes(), &ExactCalls::dtype};
  co_await reduction->run();
}

}  // namespace qccl::detail
