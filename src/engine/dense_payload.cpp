#include "engine/dense_payload.hpp"

#include <algorithm>

#include "engine/pipeline_shape.hpp"
#include "format/constants.hpp"
#include "format/layout.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

bool touches(const Step& step, const Plan& plan, SlotKind kind) {
  return (step.sources.count > 0 && plan.slots[step.sources.first].kind == kind) ||
         (step.fills && plan.slots[*step.fills].kind == kind);
}

}  // namespace

DensePayload::DensePayload(Workspace& workspace, Stream stream, const Settings& settings,
                           const Operand& input, const Operand& output)
    : Payload(workspace, stream, settings.bundles),
      dtypes_(settings.dtype),
      holds_(settings.holds),
      op_(settings.op),
      format_(settings.format),
      ranks_(settings.ranks),
      residual_(settings.residual),
      sections_(settings.sections),
      most_(settings.most),
      clears_(settings.clears),
      element_(bytes_of(dtypes_.input)),
      output_element_(bytes_of(dtypes_.output)),
      input_(input),
      output_(output),
      to_output_(output_launch(stream, output.size())),
      fused_format_(format_) {}

Format DensePayload::format_of(const Slot& slot) const {
  return sections_.empty() ? format_ : sections_[slot.section].format;
}

std::size_t DensePayload::bytes(const Slot& slot, std::size_t count) const {
  if (slot.raw()) return count * element_;
  if (slot.kind == SlotKind::wide) return count * sizeof(float);
  return encoded_bytes(format_of(slot), count);
}

lossless::Content DensePayload::content(const Slot& slot) const {
  using lossless::Content;
  if (slot.kind == SlotKind::encoded) return Content::of(format_of(slot));
  if (slot.kind == SlotKind::wide) return Content::of(DType::float32);
  return Content::of(holds_.value_or(dtypes_.input),
                     op_ == Op::avg ? static_cast<std::size_t>(ranks_) : 1);
}

Payload::Footprint DensePayload::footprint(std::size_t count) const {
  // An exact call's slots may be wide, and it then keeps a host's sum in scratch memory.
  const bool lossy = format_.encoding != Encoding::exact;
  const bool copies_residual = residual_ != nullptr && residual_->arranged();
  const std::size_t third = lossy && !copies_residual ? 0 : std::max(element_, sizeof(float));
  const std::size_t scratch = count * (2 * output_element_ + third);
  if (sections_.empty()) {
    return {count * output_element_,
            bytes({.kind = lossy ? SlotKind::encoded : SlotKind::wide}, count), scratch};
  }
  // Each slot that the bounds count has room for any section's, and for its share of them all.
  const auto slot = [&](std::size_t Bounds::* kind) {
    std::size_t largest = 0, total = 0;
    for (const auto& [format, most, longest] : sections_) {
      if (most.*kind == 0) continue;
      const std::size_t values = std::min(count, longest);
      const std::size_t size =
          kind == &Bounds::raw_slots ? values * element_ : encoded_bytes(format, values);
      largest = std::max(largest, size);
      total += most.*kind * round_up(size, cache_line);
    }
    return total == 0 ? 0 : std::max(largest, ceil_div(total, most_.*kind));
  };
  return {slot(&Bounds::raw_slots), slot(&Bounds::other_slots), scratch};
}

std::byte* DensePayload::home(const Slot& slot, Range part) const {
  if (!slot.raw() || slot.home == Home::none) return nullptr;
  if (slot.home == Home::input && residual_ != nullptr) return nullptr;  // It holds their sum.
  const Operand& tensor = slot.home == Home::input ? input_ : output_;
  return tensor.find((slot.range.offset + part.offset) * element_, part.count * element_);
}

