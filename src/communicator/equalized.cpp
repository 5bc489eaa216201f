#include "communicator/equalized.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "communicator/routes.hpp"
#include "engine/dense_payload.hpp"
#include "format/constants.hpp"
#include "plan/compose.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// Scales are updated at calls 0, 1, 2 and 4, while gradients change fastest, and then this often.
constexpr std::uint64_t update_period = 8;

constexpr bool updates_at(std::uint64_t call) {
  return call % update_period == 0 || std::has_single_bit(call);
}

/// An operand's arranged values, in memory of their own.
struct Copy {
  Copy(Codec& codec, const Operand& of, Stream stream)
      : memory(codec.borrow(of.size(), stream)), buffer(std::span(memory.get(), of.size())) {}

  std::shared_ptr<std::byte> memory;
  Buffer buffer;
};

}  // namespace

EqualizedCall::EqualizedCall(CallContext& context, const Call& call, const Signature& signature,
                             std::span<const TensorView> shards)
    : context_(context),
      equalizer_(*call.options.equalizer),
      stream_(call.options.stream),
      signature_(signature),
      layout_(context.team, signature, shards, equalizer_.tensors_) {
  if (!lossy()) return;
  workspace_ = &context.workspace(signature.device);
  if (context.capturing() && known_state() == nullptr) {
    reject("an equalizer allocates at its first use, so use it before capturing a CUDA graph");
  }
}

EqualizerState* EqualizedCall::known_state() const {
  EqualizerState* const state = equalizer_.state_.get();
  const bool valid = state != nullptr && lossy() && state->layout == layout_.hash &&
                     state->team.lock() == context_.team.waiters() &&
                     state->codec == workspace_->codec;
  return valid ? state : nullptr;
}

std::uint32_t EqualizedCall::fingerprint() const {
  if (!lossy()) return 1;
  const EqualizerState* const state = known_state();
  return (mix(layout_.hash + (state != nullptr ? state->calls : 0)) >> 40) | 2;
}

EqualizerState& EqualizedCall::start_afresh(const std::shared_ptr<Codec>& codec) {
  auto state = std::make_shared<EqualizerState>(
      EqualizerState{layout_.hash, context_.team.waiters(), codec, layout_.tensors});
  const std::span table = std::as_bytes(std::span(state->tensors));
  const std::size_t array_bytes = layout_.entries * Scales::entry_bytes;
  state->memory = codec->allocate(table.size() + array_bytes);
  std::byte* const arrays = state->memory.get() + table.size();
  codec->copy(table.data(), state->memory.get(), table.size(), {stream_});
  codec->zero(arrays, array_bytes, {stream_});
  state->arrangement = {reinterpret_cast<const ArrangedTensor*>(state->memory.get()),
                        state->tensors.size(), layout_.part_count,
                        Scales::in(arrays, layout_.entries)};
  return *(equalizer_.state_ = std::move(state));
}

std::size_t EqualizedCall::parts_if(Collective collective) const {
  return signature_.collective == collective ? context_.team.members().size() : 1;
}

Task EqualizedCall::run(const Buffer& input, const Buffer& output, DTypes dtypes,
                        const Buffer* residual) {
  EqualizerState* const known = known_state();
  EqualizerState& state = known != nullptr ? *known : start_afresh(workspace_->codec);
  const auto arranged = [&](const Buffer& list, Rearrangement how, bool latest = false) {
    how.arrangement = state.arrangement;
    if (latest) how.arrangement.scales.peaks = state.arrangement.scales.latest;
    how.first_part = how.parts == 1 ? static_cast<std::size_t>(context_.team.ranks().rank) : 0;
    return Operand(list, how, state.tensors.data());
  };
  Rearrangement from{.dtype = dtypes.input, .parts = input_parts(), .observes = layout_.scaled};

  // The host never sees the replays of a graph, so each of them updates the scales.
  int updates = layout_.scaled && (updates_at(state.calls) || context_.capturing()) ? 1 : 0;
  // Rows are measured through their columns' scales, so call 0 makes call 2's update too.
  if ((state.calls == 0 || state.calls == 2) && !context_.capturing() &&
      std::ranges::any_of(state.tensors, &ArrangedTensor::first_row)) {
    updates = state.calls == 0 ? 2 : 0;
  }
  ++state.calls;
  for (; updates > 0; --updates) {
    const Operand observed = arranged(input, from, /*latest=*/true);
    co_await update_scales(state.arrangement, observed);
    from.observes = false;
  }

  const bool may_overflow = reduces(signature_.collective) && signature_.op == Op::sum;
  const float limit =
      may_overflow ? std::numeric_limits<float>::infinity() : largest_of(dtypes.output);
  const Operand source = arranged(input, from);
  const Operand target =
      arranged(output, {.dtype = dtypes.output, .parts = output_parts(), .limit = limit});
  std::optional<Operand> carried;
  if (residual != nullptr) {
    carried = arranged(
        *residual,
        {.dtype = DType::float32, .parts = input_parts(), .limit = largest_of(DType::float32)});
  }
  if (workspace_->device == Device::cpu) {
    co_await exchange(source, target, carried ? &*carried : nullptr);
  } else {
    co_await exchange_copies(source, target, carried ? &*carried : nullptr);
  }
}

