#include "quantized/calibration.hpp"

#include <algorithm>

// The memory holds the reach of each group of a stretch, that of the whole tensor, and then the
// stretch's parameters.
namespace qccl::detail {

Calibration::Calibration(const DeviceStream& on, const Layout& layout, const Grouping& grouping,
                         std::size_t bands)
    : on_(on), layout_(layout), grouping_(grouping), bands_(std::max<std::size_t>(bands, 1)) {
  // No stretch may start between two 4-bit codes of a byte.
  if (bands_ % 2 != 0 && grouping.band_elements() % 2 != 0)
    bands_ = std::max<std::size_t>(bands_ - 1, 2);
  if (bands_ > grouping.bands() || grouping.repeats_within(layout.count())) {
    bands_ = std::max<std::size_t>(grouping.bands(), 1);
  }
}

std::size_t Calibration::reach_bytes() const {
  return (bands_ * grouping_.band_groups() + 1) * sizeof(Reach);
}

std::size_t Calibration::bytes() const {
  return reach_bytes() + layout_.parameter_bytes(bands_ * grouping_.band_groups());
}

Calibration::Stretch Calibration::open(std::size_t index, std::byte* memory) const {
  const std::size_t band = index * bands_;
  const std::size_t bands = std::min(bands_, grouping_.bands() - band);
  const std::size_t first = std::min(band * grouping_.band_elements(), layout_.count());
  const std::size_t left = layout_.count() - first;
  const bool last = band + bands == grouping_.bands();
  const Grouping part = stretches() == 1 ? grouping_ : grouping_.of_bands(bands);
  on_.codec.zero(memory, part.groups() * sizeof(Reach), on_.launch());
  return {first, last ? left : std::min(left, bands * grouping_.band_elements()),
          band * grouping_.band_groups(), codes_of(layout_, part, nullptr, memory + reach_bytes()),
          reinterpret_cast<Reach*>(memory)};
}

void Calibration::choose_tensor_scale(const Reach* reach, std::size_t groups, std::byte* memory,
                                      std::uint32_t* faults) const {
  const Codes whole{
      .scale = memory + reach_bytes(), .dtype = layout_.dtype, .recipe = Recipe::nvfp4_tensor};
  std::byte* const furthest = whole.scale - sizeof(Reach);
  on_.codec.zero(furthest, sizeof(Reach), on_.launch());
  // The sides of a reach are floats.
  on_.codec.observe(DType::float32, reinterpret_cast<const std::byte*>(reach), whole,
                    reinterpret_cast<Reach*>(furthest), 2 * groups, on_.launch());
  on_.codec.calibrate(DType::float32, reinterpret_cast<Reach*>(furthest), whole, faults,
                      on_.launch());
}

void Calibration::give_tensor_scale(float scale, std::byte* memory) const {
  on_.codec.copy(reinterpret_cast<const std::byte*>(&scale), memory + reach_bytes(), sizeof scale,
                 on_.launch());
  on_.codec.synchronize(on_.stream);
}

}  // namespace qccl::detail