void DensePayload::enclose(const Team& team, const Plan& plan, Agreement& agreement) {
  const std::byte* previous = nullptr;
  for (const auto& [peer, index] : plan.rounds[0].sends) {
    const Slot& slot = plan.slots[index];
    const std::size_t size = bytes(slot, slot.range.count);
    if (!agreement.carries(plan, size)) continue;
    std::byte* const envelope = agreement.enclose(peer, size, content(slot));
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
  offering_ = std::ranges::none_of(steps, [](const Step& s) { return s.reduces() || s.output; });
  for (const Step& step : steps) {
    const Range part = chunk.of(step.count);
    if (part.count == 0 || (step.fills && chunk.slots[*step.fills] == nullptr)) continue;
    if (step.neighbours && touches(step, chunk.plan, SlotKind::wide) &&
        !touches(step, chunk.plan, SlotKind::encoded)) {
      run_wide(step, chunk, part);
    } else if (fuses(step, chunk, part)) {
      add_fused(step, chunk, part);
    } else {
      run_exact(step, chunk, part);
    }
  }
  flush_fused();
}

bool DensePayload::fuses(const Step& step, const Chunk& chunk, Range part) const {
  if (touches(step, chunk.plan, SlotKind::encoded)) return true;
  if (!step.input) return !touches(step, chunk.plan, SlotKind::wide) && packs(step, chunk, part);
  if (dtypes_.widen() && (step.reduces() || step.output)) return true;
  // The sums of an exact section share a launch with the lossy ones beside them.
  if (!sections_.empty() && step.reduces()) return true;
  return residual_ != nullptr || packs(step, chunk, part);
}

/// It would lose a NaN's payload, so only lossy calls bundle.
bool DensePayload::packs(const Step& step, const Chunk& chunk, Range part) const {
  if (!bundles) return false;
  const int slot = step.fills.value_or(step.sources.first);
  return chunk.slots[slot] != home(chunk.plan.slots[slot], part);
}

DensePayload::Span DensePayload::span_of(const Step& step, Range part) const {
  return {(step.input.value_or(0) + part.offset) * element_, part.count * element_,
          (step.output.value_or(0) + part.offset) * output_element_, part.count * output_element_};
}

std::byte* DensePayload::scratch(const Chunk& chunk, Scratch use) {
  return workspace.scratch.reserve(footprint(chunk.size).scratch) +
         use * chunk.size * output_element_;
}

const std::byte* DensePayload::read_input(Span span, const Chunk& chunk) {
  if (const std::byte* direct = input_.find(span.input, span.input_bytes)) return direct;
  std::byte* copy = scratch(chunk, for_input);
  input_.read(*workspace.codec, span.input, span.input_bytes, copy, {stream});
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
    std::byte* direct = slot == nullptr ? output_.find(span.output, span.output_bytes) : nullptr;
    std::byte* to = slot != nullptr     ? slot
                    : direct != nullptr ? direct
                                        : scratch(chunk, for_output);
    result = read_input(span, chunk);
    if (step.neighbours) {
      std::byte* host = step.sources.count > 0 ? scratch(chunk, for_host) : to;
      codec.reduce(dtypes_.input, op_, operands(chunk, *step.neighbours, result), host, part.count,
                   {stream});
      result = host;
    }
    if (step.sources.count > 0) {
      codec.reduce(dtypes_.input, op_, operands(chunk, step.sources, result), to, part.count,
                   to == direct ? to_output_ : Launch{stream});
    }
    result = to;
  } else if (slot != nullptr) {
    input_.read(codec, span.input, span.input_bytes, slot, {stream});
    // In place, writing from the input itself is no work at all.
    const std::byte* direct = input_.find(span.input, span.input_bytes);
    result = direct != nullptr ? direct : slot;
  } else {
    result = step.input ? read_input(span, chunk) : chunk.slots[step.sources.first];
  }
  if (step.output) output_.write(codec, result, span.output, span.output_bytes, to_output_);
}

/// Hosts' sums travel times this, so that none is out of range unless the whole sum is.
float DensePayload::weight() const { return prescale_for(static_cast<std::size_t>(ranks_)); }

/// An exact step of two levels, between which sums stay in fp32.
void DensePayload::run_wide(const Step& step, const Chunk& chunk, Range part) {
  std::byte* const sum =
      step.sources.count == 0 ? chunk.slots[*step.fills] : scratch(chunk, for_host);
  const Operands host = operands(chunk, *step.neighbours, read_input(span_of(step, part), chunk));
  workspace.codec->weigh(dtypes_.input, host, weight(), sum, part.count, {stream});
  if (step.sources.count == 0) return;
  workspace.codec->reduce(DType::float32, Op::sum, operands(chunk, step.sources, sum), sum,
                          part.count, {stream});
  const Term total{sum};
  store({.count = part.count, .terms = {&total, 1}, .weight = weight()}, step, chunk,
        span_of(step, part));
  flush_fused();
}

