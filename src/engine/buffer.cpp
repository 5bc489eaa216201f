#include "engine/buffer.hpp"

#include <algorithm>

namespace qccl::detail {

Buffer::Buffer(std::span<const TensorView> views) {
  reserve(views.size());
  for (const TensorView& view : views) append(view);
}

void Buffer::append(const TensorView& view) {
  if (view.count() == 0) return;
  Segment next{size() + view.bytes(), static_cast<std::byte*>(view.data()), 0, Kind::contiguous};
  if (!view.contiguous()) {
    next.kind = Kind::strided;
    next.strided = static_cast<std::uint32_t>(strided_.size());
    strided_.push_back(strided(view));
  } else if (!segments_.empty()) {
    // Lists are often slices of one flat tensor.
    Segment& last = segments_.back();
    if (last.kind == next.kind && last.data + (last.end - start_of(&last)) == next.data) {
      last.end = next.end;
      return;
    }
  }
  segments_.push_back(next);
}

void Buffer::pad_to(std::size_t size) {
  if (size > this->size()) segments_.push_back({size, nullptr, 0, Kind::padding});
}

const Buffer::Segment* Buffer::segment_at(std::size_t offset) const {
  return &*std::partition_point(segments_.begin(), segments_.end(),
                                [&](const Segment& segment) { return segment.end <= offset; });
}

std::size_t Buffer::start_of(const Segment* segment) const {
  return segment == segments_.data() ? 0 : segment[-1].end;
}

/// Calls `visit(segment, offset in it, bytes, offset in the range)` for each segment of a range.
template <class Visit>
void Buffer::each_piece(std::size_t offset, std::size_t bytes, Visit visit) const {
  if (bytes == 0) return;
  const Segment* segment = segment_at(offset);
  for (std::size_t at = offset; at < offset + bytes; at = segment++->end) {
    visit(*segment, at - start_of(segment), std::min(segment->end, offset + bytes) - at,
          at - offset);
  }
}

std::byte* Buffer::find(std::size_t offset, std::size_t bytes) const {
  const Segment* segment = segment_at(offset);
  const bool whole = segment->kind == Kind::contiguous && offset + bytes <= segment->end;
  return whole ? segment->data + (offset - start_of(segment)) : nullptr;
}

void Buffer::read(Codec& codec, std::size_t offset, std::size_t bytes, std::byte* to,
                  Launch launch) const {
  each_piece(offset, bytes,
             [&](const Segment& s, std::size_t first, std::size_t n, std::size_t at) {
               if (s.kind == Kind::padding) {
                 codec.zero(to + at, n, launch);
               } else if (s.kind == Kind::strided) {
                 codec.gather(strided_[s.strided], first, n, to + at, launch);
               } else if (s.data + first != to + at) {
                 codec.copy(s.data + first, to + at, n, launch);
               }
             });
}

void Buffer::write(Codec& codec, const std::byte* from, std::size_t offset, std::size_t bytes,
                   Launch launch) const {
  each_piece(offset, bytes,
             [&](const Segment& s, std::size_t first, std::size_t n, std::size_t at) {
               if (s.kind == Kind::strided) {
                 codec.scatter(from + at, strided_[s.strided], first, n, launch);
               } else if (s.kind != Kind::padding && s.data + first != from + at) {
                 codec.copy(from + at, s.data + first, n, launch);
               }
             });
}

}  // namespace qccl::detail
