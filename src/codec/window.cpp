#include "codec/window.hpp"

#include <algorithm>
#include <bit>

namespace qccl::detail {

Window::Window(Format format, DTypes dtypes)
    : format_(format),
      element_(bytes_of(dtypes.input)),
      stored_element_(bytes_of(dtypes.output)),
      low_bits_(static_cast<std::size_t>(row_of(format.encoding).low_bits)),
      high_bits_(static_cast<std::size_t>(row_of(format.encoding).high_bits)),
      header_bytes_(header_bytes(format.encoding)),
      tile_{0, static_cast<unsigned>(std::countr_zero(static_cast<unsigned>(format.block)))} {}

void Window::open(const FusedStep& step) {
  step_ = &step;
  step_blocks_ = block_count(format_, step.count);
  first_ = 0;
  choose_tile();
}

void Window::advance() {
  if (padded()) {
    if (step_->encoded != nullptr)
      copy_tail(planes_in_pad(result_), planes_in_step(step_->encoded));
    if (step_->stored != nullptr) {
      std::copy_n(stored_.data(), count_ * stored_element_,
                  step_->stored + first_ * stored_element_);
    }
    if (step_->residual != nullptr) {
      std::copy_n(residual_.data(), count_ * sizeof(float), residual_in_step());
    }
  }
  first_ += count_;
  choose_tile();
}

void Window::choose_tile() {
  const std::size_t unit = std::max(tile_unit, tile_.block());
  const std::size_t left = step_->count - first_;
  count_ = left < unit ? left : std::min(max_tile, left & -unit);
  tile_.size = std::max(count_, unit);
  if (padded() && !done() && step_->residual != nullptr) {
    pad(residual_in_step(), count_ * sizeof(float), residual_);
  }
}

const std::byte* Window::pad(const std::byte* from, std::size_t bytes, Pad& to) {
  std::fill(std::copy_n(from, bytes, to.begin()), to.end(), std::byte{0});
  return to.data();
}

Planes<const std::byte> Window::pad(Planes<const std::byte> from) {
  term_.fill(std::byte{0});
  copy_tail(from, planes_in_pad(term_));
  return planes_in_pad(term_);
}

void Window::copy_tail(Planes<const std::byte> from, Planes<std::byte> to) const {
  const std::size_t blocks = block_count(format_, count_);
  const std::size_t octets = blocks * tile_.block() / 8;
  std::copy_n(from.low, octets * low_bits_, to.low);
  std::copy_n(from.high, octets * high_bits_, to.high);
  std::copy_n(from.headers, blocks * header_bytes_, to.headers);
}

}  // namespace qccl::detail
