#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "communicator/arguments.hpp"
#include "communicator/bodies.hpp"
#include "engine/plain_payload.hpp"
#include "format/layout.hpp"
#include "support/text.hpp"

namespace qccl::detail {
namespace {

/// A call on plain tensors that this rank has checked and planned.
class PlainCall {
 public:
  PlainCall(Lane& lane, const Call& call, Agreement& agreement, Outcome& outcome)
      : lane_(lane), call_(call), agreement_(agreement), ranks_(lane.ranks()) {
    describe(lane, call, agreement.mine);
    check_tensors();
    check_counts();
    check_op();
    outcome.logical_bytes = std::max(input_.count, output_.count) * bytes_of(dtype_);
    outcome.exact = why_exact(outcome.logical_bytes);
    lossy_ = call.options.format.encoding != Encoding::exact && outcome.exact == nullptr;
    plan_ = make_plan();

    Workspace& workspace = lane.workspace(agreement.mine.device);
    from_ = Buffer(input_.views);
    to_ = Buffer(output_.views);
    // An exact call first folds the residual into the output, and goes on from there.
    folds_ = call.options.feedback != nullptr && !lossy_;
    payload_.emplace(workspace, call.options.stream, dtype_, folds_ ? to_ : from_, to_);
    payload_->op = agreement.mine.op;
    if (lossy_) payload_->format = call.options.format;
    payload_->raw_slots = !lossy_ || call.collective == Collective::reduce ||
                          call.collective == Collective::all_to_all;
    carried_ = workspace.device == Device::cpu && !folds_;
    if (carried_) payload_->enclose(lane, plan_, agreement);
    if (call.collective == Collective::all_to_all && lossy_ && !encodes_a_pair()) {
      outcome.exact = &ExactCalls::size;
    }
  }

  Task run() {
    if (ErrorFeedback* feedback = call_.options.feedback) {
      Workspace& workspace = payload_->workspace;
      float* residual = feedback->bind(workspace.codec, input_.count, payload_->stream);
      if (folds_) {
        PlainPayload fold(workspace, payload_->stream, dtype_, from_, to_);
        fold.format = int8;  // Nothing is encoded, but the fused step needs a block.
        fold.residual = residual;
        const Plan local = plan::local(input_.count);
        co_await execute(lane_, local, fold);
      } else {
        payload_->residual = residual;
      }
    }
    co_await execute(lane_, plan_, *payload_, carried_ ? &agreement_ : nullptr);
  }

 private:
  bool is(Collective collective) const { return call_.collective == collective; }
  bool is_root() const { return ranks_.rank == root_of(call_); }

  void check_tensors() {
    if (!is(Collective::broadcast) || is_root()) input_ = Flat(lane_, call_.inputs, false);
    if (!is(Collective::reduce) || is_root()) output_ = Flat(lane_, call_.outputs, true);
    if (input_.dtype && output_.dtype && input_.dtype != output_.dtype) {
      reject("the input has dtype ", to_string(*input_.dtype), ", but the output ",
             to_string(*output_.dtype));
    }
    if (input_.count > 0 && output_.count > 0 && input_.device != output_.device) {
      reject("one of the input and the output is on a GPU, and the other on the CPU");
    }
    const Flat& larger = input_.count >= output_.count && input_.dtype ? input_ : output_;
    dtype_ = agreement_.mine.dtype = larger.dtype.value_or(DType::byte);
    agreement_.mine.device = larger.device.value_or(Device::cpu);
  }

  void check_counts() {
    const Options& options = call_.options;
    if (is(Collective::reduce_scatter) || is(Collective::all_to_all)) {
      sent_ = parts_of(options.send_counts, "send_counts", input_.count, "the input", ranks_.size);
    }
    if (is(Collective::all_gather) || is(Collective::all_to_all)) {
      received_ =
          parts_of(options.recv_counts, "recv_counts", output_.count, "the output", ranks_.size);
    }

    // In place, the smaller tensor is this rank's part of the larger.
    std::size_t input_at = 0, output_at = 0;
    if (is(Collective::all_gather)) {
      check_count("the input", input_.count, received_[ranks_.rank].count);
      input_at = received_[ranks_.rank].offset;
    } else if (is(Collective::reduce_scatter)) {
      check_count("the output", output_.count, sent_[ranks_.rank].count);
      output_at = sent_[ranks_.rank].offset;
    } else if (is(Collective::all_to_all)) {
      check_count("this rank's part of the output", received_[ranks_.rank].count,
                  sent_[ranks_.rank].count);
    } else if (is(Collective::all_reduce) || (is_root() && !call_.point_to_point())) {
      check_count("the output", output_.count, input_.count);
    }
    count_ = is(Collective::all_gather) ? input_.count : std::max(input_.count, output_.count);
    agreement_.mine.count = count_;

    Aliasing aliasing(input_.views.size() + output_.views.size());
    input_.add_to(aliasing, input_at * bytes_of(dtype_));
    output_.add_to(aliasing, output_at * bytes_of(dtype_));
    in_place_ = aliasing.check();

    if (sent_.empty() && received_.empty()) return;
    for (int peer = 0; peer < ranks_.size; ++peer) {
      const std::size_t offer = sent_.empty() ? input_.count : sent_[peer].count;
      agreement_.pair(peer, offer, expected_from(peer));
      if (in_place_ && is(Collective::all_to_all) && offer != expected_from(peer)) {
        reject("in place, the counts to and from each rank must be equal, but for rank ", peer,
               " they are ", offer, " and ", expected_from(peer));
      }
    }
  }