/// The terms of a step that are not encoded, other than its input.
HostTerms DensePayload::raw_terms(const Step& step, const Chunk& chunk) {
  neighbours_.reserve(chunk.slots.size());
  const std::size_t first = neighbours_.size();
  for (const Terms& slots : {step.neighbours.value_or(Terms{}), step.sources}) {
    for (int term = 0; term < slots.count && chunk.plan.slots[slots.first].raw(); ++term)
      neighbours_.push_back(chunk.slots[slots[term]]);
  }
  return {std::span(neighbours_).subspan(first),
          static_cast<std::size_t>(step.neighbours.value_or(step.sources).own)};
}

void DensePayload::add_fused(const Step& step, const Chunk& chunk, Range part) {
  const Span span = span_of(step, part);
  const std::vector<Slot>& slots = chunk.plan.slots;
  if (!sections_.empty()) {
    const Format format = format_of(slots[step.fills.value_or(step.sources.first)]);
    if (format != fused_format_) flush_fused();
    fused_format_ = format;
  }

  // The steps point into these, so they must not move. A slot is a term once, and so is the input.
  terms_.reserve(2 * chunk.slots.size() + 1);
  const std::size_t first = terms_.size();
  const bool exact_sum = step.reduces() && !touches(step, chunk.plan, SlotKind::encoded);
  const Terms sources = exact_sum ? Terms{} : step.sources;
  for (int term = 0; term < sources.count; ++term) {
    terms_.push_back({chunk.slots[sources[term]], !slots[sources[term]].raw()});
  }
  if (step.input) {
    terms_.insert(terms_.end() - (sources.count - sources.own), {read_input(span, chunk)});
  }

  FusedStep fused{.count = part.count, .terms = std::span(terms_).subspan(first)};
  if (step.neighbours || exact_sum) {
    fused.host = raw_terms(step, chunk);
    // An exact section's values were weighed as they were arranged.
    fused.weight = exact_sum && !sections_.empty() ? 1 : weight();
  }
  if (residual_ == nullptr || !(step.input || clears_)) {
    store(fused, step, chunk, span);
  } else {
    store_with_residual(fused, step, chunk, span);
  }
  // The next step may want the scratch memory.
  if (step.input && input_.find(span.input, span.input_bytes) == nullptr) flush_fused();
}

void DensePayload::store_with_residual(FusedStep fused, const Step& step, const Chunk& chunk,
                                       Span span) {
  const std::size_t index = step.input ? span.input / element_ : span.output / output_element_;
  const std::size_t offset = index * sizeof(float), bytes = fused.count * sizeof(float);
  if (std::byte* const direct = residual_->find(offset, bytes)) {
    fused.residual = reinterpret_cast<float*>(direct);
    return store(fused, step, chunk, span);
  }
  std::byte* const copy = scratch(chunk, for_residual);
  residual_->read(*workspace.codec, offset, bytes, copy, {stream});
  fused.residual = reinterpret_cast<float*>(copy);
  store(fused, step, chunk, span);
  flush_fused();
  residual_->write(*workspace.codec, copy, offset, bytes, {stream});
}

/// Gives a step its divisor and its outputs. Steps gather in `fused_`, so that a GPU serves them
/// with one launch, but for one whose result has further to go.
void DensePayload::store(FusedStep fused, const Step& step, const Chunk& chunk, Span span) {
  if (step.totals()) fused.divisor = fused.weight * static_cast<float>(op_ == Op::avg ? ranks_ : 1);
  if (step.fills) {
    const bool encodes = chunk.plan.slots[*step.fills].kind == SlotKind::encoded;
    (encodes ? fused.encoded : fused.stored) = chunk.slots[*step.fills];
  }
  std::byte* const direct = step.output ? output_.find(span.output, span.output_bytes) : nullptr;
  if (fused.stored == nullptr) fused.stored = direct;
  if (!step.output || (direct != nullptr && fused.stored == direct)) return fused_.push_back(fused);

  if (fused.stored == nullptr) fused.stored = scratch(chunk, for_output);
  fuse({&fused, 1}, {stream});
  output_.write(*workspace.codec, fused.stored, span.output, span.output_bytes, to_output_);
}

void DensePayload::fuse(std::span<const FusedStep> steps, Launch launch) const {
  // A step that neither encodes nor decodes still needs some format's block.
  const Format format = fused_format_.encoding == Encoding::exact ? int8 : fused_format_;
  workspace.codec->fuse(format, offering_ ? dtypes_.input : dtypes_, steps, launch);
}

void DensePayload::flush_fused() {
  if (!fused_.empty()) fuse(fused_, to_output_);
  fused_.clear();
  terms_.clear();
  neighbours_.clear();
}

}  // namespace qccl::detail
