#include "engine/plain_payload.hpp"

#include <algorithm>

#include "engine/slots.hpp"
#include "format/layout.hpp"

namespace qccl::detail {

PlainPayload::PlainPayload(Workspace& workspace, Stream stream, DType dtype, const Buffer& input,
                           const Buffer& output)
    : Payload(workspace, stream, dtype),
      element_(bytes_of(dtype)),
      input_(input),
      output_(output),
      to_output_(output_launch(stream, output.size())) {}

std::size_t PlainPayload::bytes(const Slot& slot, std::size_t count) const {
  return slot.encoded ? encoded_bytes(format, count) : count * element_;
}

Payload::Footprint PlainPayload::footprint(std::size_t count) const {
  return {bytes({.encoded = !raw_slots}, count), 2 * count * element_};
}

std::byte* PlainPayload::home(const Slot& slot, Range part) const {
  if (slot.encoded || slot.home == Home::none) return nullptr;
  const Buffer& buffer = slot.home == Home::input ? input_ : output_;
  return buffer.find((slot.range.offset + part.offset) * element_, part.count * element_);
}

void PlainPayload::enclose(const Lane& lane, const Plan& plan, Agreement& agreement) const {
  for (const auto& [peer, index] : plan.rounds[0].sends) {
    const Slot& slot = plan.slots[index];
    if (!fits_envelope(lane, plan, *this, slot)) continue;
    const std::size_t size = slot.range.count * element_;
    input_.read(*workspace.codec, slot.range.offset * element_, size, agreement.enclose(peer, size),
                {});
    if (Agreement::gossips(lane)) return;  // All peers get that one envelope.
  }
}

void PlainPayload::run(std::span<const Step> steps, const Chunk& chunk) {
  for (const Step& step : steps) {
    const Range part = chunk.of(step.count);
    if (part.count == 0) continue;
    const auto& slots = chunk.plan.slots;
    if (residual != nullptr || (step.sources > 0 && slots[step.first].encoded) ||
        (step.fills && slots[*step.fills].encoded)) {
      add_fused(step, chunk, part);
    } else {
      run_exact(step, chunk, part);
    }
  }
  flush_fused();
}

PlainPayload::Span PlainPayload::span_of(const Step& step, Range part) const {
  return {(step.input.value_or(0) + part.offset) * element_,
          (step.output.value_or(0) + part.offset) * element_, part.count * element_};
}

std::byte* PlainPayload::scratch(const Chunk& chunk, std::size_t half) {
  return workspace.scratch.reserve(footprint(chunk.size).scratch) + half * chunk.size * element_;
}

const std::byte* PlainPayload::read_input(Span span, const Chunk& chunk) {
  if (const std::byte* direct = input_.find(span.input, span.bytes)) return direct;
  std::byte* copy = scratch(chunk, 0);
  input_.read(*workspace.codec, span.input, span.bytes, copy, {stream});
  return copy;
}

void PlainPayload::run_exact(const Step& step, const Chunk& chunk, Range part) {
  Codec& codec = *workspace.codec;
  const Span span = span_of(step, part);
  std::byte* slot = step.fills ? chunk.slots[*step.fills] : nullptr;
  const std::byte* result = nullptr;
  if (step.reduces()) {
    const auto sources = chunk.slots.subspan(step.first, step.sources);
    operands_.reserve(sources.size() + 1);
    operands_.assign(sources.begin(), sources.end());
    operands_.insert(operands_.begin() + step.own, read_input(span, chunk));
    std::byte* direct = slot == nullptr ? output_.find(span.output, span.bytes) : nullptr;
    std::byte* to = slot != nullptr ? slot : direct != nullptr ? direct : scratch(chunk, 1);
    codec.reduce(dtype, op, operands_, to, part.count, to == direct ? to_output_ : Launch{stream});
    result = to;
  } else if (slot != nullptr) {
    input_.read(codec, span.input, span.bytes, slot, {stream});
    // In place, writing from the input itself is no work at all.
    const std::byte* direct = input_.find(span.input, span.bytes);
    result = direct != nullptr ? direct : slot;
  } else {
    result = step.input ? read_input(span, chunk) : chunk.slots[step.first];
  }
  if (step.output) output_.write(codec, result, span.output, span.bytes, to_output_);
}

/// Steps gather in `fused_`, so that a GPU serves them with one launch. One that goes through
/// scratch memory runs at once.
void PlainPayload::add_fused(const Step& step, const Chunk& chunk, Range part) {
  const Span span = span_of(step, part);
  terms_.reserve(chunk.slots.size() + 1);  // The steps point into it, so it must not move.
  const std::size_t first = terms_.size();
  for (std::byte* source : chunk.slots.subspan(step.first, step.sources)) {
    terms_.push_back({source, true});
  }
  if (step.input) {
    terms_.insert(terms_.end() - (step.sources - step.own), {read_input(span, chunk), false});
  }

  FusedStep fused{.count = part.count, .terms = std::span(terms_).subspan(first)};
  if (op == Op::avg) fused.divisor = static_cast<float>(fused.terms.size());
  if (residual != nullptr)
    fused.residual = residual + (step.input ? span.input : span.output) / element_;
  if (step.fills) {
    (chunk.plan.slots[*step.fills].encoded ? fused.encoded : fused.stored) =
        chunk.slots[*step.fills];
  }
  std::byte* direct = step.output ? output_.find(span.output, span.bytes) : nullptr;
  const bool scatters = step.output && direct == nullptr;
  if (step.output) fused.stored = scatters ? scratch(chunk, 1) : direct;
  fused_.push_back(fused);

  if (scatters) {
    workspace.codec->fuse(format, dtype, std::span(fused_).last(1), {stream});
    fused_.pop_back();
    output_.write(*workspace.codec, fused.stored, span.output, span.bytes, to_output_);
  } else if (step.input && input_.find(span.input, span.bytes) == nullptr) {
    flush_fused();
  }
}

void PlainPayload::flush_fused() {
  if (!fused_.empty()) workspace.codec->fuse(format, dtype, fused_, to_output_);
  fused_.clear();
  terms_.clear();
}

}  // namespace qccl::detail
