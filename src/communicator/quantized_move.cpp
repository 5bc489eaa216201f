#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "communicator/bodies.hpp"
#include "communicator/quantized_arguments.hpp"
#include "communicator/routes.hpp"
#include "engine/dense_payload.hpp"
#include "engine/native.hpp"
#include "engine/quantized_payload.hpp"
#include "quantized/parameters.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// Extends `buffer` with the packed form of `views`, which stay where they are.
void append_packed(Buffer& buffer, std::span<const QuantizedView> views, const Table& table,
                   std::size_t start) {
  for_each_part(table, views, [&](const TensorView& part, std::size_t offset) {
    if (part.count() == 0) return;
    buffer.pad_to(start + offset);
    buffer.append(part);
  });
  buffer.pad_to(start + table.total_bytes());
}

/// A call that moves quantized tensors from their origins: every rank, or the root.
///
/// If the caller's arguments imply every origin's table, the agreement only checks hashes of them.
/// Otherwise the tables travel as notes.
class Move {
 public:
  Move(CallContext& context, const Call& call, Agreement& agreement,
       std::vector<QuantizedTensor>* allocated)
      : context_(context),
        allocated_(allocated),
        call_(call),
        agreement_(agreement),
        ranks_(context.team.ranks()),
        gathers_(call.collective == Collective::all_gather),
        offers_(gathers_ || ranks_.rank == root_of(call)),
        form_(call.form),
        tables_(gathers_ ? static_cast<std::size_t>(ranks_.size) : 1) {
    Descriptor& descriptor = agreement.mine;
    describe(context.team, call, descriptor);
    if (offers_) inputs_ = call.quantized_inputs;
    if (gathers_ || !offers_) outputs_ = call.quantized_outputs;
    mine_.assign(inputs_, "input");
    check_tensor_count(outputs_.size() / tables_.size());
    descriptor.device = device_of(context.team, inputs_, outputs_);

    if (form_ == Form::dequantized) {
      floats_ = float_output(context.team, call, offers_ ? inputs_.data() : nullptr);
      if (floats_.count > 0 || !offers_) descriptor.device = floats_.device.value_or(Device::cpu);
      descriptor.output_dtype = floats_.dtype.value_or(DType::float32);
      parts_ = parts_of(call.options.recv_counts, "recv_counts", floats_.count, "the output",
                        static_cast<int>(tables_.size()));
    } else if (descriptor.uneven != 0) {
      reject("recv_counts does not apply to quantized outputs, which have shapes of their own");
    } else if (form_ == Form::quantized) {
      expect_outputs();
    }
    workspace_ = &context.workspace(descriptor.device);

    learns_ = call.point_to_point() || form_ == Form::allocated ||
              (form_ == Form::dequantized && (!gathers_ || descriptor.uneven != 0));
    learns_ ? offer_table() : offer_hashes();
    if (offers_ && form_ == Form::dequantized) {
      check_input(agreement, *workspace_, call.options.stream, inputs_[0],
                  mine_.entries()[0].layout);
    }
  }

  Task run(Outcome& outcome) {
    if (learns_ || !agreement_.balanced()) co_await learn();
    if (form_ == Form::dequantized) {
      co_await dequantize(outcome);
      co_return;
    }
    if (!payload_ && !native_) plan_packed();
    if (native_) {
      co_await run_native(context_, agreement_, *native_, from_, to_);
    } else {
      co_await execute(context_, plan_, *payload_, carried_ ? &agreement_ : nullptr);
    }
    for (const Table& table : tables_) {
      for (const Entry& entry : table.entries()) outcome.logical_bytes += entry.layout.data_bytes();
    }
  }

 private:
  int origin(std::size_t index) const {
    return gathers_ ? static_cast<int>(index) : root_of(call_);
  }
  std::size_t own_index() const { return gathers_ ? static_cast<std::size_t>(ranks_.rank) : 0; }

  std::span<const QuantizedView> outputs_from(std::size_t index) const {
    const std::size_t each = outputs_.size() / tables_.size();
    return outputs_.subspan(index * each, each);
  }

  /// Takes each origin's table from the outputs that are to hold its tensors.
  void expect_outputs() {
    if (outputs_.size() % tables_.size() != 0) {
      reject("there are ", outputs_.size(), " outputs, which is not a multiple of the ",
             ranks_.size, " ranks");
    }
    if (offers_ && !gathers_) {
      tables_[0] = mine_;
      return;
    }
    Aliasing aliasing(3 * (inputs_.size() + outputs_.size()));
    std::size_t position = 0;
    for (std::size_t index = 0; index < tables_.size(); ++index) {
      tables_[index].assign(outputs_from(index), "output");
      add_packed(aliasing, outputs_from(index), tables_[index], position, true);
      if (offers_ && index == own_index()) add_packed(aliasing, inputs_, mine_, position, false);
      position += tables_[index].total_bytes();
    }
    for (const QuantizedView& output : outputs_) {
      check_writable(output.data, "an output");
      check_writable(output.scale, "an output's scale");
      check_writable(output.zero_point, "an output's zero point");
      check_writable(output.tensor_scale, "an output's tensor scale");
    }
    aliasing.check();
  }

