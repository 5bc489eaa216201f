#pragma once

#include "codec/codec.hpp"
#include "qccl/feedback.hpp"

namespace qccl::detail {

/// Where an ErrorFeedback keeps its values.
struct Residual {
  /// The residual in `codec`'s memory, made of `count` zeros if there is none yet.
  static float* bind(ErrorFeedback& feedback, const std::shared_ptr<Codec>& codec,
                     std::size_t count, Stream stream);

  /// Empty unless it is in the caller's memory.
  static std::span<const float> borrowed(const ErrorFeedback* feedback) {
    if (feedback == nullptr || feedback->borrowed_ == nullptr) return {};
    return {feedback->borrowed_, feedback->count_};
  }

  /// Whether `bind` would find it in place.
  static bool is_bound(const ErrorFeedback& feedback, const Codec& codec) {
    return feedback.borrowed_ != nullptr || feedback.codec_.get() == &codec;
  }
};

}  // namespace qccl::detail
