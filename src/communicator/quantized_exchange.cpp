#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "communicator/bodies.hpp"
#include "communicator/quantized_arguments.hpp"
#include "communicator/row_agreement.hpp"
#include "engine/dense_payload.hpp"
#include "engine/quantized_payload.hpp"
#include "quantized/rows.hpp"
#include "support/result_memory.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// The rows that each tensor of a list must have.
std::size_t rows_in(const Table& table, std::string_view list) {
  const std::span entries = table.entries();
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Name name = name_in_list(list, i, entries.size());
    const std::size_t rows = count_rows(entries[i].layout, name);
    if (std::cmp_not_equal(rows, entries[0].layout.sizes[0])) {
      reject(name, " has ", rows, " rows, but ", list, "[0] has ", entries[0].layout.sizes[0]);
    }
  }
  return static_cast<std::size_t>(entries[0].layout.sizes[0]);
}

/// The layout with more rows than any rank has.
Layout endless(const Layout& layout) {
  const std::size_t length = std::max<std::size_t>(with_rows(layout, 1).count(), 1);
  return with_rows(layout, (std::size_t{1} << 48) / length + 1);
}

/// Whether all rows of a layout share this member of its views.
bool is_shared(const Layout& layout, TensorView QuantizedView::* member) {
  return member == &QuantizedView::tensor_scale ||
         (member != &QuantizedView::data && rows_share_parameters(layout));
}

/// The codes come first, where the lossless stage finds them aligned.
constexpr std::array all_members{&QuantizedView::data, &QuantizedView::scale,
                                 &QuantizedView::zero_point, &QuantizedView::tensor_scale};

/// An all_to_all of rows that this rank has checked.
///
/// What arrives bit for bit travels as bytes, so that a peer gets one message with its rows of
/// every tensor. Each tensor that is dequantized has a plan of its own.
class Exchange {
 public:
  /// `arrival` is set if the form is `allocated`.
  Exchange(CallContext& context, const Call& call, Agreement& agreement, const Arrival* arrival)
      : context_(context),
        call_(call),
        agreement_(agreement),
        arrival_(arrival),
        ranks_(context.team.ranks()),
        inputs_(call.quantized_inputs),
        outputs_(call.quantized_outputs.begin(), call.quantized_outputs.end()) {
    Descriptor& descriptor = agreement.mine;
    describe(context.team, call, descriptor);
    if (inputs_.empty()) reject("the list of inputs is empty");
    table_.assign(inputs_, "input");
    sent_ = parts_of(call.options.send_counts, "send_counts", rows_in(table_, "input"),
                     "axis 0 of the input", ranks_.size);
    descriptor.device = device_of(context.team, inputs_, outputs_);
    if (call.form == Form::quantized) check_outputs();
    if (call.form == Form::dequantized) check_floats();
    if (call.form == Form::allocated) check_arrival();
    descriptor.output_dtype = floats_dtype_.value_or(DType::byte);
    workspace_ = &context.workspace(descriptor.device);

    const DeviceStream on{*workspace_->codec, workspace_->device, call.options.stream};
    terms_.emplace(context, agreement, table_, sent_, received_, shared_in(inputs_), on);
    const std::size_t most_rows = std::ranges::max(sent_, {}, &Range::count).count;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Name name = name_in_list("input", i, inputs_.size());
      // With one row, blocks may divide fewer axes than they will where the rows arrive.
      check_layout(endless(layout(i)), name);
      check_cuts(layout(i), name, sent_, !dequantizes(i));
      if (!dequantizes(i)) continue;
      check_input(agreement, *workspace_, on.stream, inputs_[i], layout(i));
      descriptor.longest = std::max(descriptor.longest, with_rows(layout(i), most_rows).count());
      std::vector<QuantizedView>& parts = parts_[i];
      for (const Range rows : sent_)
        parts.push_back(rows_of(inputs_[i], layout(i), rows.offset, rows.count));
    }
    if (!received_.empty() && received_[ranks_.rank].count != sent_[ranks_.rank].count) {
      reject("it sends itself ", sent_[ranks_.rank].count, " rows, but expects ",
             received_[ranks_.rank].count);
    }