  void offer_table() {
    agreement_.listen();
    if (offers_) agreement_.attach(std::string(text_of(mine_)));
    if (!call_.point_to_point()) return;
    // The sender serves whichever form the receiver asks for.
    agreement_.mine.form = Form::quantized;
    agreement_.mine.output_dtype = {};
    if (form_ == Form::dequantized) agreement_.attach("dequantize");
  }

  void offer_hashes() {
    if (form_ == Form::dequantized) {
      check_count("the input", mine_.entries()[0].layout.count(), parts_[own_index()].count);
      std::fill(tables_.begin(), tables_.end(), mine_);
    }
    if (!gathers_ || form_ == Form::dequantized) {
      // All ranks hold the same layouts, so the descriptor can name the likeliest differences.
      for (const Entry& entry : tables_[0].entries()) agreement_.mine.count += entry.layout.count();
      if (tables_[0].entries().size() == 1)
        agreement_.mine.dtype = tables_[0].entries()[0].layout.dtype;
    }
    const std::uint64_t offer = offers_ ? hash_bytes(mine_.bytes()) : 0;
    for (int peer = 0; peer < ranks_.size; ++peer) {
      const bool sends = gathers_ || peer == root_of(call_);
      agreement_.pair(peer, offer, sends ? hash_bytes(tables_[gathers_ ? peer : 0].bytes()) : 0);
    }
    if (form_ != Form::quantized) return;
    if (offers_ && text_of(mine_) != text_of(tables_[own_index()])) {
      reject("the input is not laid out as this rank's output: ",
             compare(ranks_.rank, mine_, ranks_.rank, tables_[own_index()]));
    }
    plan_packed();
    carried_ = payload_ && workspace_->device == Device::cpu;
    if (carried_) payload_->enclose(context_.team, plan_, agreement_);
  }

  /// Replaces the expected tables with the real ones, if the outputs can take them.
  Task learn() {
    carried_ = false;
    bool attached = true;
    for (std::size_t index = 0; index < tables_.size(); ++index) {
      attached &= !agreement_.note(origin(index)).empty();
    }
    if (!attached) co_await agreement_.share(std::string(offers_ ? text_of(mine_) : ""));
    std::string complaint;
    if (call_.collective == Collective::send && !agreement_.note(1).empty()) {
      form_ = Form::dequantized;
      complaint = bad_parameter();
    }
    for (std::size_t index = 0; index < tables_.size(); ++index) {
      Table actual = table_in(agreement_.note(origin(index)));
      if (complaint.empty()) complaint = misfit(index, actual);
      tables_[index] = std::move(actual);
    }
    if (form_ != Form::allocated || call_.point_to_point()) co_await agreement_.settle(complaint);
  }

  /// A sender judges its parameters only once it hears that the receiver will use them.
  std::string bad_parameter() const {
    if (inputs_.size() != 1 || !mine_.entries()[0].layout.quantized()) return {};
    const DeviceStream on{*workspace_->codec, workspace_->device, call_.options.stream};
    try {
      check_parameters(on, HeldCodes(on, mine_.entries()[0].layout, inputs_[0]).codes, "input");
      return {};
    } catch (const ArgumentError& error) {
      return concat("rank ", context_.team.name(ranks_.rank), "'s ", error.what());
    }
  }

  std::string misfit(std::size_t index, const Table& actual) const {
    const int from = context_.team.name(origin(index)), to = context_.team.name(ranks_.rank);
    if (call_.form == Form::quantized) return compare(from, actual, to, tables_[index]);
    if (call_.form == Form::allocated) return {};
    const auto entries = actual.entries();
    if (entries.size() != 1 || !entries[0].layout.quantized()) {
      return concat("rank ", to, " dequantizes one quantized tensor, which is not what rank ", from,
                    " sends");
    }
    const std::size_t count = entries[0].layout.count(), room = parts_[index].count;
    return count == room ? "" : disagreement("count", from, concat(count), to, concat(room));
  }

