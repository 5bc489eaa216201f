#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/call_context.hpp"
#include "engine/task.hpp"
#include "protocol/descriptor.hpp"
#include "qccl/options.hpp"
#include "qccl/quantized.hpp"

namespace qccl::detail {

/// A call as the user made it, unchecked. It owns nothing.
struct Call {
  /// A blocking call with a result gives it to its body as a capture.
  using Body = std::function<Task(CallContext&, const Call&, Outcome&)>;

  Body body;
  Collective collective{};
  Form form = Form::dense;
  Options options;
  /// The root, or the peer of a send or recv.
  int root = 0;
  std::span<const TensorView> inputs, outputs;
  std::span<const QuantizedView> quantized_inputs, quantized_outputs;
  /// Set by the queue: why the GPU cannot serve the call.
  const char* obstacle = nullptr;
  /// Set by the queue if `options.stream` has become a stream of the team's.
  std::optional<Stream> callers_stream;
  /// The residual of its error feedback, if that is in the caller's memory.
  std::span<const float> borrowed_residual;

  bool on_gpu() const {
    const auto dense = [](const TensorView& view) { return view.device() != Device::cpu; };
    const auto quantized = [&](const QuantizedView& view) {
      return dense(view.data) || dense(view.scale);
    };
    return std::ranges::any_of(inputs, dense) || std::ranges::any_of(outputs, dense) ||
           std::ranges::any_of(quantized_inputs, quantized) ||
           std::ranges::any_of(quantized_outputs, quantized);
  }

  bool point_to_point() const {
    return collective == Collective::send || collective == Collective::recv;
  }

  /// Whether it must first learn the speed of the team's link.
  bool measures(const Team& team) const {
    return options.format.adaptive && team.link().speed == 0 && !point_to_point() &&
           team.ranks().size > 1;
  }
};

/// A call with its own copies of the lists that it refers to, for use after its method returns.
class SavedCall {
 public:
  explicit SavedCall(const Call& call) : call_(call) {
    save(call_.inputs, inputs_);
    // A call in place stays one list, which is then checked once.
    if (call.outputs.data() == call.inputs.data() && call.outputs.size() == call.inputs.size()) {
      call_.outputs = call_.inputs;
    } else {
      save(call_.outputs, outputs_);
    }
    save(call_.quantized_inputs, quantized_inputs_);
    save(call_.quantized_outputs, quantized_outputs_);
    save(call_.options.send_counts, send_counts_);
    save(call_.options.recv_counts, recv_counts_);
  }
  SavedCall(const SavedCall&) = delete;
  SavedCall& operator=(const SavedCall&) = delete;

  Call& get() { return call_; }

 private:
  template <class T>
  static void save(std::span<const T>& list, std::vector<T>& copy) {
    copy.assign(list.begin(), list.end());
    list = copy;
  }

  Call call_;
  std::vector<TensorView> inputs_, outputs_;
  std::vector<QuantizedView> quantized_inputs_, quantized_outputs_;
  std::vector<std::size_t> send_counts_, recv_counts_;
};

}  // namespace qccl::detail
