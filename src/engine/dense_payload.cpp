#include "engine/dense_payload.hpp"

#include <algorithm>

#include "engine/pipeline_shape.hpp"
#include "format/constants.hpp"
#include "format/layout.hpp"

namespace qccl::detail {

DensePayload::DensePayload(Workspace& workspace, Stream stream, const Settings& settings,
                           const Buffer& input, const Buffer& output)
    : Payload(workspace, stream, settings.bundles),
      dtype_(settings.dtype),
      op_(settings.op),
      format_(settings.format),
      ranks_(settings.ranks),
      residual_(settings.residual),
      element_(bytes_of(dtype_)),
      input_(input),
      output_(output),
      to_output_(output_launch(stream, output.size())) {}

std::size_t DensePayload::bytes(const Slot& slot, std::size_t count) const {
  if (slot.raw()) return count * element_;
  return slot.kind == SlotKind::wide ? count * sizeof(float) : encoded_bytes(format_, count);
}

Payload::Footprint DensePayload::footprint(std::size_t count) const {
  // An exact call's slots may be wide, and it then keeps a host's sum in scratch memory.
  const bool lossy = format_.encoding != Encoding::exact;
  const std::size_t host = lossy ? 0 : std::max(element_, sizeof(float));
  return {count * element_, bytes({.kind = lossy ? SlotKind::encoded : SlotKind::wide}, count),
          count * (2 * element_ + host)};
}

std::byte* DensePayload::home(const Slot& slot, Range part) const {
  if (!slot.raw() || slot.home == Home::none) return nullptr;
  if (slot.home == Home::input && residual_ != nullptr) return nullptr;  // It holds their sum.
  const Buffer& buffer = slot.home == Home::input ? input_ : output_;
  return buffer.find((slot.range.offset + part.offset) * element_, part.count * element_);
}

void DensePayload::enclose(const Team& team, const Plan& plan, Agreement& agreement) {
  const std::byte* previous = nullptr;
  for (const auto& [peer, index] : plan.rounds[0].sends) {
    const Slot& slot = plan.slots[index];
    const std::size_t size = bytes(slot, slot.range.count);
    if (!agreement.carries(plan, size)) continue;
    std::byte* const envelope = agreement.enclose(peer, size);
    if (previous != nullptr && plan.carry == Carry::alike) {
      if (envelope != previous) std::copy_n(previous, size, envelope);
    } else if (slot.kind == SlotKind::encoded) {
      encode(slot, {plan, PipelineShape(team, plan, *this).chunk, 0, {}}, envelope);
    } else {
      input_.read(*workspace.codec, slot.range.offset * element_, size, envelope, {});
    }
    previous = envelope;
  }
}

/// Writes a slot of the input whole, as its chunks end to end.
void DensePayload::encode(const Slot& slot, Chunk chunk, std::byte* to) {
  for (Range part; (part = chunk.of(slot.range.count)).count > 0; ++chunk.index) {
    const Term input{read_input(span_of({.input = slot.range.offset}, part), chunk)};
    const FusedStep step{
        .count = part.count, .terms = {&input, 1}, .encoded = to + bytes(slot, part.offset)};
    fuse({&step, 1}, {});
  }
}

void DensePayload::run(std::span<const Step> steps, const Chunk& chunk) {
  for (const Step& step : steps) {
    const Range part = chunk.of(step.count);
    if (part.count == 0 || (step.fills && chunk.slots[*step.fills] == nullptr)) continue;
    const auto& slots = chunk.plan.slots;
    const auto touches = [&](SlotKind kind) {
      return (step.sources.count > 0 && slots[step.sources.first].kind == kind) ||
             (step.fills && slots[*step.fills].kind == kind);
    };
    if (touches(SlotKind::wide)) {
      run_wide(step, chunk, part);
    } else if (touches(SlotKind::encoded) || residual_ != nullptr || packs(step, chunk, part)) {
      add_fused(step, chunk, part);
    } else {
      run_exact(step, chunk, part);
    }
  }
  flush_fused();
}

/// It would lose a NaN's payload, so only lossy calls bundle.
bool DensePayload::packs(const Step& step, const Chunk& chunk, Range part) const {
  if (!bundles) return false;
  const int slot = step.fills.value_or(step.sources.first);
  return chunk.slots[slot] != home(chunk.plan.slots[slot], part);
}

DensePayload::Span DensePayload::span_of(const Step& step, Range part) const {
  return {(step.input.value_or(0) + part.offset) * element_,
          (step.output.value_or(0) + part.offset) * element_, part.count * element_};
}

std::byte* DensePayload::scratch(const Chunk& chunk, Scratch use) {
  return workspace.scratch.reserve(footprint(chunk.size).scratch) + use * chunk.size * element_;
}

const std::byte* DensePayload::read_input(Span span, const Chunk& chunk) {
  if (const std::byte* direct = input_.find(span.input, span.bytes)) return direct;
  std::byte* copy = scratch(chunk, for_input);
  input_.read(*workspace.codec, span.input, span.bytes, copy, {stream});
  return copy;
}

/// Valid until the next call.
DensePayload::Operands DensePayload::operands(const Chunk& chunk, Terms slots,
                                              const std::byte* own) {
  operands_.clear();
  operands_.reserve(static_cast<std::size_t>(slots.count) + 1);
  for (int term = 0; term < slots.count; ++term) operands_.push_back(chunk.slots[slots[term]]);
  operands_.insert(operands_.begin() + slots.own, own);
  return operands_;
}

void DensePayload::run_exact(const Step& step, const Chunk& chunk, Range part) {
  Codec& codec = *workspace.codec;
  const Span span = span_of(step, part);
  std::byte* slot = step.fills ? chunk.slots[*step.fills] : nullptr;
  const std::byte* result = nullptr;
  if (step.reduces()) {
    std::byte* direct = slot == nullptr ? output_.find(span.output, span.bytes) : nullptr;
    std::byte* to = slot != nullptr     ? slot
                    : direct != nullptr ? direct
                                        : scratch(chunk, for_output);
    result = read_input(span, chunk);
    if (step.neighbours) {
      std::byte* host = step.sources.count > 0 ? scratch(chunk, for_host) : to;
      codec.reduce(dtype_, op_, operands(chunk, *step.neighbours, result), host, part.count,
                   {stream});
      result = host;
    }
    if (step.sources.count > 0) {
      codec.reduce(dtype_, op_, operands(chunk, step.sources, result), to, part.count,
                   to == direct ? to_output_ : Launch{stream});
    }
    result = to;
  } else if (slot != nullptr) {
    input_.read(codec, span.input, span.bytes, slot, {stream});
    // In place, writing from the input itself is no work at all.
    const std::byte* direct = input_.find(span.input, span.bytes);
    result = direct != nullptr ? direct : slot;
  } else {
    result = step.input ? read_input(span, chunk) : chunk.slots[step.sources.first];
  }
  if (step.output) output_.write(codec, result, span.output, span.bytes, to_output_);
}

/// Hosts' sums travel times this, so that none is out of range unless the whole sum is.
float DensePayload::weight() const { return prescale_for(static_cast<std::size_t>(ranks_)); }

/// An exact step of two levels, between which sums stay in fp32.
void DensePayload::run_wide(const Step& step, const Chunk& chunk, Range part) {
  std::byte* const sum =
      step.sources.count == 0 ? chunk.slots[*step.fills] : scratch(chunk, for_host);
  const Operands host = operands(chunk, *step.neighbours, read_input(span_of(step, part), chunk));
  workspace.codec->weigh(dtype_, host, weight(), sum, part.count, {stream});
  if (step.sources.count == 0) return;
  workspace.codec->reduce(DType::float32, Op::sum, operands(chunk, step.sources, sum), sum,
                          part.count, {stream});
  const Term total{sum};
  store({.count = part.count, .terms = {&total, 1}, .weight = weight()}, step, chunk,
        span_of(step, part));
  flush_fused();
}

void DensePayload::add_fused(const Step& step, const Chunk& chunk, Range part) {
  const Span span = span_of(step, part);
  // The steps point into these, so they must not move. A slot is a term once, and so is the input.
  terms_.reserve(2 * chunk.slots.size() + 1);
  const std::size_t first = terms_.size();
  for (int term = 0; term < step.sources.count; ++term) {
    const int slot = step.sources[term];
    terms_.push_back({chunk.slots[slot], !chunk.plan.slots[slot].raw()});
  }
  if (step.input) {
    terms_.insert(terms_.end() - (step.sources.count - step.sources.own),
                  {read_input(span, chunk)});
  }

  FusedStep fused{.count = part.count, .terms = std::span(terms_).subspan(first)};
  if (const std::optional<Terms>& slots = step.neighbours) {
    neighbours_.reserve(chunk.slots.size());
    for (int term = 0; term < slots->count; ++term)
      neighbours_.push_back(chunk.slots[(*slots)[term]]);
    fused.weight = weight();
    fused.host = {std::span(neighbours_).last(static_cast<std::size_t>(slots->count)),
                  static_cast<std::size_t>(slots->own)};
  }
  if (residual_ != nullptr)
    fused.residual = residual_ + (step.input ? span.input : span.output) / element_;
  store(fused, step, chunk, span);
  // The next step may want the scratch memory.
  if (step.input && input_.find(span.input, span.bytes) == nullptr) flush_fused();
}

/// Gives a step its divisor and its outputs. Steps gather in `fused_`, so that a GPU serves them
/// with one launch, but for one whose result has further to go.
void DensePayload::store(FusedStep fused, const Step& step, const Chunk& chunk, Span span) {
  if (step.totals()) fused.divisor = fused.weight * static_cast<float>(op_ == Op::avg ? ranks_ : 1);
  if (step.fills) {
    (chunk.plan.slots[*step.fills].raw() ? fused.stored : fused.encoded) = chunk.slots[*step.fills];
  }
  if (step.output && fused.stored == nullptr) fused.stored = output_.find(span.output, span.bytes);
  const bool done = !step.output || (fused.stored != nullptr &&
                                     fused.stored == output_.find(span.output, span.bytes));
  if (done) return fused_.push_back(fused);

  if (fused.stored == nullptr) fused.stored = scratch(chunk, for_output);
  fuse({&fused, 1}, {stream});
  output_.write(*workspace.codec, fused.stored, span.output, span.bytes, to_output_);
}

void DensePayload::fuse(std::span<const FusedStep> steps, Launch launch) const {
  // A step that neither encodes nor decodes still needs some format's block.
  workspace.codec->fuse(format_.encoding == Encoding::exact ? int8 : format_, dtype_, steps,
                        launch);
}

void DensePayload::flush_fused() {
  if (!fused_.empty()) fuse(fused_, to_output_);
  fused_.clear();
  terms_.clear();
  neighbours_.clear();
}

}  // namespace qccl::detail