/// Takes the peaks of this call's input too, and merges all ranks' by their maximum.
Task EqualizedCall::update_scales(const Arrangement& arrangement, const Operand& input) {
  Codec& codec = *workspace_->codec;
  const Scales& scales = arrangement.scales;
  input.read(codec, 0, input.size(), nullptr, {stream_});
  codec.report_peaks(arrangement, {stream_});
  // This clears `latest` too, which comes next.
  codec.zero(reinterpret_cast<std::byte*>(scales.peaks), 2 * scales.count * sizeof *scales.peaks,
             {stream_});

  const Buffer peaks(std::as_writable_bytes(std::span(scales.reported, scales.count)));
  const Plan plan = reduction_plan(
      context_.team, {Collective::all_reduce, DType::uint16, Op::max, exact, false, scales.count});
  DensePayload payload(*workspace_, stream_, {DType::uint16, Op::max}, peaks, peaks);
  co_await execute(context_, plan, payload);
  codec.rescale(arrangement, {stream_});
}

/// Every section takes the route of a large lossy call, so that they all have the same rounds.
Plan EqualizedCall::plan_of(const ListLayout::Section& section) const {
  const Ranks ranks = context_.team.ranks();
  const Hosts& hosts = context_.team.hosts();
  const SlotKind kind = section.format == exact ? SlotKind::raw : SlotKind::encoded;
  if (signature_.collective == Collective::all_reduce) {
    return hosts.two_level() ? two_level::all_reduce(ranks, hosts, section.size, {kind, kind})
                             : plan::all_reduce(ranks, section.size, Route::sharded, {kind, kind});
  }
  std::vector<Range> parts(static_cast<std::size_t>(ranks.size));
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    parts[rank] = {rank * section.size, section.size};
  }
  if (signature_.collective == Collective::reduce_scatter) {
    return hosts.two_level() ? two_level::reduce_scatter(ranks, hosts, parts, kind)
                             : plan::reduce_scatter(ranks, parts, kind);
  }
  return hosts.two_level() ? two_level::all_gather(ranks, hosts, parts, kind)
                           : plan::all_gather(ranks, parts, kind);
}

Task EqualizedCall::exchange(const Operand& input, const Operand& output, const Operand* residual) {
  std::vector<SectionPlan> plans;
  std::vector<DensePayload::Section> sections;
  for (const ListLayout::Section& section : layout_.sections) {
    plans.push_back(
        {plan_of(section), section.start * input_parts(), section.start * output_parts()});
    const Plan& plan = plans.back().plan;
    // With the next section's format, the exact one's sums share that one's launch.
    const Format format = section.format == exact ? layout_.sections[1].format : section.format;
    sections.push_back({format, plan.most, plan.longest});
  }
  const Ranks ranks = context_.team.ranks();
  const Plan plan = plan::concatenate(ranks, plans);
  DensePayload payload(*workspace_, stream_,
                       {.dtype = DType::float32,
                        .op = signature_.op,
                        .format = sections[0].format,
                        .ranks = ranks.size,
                        .residual = residual,
                        .bundles = context_.team.clique() != nullptr && plan.most.bundled > 1,
                        .sections = sections,
                        .most = plan.most},
                       input, output);
  co_await execute(context_, plan, payload);
}

/// On the host a list is arranged a chunk at a time, while that is in cache. On a GPU each of those
/// pieces would cost a launch, so one kernel arranges it all, and one puts it back.
Task EqualizedCall::exchange_copies(const Operand& input, const Operand& output,
                                    const Operand* residual) {
  Codec& codec = *workspace_->codec;
  const auto copy_of = [&](const Operand& operand) {
    Copy copy(codec, operand, stream_);
    operand.read(codec, 0, operand.size(), copy.memory.get(), {stream_});
    return copy;
  };
  const Copy from = copy_of(input);
  const Copy to = input.size() == output.size() ? from : Copy(codec, output, stream_);
  const std::optional<Copy> carried = residual ? std::optional(copy_of(*residual)) : std::nullopt;

  const Operand source = from.buffer, target = to.buffer;
  const std::optional<Operand> owed =
      carried ? std::optional<Operand>(carried->buffer) : std::nullopt;
  co_await exchange(source, target, owed ? &*owed : nullptr);

  output.write(codec, to.memory.get(), 0, output.size(), {stream_});
  if (carried) residual->write(codec, carried->memory.get(), 0, residual->size(), {stream_});
}

}  // namespace qccl::detail
