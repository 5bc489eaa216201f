#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "communicator/arguments.hpp"
#include "communicator/bodies.hpp"
#include "communicator/equalized.hpp"
#include "communicator/exactness.hpp"
#include "communicator/link_speed.hpp"
#include "communicator/residual.hpp"
#include "communicator/routes.hpp"
#include "engine/dense_payload.hpp"
#include "engine/native.hpp"
#include "format/layout.hpp"
#include "plan/compose.hpp"
#include "support/memory.hpp"
#include "support/text.hpp"
#include "tensor/order.hpp"

namespace qccl::detail {
namespace {

/// A call on dense tensors that this rank has checked and planned.
class DenseCall {
 public:
  DenseCall(CallContext& context, const Call& call, Agreement& agreement, Outcome& outcome)
      : context_(context), call_(call), agreement_(agreement), ranks_(context.team.ranks()) {
    describe(context.team, call, agreement.mine);
    check_tensors();
    check_counts();
    check_op();
    outcome.logical_bytes = std::max(input_.count, output_.count) * bytes_of(dtype_);
    choose_formats(outcome);
    to_ = Buffer(output_.views);
    if (drops_output()) to_.pad_to(outcome.logical_bytes);
    if (!one_list()) from_ = Buffer(input_.views);
    if (equalized_) return;
    // An exact call first folds the residual into its input, and goes on from there.
    folds_ = call.options.feedback != nullptr && !lossy_;
    native_ = !lossy_ && !widens() && goes_native(context, dtype_, agreement.mine.op, received_);
    // A send takes its staging memory now, in case it is captured later.
    if (!native_ || folds_ || call.point_to_point())
      workspace_ = &context.workspace(agreement.mine.device);
    if (any_order()) agreement.mine.order = hash_orders();
    native_ ? propose_native(context, agreement, source(), to_) : plan(outcome);
  }

  Task run() {
    const Stream stream = call_.options.stream;
    if (agreement_.mine.order != 0 && same_order(agreement_.statements())) follow_memory();
    const Buffer owed = bind_residual();
    const Operand residual = owed;
    if (equalized_) {
      co_await equalized_->run(input(), to_, dtypes(), owed.size() > 0 ? &owed : nullptr);
      co_return;
    }
    std::shared_ptr<std::byte> room;
    if (folds_) {
      if (!folds_into_output()) {
        room = workspace_->codec->borrow(input().size(), stream);
        folded_ = Buffer(std::span(room.get(), input().size()));
      }
      DensePayload fold(*workspace_, stream, {.dtype = dtype_, .residual = &residual}, input(),
                        source());
      const Plan local = plan::local(input_.count);
      co_await execute(context_, local, fold);
    }
    if (native_) {
      const NativeCall native{.collective = call_.collective,
                              .dtype = dtype_,
                              .op = agreement_.mine.op,
                              .root = root_of(call_),
                              .count = count_,
                              .parts = sent_,
                              .stream = stream};
      co_await run_native(context_, agreement_, native, source(), to_);
    } else {
      if (is(Collective::all_reduce) && !lossy_ && !widens() &&
          frames_go_direct(context_, bytes_of(dtype_, count_))) {
        plan_ = plan::all_reduce(ranks_, count_, Route::direct, {});
        carried_ = false;
      }
      // Calls that share a window must have as many chunks on every rank.
      if (context_.overlap() != nullptr && is(Collective::all_to_all))
        plan_.longest = agreement_.longest();
      DensePayload payload = make_payload(lossy_ && owed.size() > 0 ? &residual : nullptr);
      co_await execute(context_, plan_, payload, carried_ ? &agreement_ : nullptr);
    }
  }

 private:
  /// Whether the caller passed the same list as input and output.
  bool one_list() const {
    return input_.views.data() == output_.views.data() &&
           input_.views.size() == output_.views.size();
  }
  /// Whether this is the root of a broadcast, and has given no output.
  bool drops_output() const { return is(Collective::broadcast) && is_root() && !output_.dtype; }
  const Buffer& input() const { return one_list() ? to_ : from_; }
  const Buffer& source() const {
    if (!folds_) return input();
    return folds_into_output() ? to_ : folded_;
  }
  bool folds_into_output() const { return is(Collective::all_reduce) && !widens(); }

  DTypes dtypes() const { return {dtype_, agreement_.mine.output_dtype}; }
  bool widens() const { return dtypes().widen(); }