    plan_bytes();
    descriptor.longest = std::max(descriptor.longest, plan_.longest);
    carried_ = workspace_->device == Device::cpu && !terms_->has_notes();
    if (carried_) bytes().enclose(context.team, plan_, agreement);
  }

  /// `dispatched` is set if the form is `allocated`.
  Task run(Outcome& outcome, Dispatched* dispatched) {
    co_await terms_->conclude();
    if (dispatched != nullptr) {
      allocate(*dispatched);
      plan_bytes();
    }
    // Calls that share a window must have as many chunks on every rank.
    if (context_.overlap() != nullptr) plan_.longest = agreement_.longest();
    DensePayload payload = bytes();
    co_await execute(context_, plan_, payload, carried_ ? &agreement_ : nullptr);
    terms_->write_shared(shared_in(outputs_));

    std::size_t written = to_.size();
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!dequantizes(i)) continue;
      const Buffer floats(dispatched != nullptr ? std::span<const TensorView>(&outputs_[i].data, 1)
                                                : call_.outputs);
      written += floats.size();
      co_await dequantize(i, floats);
    }
    outcome = {std::max(from_.size(), written), &ExactCalls::dtype};
  }

 private:
  const Layout& layout(std::size_t index) const { return table_.entries()[index].layout; }
  bool dequantizes(std::size_t index) const { return floats_dtype_ && layout(index).quantized(); }

  void expect_rows(std::size_t total) {
    received_ = parts_of(call_.options.recv_counts, "recv_counts", total, "axis 0 of the output",
                         ranks_.size);
  }

  void check_outputs() {
    if (outputs_.size() != inputs_.size()) {
      reject("there are ", inputs_.size(), " inputs and ", outputs_.size(), " outputs");
    }
    Table table;
    table.assign(outputs_, "output");
    expect_rows(rows_in(table, "output"));

    Aliasing aliasing(2 * all_members.size() * outputs_.size());
    std::size_t position = 0;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const Name name = name_in_list("output", i, outputs_.size());
      const Layout& own = table.entries()[i].layout;
      if (with_rows(own, 0) != with_rows(layout(i), 0)) {
        reject(name, " is ", to_string(own), ", whose rows are not those of its input, ",
               to_string(layout(i)));
      }
      check_writable(outputs_[i], name);
      check_cuts(own, name, received_, true);
      // Only a parameter that all rows share may be its own output.
      for (const auto member : all_members) {
        aliasing.add_input(inputs_[i].*member, position);
        if (!is_shared(own, member)) position += (inputs_[i].*member).bytes();
        aliasing.add_output(outputs_[i].*member, position);
        position += (outputs_[i].*member).bytes();
      }
    }
    aliasing.check();
  }

  void check_floats() {
    const Flat floats = float_output(context_.team, call_, inputs_.data());
    floats_dtype_ = floats.dtype.value_or(DType::float32);
    if (floats.count > 0) agreement_.mine.device = *floats.device;
    const std::span counts = call_.options.recv_counts;
    const std::size_t length = with_rows(layout(0), 1).count();
    if (length > 0 && floats.count % length != 0) {
      reject("the output has a count of ", floats.count, ", which is no whole rows of ", length);
    }
    expect_rows(length > 0       ? floats.count / length
                : counts.empty() ? rows_in(table_, "input")
                                 : std::reduce(counts.begin(), counts.end()));
  }

  void check_arrival() {
    if (!call_.options.recv_counts.empty()) reject("dispatch learns recv_counts, and takes none");
    floats_dtype_ = arrival_->dequantize;
    if (floats_dtype_ && !is_compressible(*floats_dtype_)) {
      reject("dequantized values are float32, float16 or bfloat16, not ",
             to_string(*floats_dtype_));
    }
  }

  void allocate(Dispatched& dispatched) {
    dispatched.counts = terms_->counts();
    std::size_t rows = 0;
    for (const std::size_t count : dispatched.counts)
      received_.push_back({std::exchange(rows, rows + count), count});

    std::vector<Layout> layouts;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const Layout arriving = with_rows(layout(i), rows);
      layouts.push_back(
          dequantizes(i)
              ? Layout{.dtype = *floats_dtype_, .dims = arriving.dims, .sizes = arriving.sizes}
              : arriving);
    }
    Table table;
    table.assign(layouts);
    const std::size_t size = table.total_bytes();
    const auto storage = arrival_->allocate                  ? arrival_->allocate(size)
                         : workspace_->device == Device::cpu ? allocate_result(size)
                                                             : workspace_->codec->allocate(size);
    if (!storage) reject("the allocator has given no memory");
    for (const Entry& entry : table.entries()) {
      outputs_.push_back(view_of(entry, storage.get(), workspace_->device));
      dispatched.tensors.emplace_back(outputs_.back(), storage);
    }
  }

  /// The parameters that all rows share, of the tensors that arrive bit for bit.
  Buffer shared_in(std::span<const QuantizedView> views) const {
    Buffer buffer;
    for (std::size_t i = 0; i < views.size(); ++i) {
      for (const auto member : all_members) {
        if (!dequantizes(i) && is_shared(layout(i), member)) buffer.append(views[i].*member);
      }
    }
    return buffer;
  }

  /// Makes `buffer` the rest of those tensors, part by part, and returns each part's bytes.
  std::vector<Range> lay_out(Buffer& buffer, std::span<const QuantizedView> views,
                             std::span<const Range> rows) const {
    buffer = Buffer();
    std::vector<Range> parts(sent_.size());
    for (std::size_t rank = 0; rank < rows.size(); ++rank) {
      const std::size_t start = buffer.size();
      for (std::size_t i = 0; i < views.size() && rows[rank].count > 0; ++i) {
        if (dequantizes(i)) continue;
        const QuantizedView part =
            rows_of(views[i], layout(i), rows[rank].offset, rows[rank].count);
        for (const auto member : all_members) {
          if (!is_shared(layout(i), member)) buffer.append(part.*member);
        }
      }
      parts[rank] = {start, buffer.size() - start};
    }
    return parts;
  }

  /// Until the outputs are known, the plan has only its sends.
  void plan_bytes() {
    plan_ = plan::all_to_all(ranks_, context_.team.hosts(), lay_out(from_, inputs_, sent_),
                             lay_out(to_, outputs_, received_), std::nullopt, false);
  }

  DensePayload bytes() const {
    return {*workspace_,
            call_.options.stream,
            {.dtype = DType::byte, .holds = bulk_of(table_)},
            from_,
            to_};
  }

  /// Each part counts as a tensor of its own, which its sender and its receiver lay out alike.
  Task dequantize(std::size_t index, const Buffer& floats) {
    const Layout& whole = layout(index);
    if (with_rows(whole, 1).count() == 0) co_return;
    const Stream stream = call_.options.stream;
    const std::vector<Range> sent = elements_of(sent_, whole),
                             received = elements_of(received_, whole);

    // No part needs larger slots than one of this many rows, so with it all ranks cut chunks alike.
    const QuantizedPayload::Source longest(endless(whole));
    std::vector ahead(sent.size(), longest);
    if (rows_share_parameters(whole)) {
      std::function gather = [this](std::span<const Range> parts) {
        return plan::all_gather(ranks_, parts, SlotKind::raw);
      };
      co_await send_parameters_ahead(context_, *workspace_, stream, ahead, &inputs_[index],
                                     std::move(gather));
    }
    std::vector<QuantizedPayload::Source> sources;
    for (std::size_t rank = 0; rank < received.size(); ++rank) {
      sources.emplace_back(with_rows(whole, received_[rank].count), received[rank].offset);
      sources.back().parameters = ahead[rank].parameters;
    }
    for (std::size_t rank = 0; rank < sent.size(); ++rank) {
      sources.emplace_back(with_rows(whole, sent_[rank].count), sent[rank].offset);
      sources.back().parameters = ahead[ranks_.rank].parameters;
      sources.back().part = &parts_[index][rank];
    }
    sources.push_back(ahead[0]);

    QuantizedPayload payload(*workspace_, stream, {*floats_dtype_}, sources, &inputs_[index],
                             floats);
    const Plan plan = plan::all_to_all_of_codes(ranks_, sent, received);
    co_await execute(context_, plan, payload);
  }

  CallContext& context_;
  const Call& call_;
  Agreement& agreement_;
  const Arrival* arrival_;
  Ranks ranks_;
  std::span<const QuantizedView> inputs_;
  std::vector<QuantizedView> outputs_;
  /// Of the inputs.
  Table table_;
  /// By its index, the parts of each input that is dequantized.
  std::map<std::size_t, std::vector<QuantizedView>> parts_;
  /// The rows for each rank, and from each.
  std::vector<Range> sent_, received_;
  /// Set if quantized inputs are dequantized.
  std::optional<DType> floats_dtype_;
  std::optional<RowAgreement> terms_;
  Workspace* workspace_ = nullptr;
  Buffer from_, to_;
  Plan plan_;
  bool carried_ = false;
};

}  // namespace

Task exchange_rows(CallContext& context, const Call& call, Outcome& outcome, const Arrival* arrival,
                   Dispatched* dispatched) {
  Agreement agreement(context, call.options.stream);
  std::optional<Exchange> exchange;
  agreement.attempt([&] { exchange.emplace(context, call, agreement, arrival); });
  co_await agreement.reach();
  co_await exchange->run(outcome, dispatched);
}

}  // namespace qccl::detail