  Plan make_plan(std::span<const Range> parts, SlotKind kind) const {
    std::size_t bytes = 0;
    for (const Table& table : tables_) bytes += table.total_bytes();
    if (gathers_) return gather_plan(context_.team, parts, bytes, kind);
    if (call_.point_to_point()) return plan::send(ranks_, parts[0].count, 0, kind);
    return broadcast_plan(context_.team, parts[0].count, root_of(call_), bytes, kind);
  }

  /// Bit for bit, each origin's tensors travel as the bytes of their packed form.
  void plan_packed() {
    from_ = to_ = Buffer();
    if (offers_) {
      from_.reserve(4 * inputs_.size() + 2);
      // Receivers know the table by now, so a GPU is spared the upload.
      if (workspace_->device == Device::cpu) from_.append(mine_.bytes());
      append_packed(from_, inputs_, mine_, 0);
    }
    to_.reserve(4 * outputs_.size() + tables_.size());
    std::vector<Range> parts;
    for (std::size_t index = 0; index < tables_.size(); ++index) {
      parts.push_back({to_.size(), tables_[index].total_bytes()});
      if (form_ == Form::allocated) {
        allocate(tables_[index]);
      } else {
        append_packed(to_, outputs_from(index), tables_[index], to_.size());
      }
    }
    if (goes_native(context_, DType::byte, Op::sum, parts)) {
      propose_native(context_, agreement_, from_, to_);
      native_ = {.collective = call_.collective,
                 .dtype = DType::byte,
                 .root = root_of(call_),
                 .count = parts[0].count,
                 .stream = call_.options.stream};
      return;
    }
    plan_ = make_plan(parts, SlotKind::raw);
    const DensePayload::Settings settings{.dtype = DType::byte,
                                          .holds = bulk_of(tables_[own_index()])};
    payload_.emplace(*workspace_, call_.options.stream, settings, from_, to_);
  }

  void allocate(const Table& table) {
    const Device device = workspace_->device;
    const auto storage = workspace_->codec->allocate(table.total_bytes());
    to_.append(std::span(storage.get(), table.total_bytes()));
    for (const Entry& entry : table.entries()) {
      allocated_->emplace_back(view_of(entry, storage.get(), device), storage);
    }
  }

  Task dequantize(Outcome& outcome) {
    std::vector<QuantizedPayload::Source> sources;
    std::vector<Range> parts;
    for (const Table& table : tables_) {
      const Layout& layout = table.entries()[0].layout;
      const std::size_t start = parts.empty() ? 0 : parts.back().offset + parts.back().count;
      sources.push_back({layout, start});
      parts.push_back({start, layout.count()});
      outcome.logical_bytes += layout.data_bytes();
    }
    const Buffer output(floats_.views);
    outcome.logical_bytes = std::max(outcome.logical_bytes, output.size());
    const Stream stream = call_.options.stream;
    const QuantizedView* const input = offers_ ? inputs_.data() : nullptr;
    std::function move = [this](std::span<const Range> bytes) {
      return make_plan(bytes, SlotKind::raw);
    };
    co_await send_parameters_ahead(context_, *workspace_, stream, sources, input, std::move(move));
    QuantizedPayload payload(*workspace_, stream, {floats_.dtype.value_or(DType::float32)}, sources,
                             input, output);
    const Plan plan = make_plan(parts, SlotKind::codes);
    co_await execute(context_, plan, payload);
  }

  CallContext& context_;
  /// Set if the form is `allocated`.
  std::vector<QuantizedTensor>* allocated_;
  const Call& call_;
  Agreement& agreement_;
  Ranks ranks_;
  bool gathers_, offers_, learns_ = false, carried_ = false;
  Form form_;
  std::span<const QuantizedView> inputs_, outputs_;
  Table mine_;
  /// One for each origin.
  std::vector<Table> tables_;
  Flat floats_;
  /// Each origin's part of `floats_`.
  std::vector<Range> parts_;
  Workspace* workspace_ = nullptr;
  Buffer from_, to_;
  Plan plan_;
  std::optional<DensePayload> payload_;
  std::optional<NativeCall> native_;
};

Task run_move(CallContext& context, const Call& call, Outcome& outcome,
              std::vector<QuantizedTensor>* allocated) {
  Agreement agreement(context, call.options.stream);
  std::optional<Move> move;
  agreement.attempt([&] { move.emplace(context, call, agreement, allocated); });
  co_await agreement.reach();
  outcome.exact = &ExactCalls::dtype;
  co_await move->run(outcome);
}

}  // namespace

Task move_quantized(CallContext& context, const Call& call, Outcome& outcome) {
  return run_move(context, call, outcome, nullptr);
}

Task move_into_new(CallContext& context, const Call& call, Outcome& outcome,
                   std::vector<QuantizedTensor>& allocated) {
  return run_move(context, call, outcome, &allocated);
}

}  // namespace qccl::detail