  void choose_formats(Outcome& outcome) {
    const Signature signature{call_.collective,      dtype_,
                              agreement_.mine.op,    call_.options.format,
                              outcome.logical_bytes, agreement_.mine.device};
    outcome.exact = why_exact(context_.team, signature);
    lossy_ = signature.format.encoding != Encoding::exact && outcome.exact == nullptr;
    if (call_.options.equalizer == nullptr) return;

    equalized_.emplace(context_, call_, signature,
                       (is(Collective::all_gather) ? input_ : output_).views);
    agreement_.mine.equalizer = equalized_->fingerprint();
    if (equalized_->lossy()) {
      outcome.exact = nullptr;
      workspace_ = &context_.workspace(signature.device);
      return;
    }
    equalized_.reset();
    if (std::exchange(lossy_, false)) outcome.exact = &ExactCalls::size;
  }

  /// Empty if the call has no error feedback.
  Buffer bind_residual() const {
    ErrorFeedback* const feedback = call_.options.feedback;
    if (feedback == nullptr) return {};
    float* const values =
        Residual::bind(*feedback, workspace_->codec, input_.count, call_.options.stream);
    // The residual outlives the team's stream, and is read after the caller's.
    if (call_.callers_stream)
      Residual::bind(*feedback, workspace_->codec, input_.count, *call_.callers_stream);
    return Buffer(std::as_writable_bytes(std::span(values, input_.count)));
  }

  /// Whether each element's result is the same in whatever order the elements travel. NCCL's ranks
  /// do not wait to hear from each other, so they could not settle on one.
  bool any_order() const {
    return !lossy_ && !widens() && !drops_output() && call_.options.feedback == nullptr &&
           sent_.empty() && received_.empty() && context_.team.clique() == nullptr;
  }

  std::uint64_t hash_orders() const {
    const std::uint64_t hash = hash_memory_orders((input_.count > 0 ? input_ : output_).views);
    if (hash == 0 || input_.count == 0 || output_.count == 0 || one_list()) return hash;
    return hash == hash_memory_orders(output_.views) ? hash : 0;
  }

  /// All ranks' tensors are permuted alike, so none needs to be transposed.
  void follow_memory() {
    const auto in_memory_order = [](const Flat& flat) {
      Buffer buffer;
      for (const TensorView& view : flat.views) buffer.append(MemoryOrder(view).apply(view));
      return buffer;
    };
    to_ = in_memory_order(output_);
    if (!one_list()) from_ = in_memory_order(input_);
  }

  DensePayload make_payload(const Operand* residual) const {
    // A message costs NCCL more than the pass over memory that packs a bundle.
    const bool bundles = lossy_ && context_.team.clique() != nullptr && plan_.most.bundled > 1;
    return {*workspace_,
            call_.options.stream,
            {.dtype = dtypes(),
             .op = agreement_.mine.op,
             .format = lossy_ ? call_.options.format : exact,
             .ranks = ranks_.size,
             .residual = residual,
             .bundles = bundles,
             .clears = is(Collective::all_reduce)},
            source(),
            to_};
  }

  void plan(Outcome& outcome) {
    plan_ = make_plan(outcome.logical_bytes);
    agreement_.mine.longest = plan_.longest;
    if (drops_output()) {
      for (Step& step : plan_.rounds[0].steps) step.output.reset();
    }
    if (widens()) plan::widen_results(plan_);
    carried_ = workspace_->device == Device::cpu && call_.options.feedback == nullptr;
    if (carried_) make_payload(nullptr).enclose(context_.team, plan_, agreement_);
    if (is(Collective::all_to_all) && lossy_ && std::ranges::all_of(plan_.slots, &Slot::raw))
      outcome.exact = &ExactCalls::size;
  }

  bool is(Collective collective) const { return call_.collective == collective; }
  bool is_root() const { return ranks_.rank == root_of(call_); }

  void check_tensors() {
    if (!is(Collective::broadcast) || is_root()) input_ = Flat(context_.team, call_.inputs, false);
    if (!is(Collective::reduce) || is_root()) output_ = Flat(context_.team, call_.outputs, true);
    const bool into_fp32 = (is(Collective::all_reduce) || is(Collective::reduce_scatter)) &&
                           agreement_.mine.op <= Op::avg && output_.dtype == DType::float32 &&
                           input_.dtype && is_compressible(*input_.dtype);
    if (input_.dtype && output_.dtype && input_.dtype != output_.dtype && !into_fp32) {
      reject("the input has dtype ", to_string(*input_.dtype), ", but the output ",
             to_string(*output_.dtype));
    }
    if (input_.count > 0 && output_.count > 0 && input_.device != output_.device) {
      reject("one of the input and the output is on a GPU, and the other on the CPU");
    }
    const Flat& larger = input_.count >= output_.count && input_.dtype ? input_ : output_;
    dtype_ = agreement_.mine.dtype = larger.dtype.value_or(DType::byte);
    agreement_.mine.output_dtype = into_fp32 ? DType::float32 : dtype_;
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
    } else if (is(Collective::all_reduce) ||
               (is_root() && !call_.point_to_point() && !drops_output())) {
      check_count("the output", output_.count, input_.count);
    }
    count_ = is(Collective::all_gather) ? input_.count : std::max(input_.count, output_.count);
    agreement_.mine.count = count_;

