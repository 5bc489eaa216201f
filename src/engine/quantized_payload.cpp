#include "engine/quantized_payload.hpp"

#include <algorithm>
#include <utility>

#include "engine/dense_payload.hpp"
#include "quantized/parameters.hpp"
#include "support/memory.hpp"

namespace qccl::detail {
namespace {

using Source = QuantizedPayload::Source;

// The slot of `count` elements holds their codes. Unless the parameters have been sent ahead, those
// of a window follow: as many bands as that many elements can touch, from the first element's on.

std::size_t bands_in_window(const Grouping& grouping, std::size_t count) {
  return std::min(grouping.bands(), ceil_div(count - 1, grouping.band_elements()) + 1);
}

std::size_t slot_bytes(const Source& source, std::size_t count) {
  const std::size_t codes = bytes_of(source.layout.dtype, count);
  if (count == 0 || source.parameters != nullptr) return codes;
  const std::size_t groups =
      bands_in_window(source.grouping, count) * source.grouping.band_groups();
  return codes + source.layout.parameter_bytes(groups);
}

Codes codes_in(std::byte* slot, const Source& source, std::size_t position, std::size_t count) {
  const Layout& layout = source.layout;
  if (source.parameters != nullptr) {
    Codes codes = codes_of(layout, source.grouping, slot, source.parameters);
    codes.phase = position;
    return codes;
  }
  const Grouping window = source.grouping.of_bands(bands_in_window(source.grouping, count));
  Codes codes = codes_of(layout, window, slot, slot + bytes_of(layout.dtype, count));
  codes.phase = position % window.band_elements();
  return codes;
}

/// Whether windows would have much in common.
bool interleaves(const Source& source) {
  constexpr std::size_t few = 256;
  return source.grouping.repeats_within(source.layout.count()) ||
         source.grouping.band_groups() > few;
}

}  // namespace

QuantizedPayload::QuantizedPayload(Workspace& workspace, Stream stream, const Settings& settings,
                                   std::span<const Source> sources, const QuantizedView* input,
                                   const Buffer& output)
    : Payload(workspace, stream),
      settings_(settings),
      sources_(sources),
      input_(input),
      output_(output),
      to_output_(output_launch(stream, output.size())) {
  if (input != nullptr) codes_.append(input->data);
}

Task send_parameters_ahead(CallContext& context, Workspace& workspace, Stream stream,
                           std::span<QuantizedPayload::Source> sources, const QuantizedView* input,
                           std::function<Plan(std::span<const Range>)> move) {
  if (std::ranges::none_of(sources, interleaves)) co_return;
  std::vector<Range> parts;
  std::size_t total = 0;
  for (const Source& source : sources) {
    parts.push_back({total, source.layout.parameter_bytes(source.grouping.groups())});
    total = round_up(total + parts.back().count, cache_line);
  }
  if (total > workspace.parameters.limit()) co_return;

  std::byte* const memory = workspace.parameters.reserve(total);
  const Buffer all(std::span(memory, total));
  Buffer mine;
  if (input != nullptr) {
    for (const auto member : parameter_members) mine.append(input->*member);
  }
  DensePayload bytes(workspace, stream, {DType::byte}, mine, all);
  const Plan plan = move(parts);
  co_await execute(context, plan, bytes);
  for (std::size_t i = 0; i < parts.size(); ++i) sources[i].parameters = memory + parts[i].offset;
}

const QuantizedPayload::Source& QuantizedPayload::source_of(int rank) const {
  return sources_[sources_.size() == 1 ? 0 : rank];
}

std::size_t QuantizedPayload::bytes(const Slot& slot, std::size_t count) const {
  return !slot.raw() ? slot_bytes(source_of(slot.origin), count) : bytes_of(settings_.dtype, count);
}

lossless::Content QuantizedPayload::content(const Slot& slot) const {
  if (slot.kind == SlotKind::codes)
    return lossless::Content::of(source_of(slot.origin).layout.dtype);
  return lossless::Content::of(settings_.dtype);
}

Payload::Footprint QuantizedPayload::footprint(std::size_t count) const {
  std::size_t slot = 0;
  for (const Source& source : sources_) slot = std::max(slot, slot_bytes(source, count));
  return {bytes_of(settings_.dtype, count), slot, 2 * count * sizeof(float) + slot};
}

std::byte* QuantizedPayload::home(const Slot& slot, Range part) const {
  if (!slot.raw()) return nullptr;
  return output_.find(bytes_of(settings_.dtype, settings_.base + slot.range.offset + part.offset),
                      bytes_of(settings_.dtype, part.count));
}

/// Stages elements of this rank's input.
Codes QuantizedPayload::fill(int rank, std::size_t position, std::size_t count,
                             std::byte* to) const {
  Codec& codec = *workspace.codec;
  const Source& source = source_of(rank);
  const DType dtype = source.layout.dtype;
  codes_.read(codec, bytes_of(dtype, position), bytes_of(dtype, count), to, {stream});
  if (source.part != nullptr) position -= source.start;
  const Codes codes = codes_in(to, source, position, count);
  if (source.parameters == nullptr) {
    const std::size_t band = position / source.grouping.band_elements() % source.grouping.bands();
    read_parameters(codec, source.part != nullptr ? *source.part : *input_,
                    band * source.grouping.band_groups(), codes, {stream});
  }
  return codes;
}

void QuantizedPayload::run(std::span<const Step> steps, const Chunk& chunk) {
  for (const Step& step : steps) {
    if (const Range part = chunk.of(step.count); part.count > 0) run(step, chunk, part);
  }
}

void QuantizedPayload::gather_terms(const Step& step, const Chunk& chunk, Range part,
                                    std::byte* spare) {
  terms_.clear();
  for (int term = 0; term < step.sources.count; ++term) {
    const int index = step.sources[term];
    const Slot& slot = chunk.plan.slots[index];
    const Source& source = source_of(slot.origin);
    const std::size_t position = settings_.base + slot.range.offset - source.start + part.offset;
    terms_.push_back(codes_in(chunk.slots[index], source, position, part.count));
  }
  if (!step.input) return;
  const bool offers = step.fills && !chunk.plan.slots[*step.fills].raw();
  terms_.insert(terms_.begin() + step.sources.own,
                fill(offers ? chunk.plan.slots[*step.fills].origin : step.sources.own,
                     settings_.base + *step.input + part.offset, part.count,
                     offers ? chunk.slots[*step.fills] : spare));
}

void QuantizedPayload::run(const Step& step, const Chunk& chunk, Range part) {
  Codec& codec = *workspace.codec;
  const std::size_t at =
      bytes_of(settings_.dtype, settings_.base + step.output.value_or(0) + part.offset);
  const std::size_t size = bytes_of(settings_.dtype, part.count);
  if (step.sources.count > 0 && chunk.plan.slots[step.sources.first].raw()) {
    return output_.write(codec, chunk.slots[step.sources.first], at, size, to_output_);
  }

  std::byte* const sums = workspace.scratch.reserve(footprint(chunk.size).scratch);
  std::byte* const spare_result = sums + chunk.size * sizeof(float);
  gather_terms(step, chunk, part, spare_result + chunk.size * sizeof(float));
  if (!step.output) return;

  const bool shares = step.fills && chunk.plan.slots[*step.fills].raw();
  std::byte* const direct = shares ? nullptr : output_.find(at, size);
  std::byte* const result = shares              ? chunk.slots[*step.fills]
                            : direct != nullptr ? direct
                                                : spare_result;
  const Launch launch = result == direct ? to_output_ : Launch{stream};
  const float divisor = settings_.op == Op::avg ? static_cast<float>(terms_.size()) : 1;
  if (settings_.requantize == nullptr) {
    codec.dequantize(terms_, divisor, settings_.dtype, result, part.count, launch);
  } else {
    codec.dequantize(terms_, divisor, DType::float32, sums, part.count, {stream});
    Codes codes = *settings_.requantize;
    codes.data = result;
    codes.phase = *step.input + part.offset;
    if (settings_.reach != nullptr)
      return codec.observe(DType::float32, sums, codes, settings_.reach, part.count, {stream});
    codec.quantize(DType::float32, sums, codes, part.count, launch);
  }
  output_.write(codec, result, at, size, to_output_);
}

}  // namespace qccl::detail