  std::size_t expected_from(int peer) const {
    return received_.empty() ? output_.count : received_[peer].count;
  }

  void check_op() const {
    const Op op = agreement_.mine.op;
    if (reduces(call_.collective) && count_ > 0 && dtype_ == DType::byte) {
      reject("raw bytes cannot be reduced; give the tensor's dtype");
    }
    if (op == Op::avg && dtype_ == DType::boolean) reject("AVG does not apply to dtype bool");

    const ErrorFeedback* feedback = call_.options.feedback;
    if (feedback == nullptr) return;
    if (!is_compressible(dtype_) || op > Op::avg) {
      reject("error feedback needs SUM or AVG of float32, float16 or bfloat16, not ", to_string(op),
             " of ", to_string(dtype_));
    }
    if (feedback->count() != 0) check_count("the error feedback", feedback->count(), count_);
  }

  std::uint64_t ExactCalls::* why_exact(std::size_t bytes) const {
    if (call_.point_to_point()) return &ExactCalls::collective;
    if (!is_compressible(dtype_) || code_bits(call_.options.format.encoding) >= bits_of(dtype_)) {
      return &ExactCalls::dtype;
    }
    if (agreement_.mine.op > Op::avg) return &ExactCalls::op;
    // all_to_all decides pair by pair.
    if (ranks_.size == 1 || (bytes < exact_below_bytes && !is(Collective::all_to_all))) {
      return &ExactCalls::size;
    }
    return nullptr;
  }

  std::size_t encode_from() const {
    return lossy_ ? exact_below_bytes / bytes_of(dtype_) : std::numeric_limits<std::size_t>::max();
  }

  bool encodes_a_pair() const {
    return std::any_of(plan_.slots.begin(), plan_.slots.end(),
                       [](const Slot& s) { return s.encoded; });
  }

  /// A lossy call's route decides which parts stay unquantized, so it depends only on the format,
  /// the dtype and the number of ranks. An exact call's result is the same on both.
  Route route() const {
    if (!lossy_) return exact_route(lane_, call_.collective, count_ * bytes_of(dtype_));
    const auto peers = static_cast<std::size_t>(ranks_.size - 1);
    // In reduce, the root's link carries every peer's input, or one input and the raw result.
    const bool direct = is(Collective::reduce)
                            ? peers * code_bits(call_.options.format.encoding) <= bits_of(dtype_)
                            : is(Collective::broadcast) && peers == 1;
    return direct ? Route::direct : Route::sharded;
  }

  /// Whether the transport's own reduction serves. One that names a format keeps our arithmetic,
  /// even where it travels exact.
  bool is_native() const {
    const StreamOrdered* transport = lane_.fabric().stream_ordered();
    const auto in_order = [](const Member& member) { return member.address == member.name; };
    return transport != nullptr && reduces(call_.collective) &&
           call_.options.format.encoding == Encoding::exact &&
           transport->reduces(dtype_, agreement_.mine.op) && ranks_.size > 1 &&
           ranks_.size == lane_.fabric().transport().size() &&
           std::all_of(lane_.members().begin(), lane_.members().end(), in_order);
  }

  Plan make_plan() const {
    const int root = root_of(call_);
    if (is_native()) {
      const std::array whole{Range{0, count_}};
      if (is(Collective::reduce_scatter)) return plan::native(ranks_, sent_, 0);
      return plan::native(ranks_, whole, is(Collective::reduce) ? root : -1);
    }
    switch (call_.collective) {
      case Collective::all_reduce:
        return plan::all_reduce(ranks_, count_, route(), {lossy_, lossy_});
      case Collective::reduce:
        return plan::reduce(ranks_, count_, root, route(), lossy_);
      case Collective::broadcast:
        return plan::broadcast(ranks_, count_, root, route(), lossy_);
      case Collective::reduce_scatter:
        return plan::reduce_scatter(ranks_, sent_, lossy_);
      case Collective::all_gather:
        return plan::all_gather(ranks_, received_, lossy_);
      case Collective::all_to_all:
        return plan::all_to_all(ranks_, sent_, received_, encode_from(), in_place_);
      default:
        return plan::send(ranks_, count_, root, false);
    }
  }

  Lane& lane_;
  const Call& call_;
  Agreement& agreement_;
  Ranks ranks_;
  Flat input_, output_;
  DType dtype_{};
  std::size_t count_ = 0;
  /// Each rank's part of the input and of the output, in the collectives that have parts.
  std::vector<Range> sent_, received_;
  bool in_place_ = false, lossy_ = false, folds_ = false, carried_ = false;
  Plan plan_;
  Buffer from_, to_;
  std::optional<PlainPayload> payload_;
};

}  // namespace

Task run_plain(Lane& lane, const Call& call, Outcome& outcome) {
  Agreement agreement(lane, call.options.stream);
  std::optional<PlainCall> plain;
  agreement.attempt([&] { plain.emplace(lane, call, agreement, outcome); });
  co_await agreement.reach();
  if (!agreement.balanced()) co_await agreement.settle(agreement.unexpected_count());
  co_await plain->run();
}

}  // namespace qccl::detail