    const bool coincide = one_list() && input_at == output_at;
    Aliasing aliasing((coincide ? 0 : input_.views.size()) + output_.views.size());
    if (!coincide) input_.add_to(aliasing, input_at * bytes_of(dtype_));
    output_.add_to(aliasing, output_at * bytes_of(dtype_));
    in_place_ = aliasing.check() || (coincide && count_ > 0);
    if (in_place_ && widens()) reject("an fp32 output cannot overlap an input of another dtype");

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
    if (reduces(call_.collective) && dtype_ == DType::float8_e8m0fnu) {
      reject("float8_e8m0fnu cannot be reduced: it holds only powers of two");
    }
    if (op == Op::avg && dtype_ == DType::boolean) reject("AVG does not apply to dtype bool");

    const ErrorFeedback* feedback = call_.options.feedback;
    if (feedback == nullptr) return;
    if (!is_compressible(dtype_) || op > Op::avg) {
      reject("error feedback needs SUM or AVG of float32, float16 or bfloat16, not ", to_string(op),
             " of ", to_string(dtype_));
    }
    if (context_.capturing() && count_ > 0 &&
        !Residual::is_bound(*feedback, *context_.workspace(Device::cuda).codec)) {
      reject("error feedback allocates at its first use, so use it before capturing a CUDA graph");
    }
    if (feedback->count() != 0) check_count("the error feedback", feedback->count(), count_);
  }

  Plan make_plan(std::size_t bytes) const {
    const int root = root_of(call_);
    if (reduces(call_.collective)) {
      return reduction_plan(context_.team, {call_.collective, dtype_, agreement_.mine.op,
                                            call_.options.format, lossy_, count_, root, sent_});
    }
    const SlotKind kind = lossy_ ? SlotKind::encoded : SlotKind::raw;
    if (is(Collective::broadcast)) return broadcast_plan(context_.team, count_, root, bytes, kind);
    if (is(Collective::all_gather)) return gather_plan(context_.team, received_, bytes, kind);
    if (call_.point_to_point()) return plan::send(ranks_, count_, root, kind);
    const std::size_t least =
        ceil_div(context_.team.limits().config.exact_below_bytes, bytes_of(dtype_));
    return plan::all_to_all(ranks_, context_.team.hosts(), sent_, received_,
                            lossy_ ? std::optional(least) : std::nullopt, in_place_);
  }

  CallContext& context_;
  const Call& call_;
  Agreement& agreement_;
  Ranks ranks_;
  Flat input_, output_;
  DType dtype_{};
  std::size_t count_ = 0;
  /// Each rank's part of the input and of the output, in the collectives that have parts.
  std::vector<Range> sent_, received_;
  bool in_place_ = false, lossy_ = false, folds_ = false, carried_ = false, native_ = false;
  Buffer from_, to_;
  /// The input plus its residual, where the output cannot hold that.
  Buffer folded_;
  /// Set if the call has an Equalizer, and is lossy. It then has the plans.
  std::optional<EqualizedCall> equalized_;
  Workspace* workspace_ = nullptr;
  /// A call that goes native has none.
  Plan plan_;
};

}  // namespace

Task run_dense(CallContext& context, const Call& call, Outcome& outcome) {
  // The first call that needs the link's speed is agreed on once to measure it, and then afresh.
  const bool measures = call.measures(context.team);
  Agreement agreement(context, call.options.stream);
  std::optional<DenseCall> dense;
  agreement.attempt([&] {
    dense.emplace(context, call, agreement, outcome);
    if (measures) agreement.listen();
  });
  co_await agreement.reach();
  if (!agreement.balanced()) co_await agreement.settle(agreement.unexpected_count());
  if (measures) {
    co_await measure_link(context, agreement, agreement.mine.device, call.options.stream);
    context.take_bytes_sent();
    context.take_bytes_saved();
    co_await run_dense(context, call, outcome);
  } else {
    co_await dense->run();
  }
}

}  // namespace qccl::detail
