#include "qccl/communicator.hpp"

#include <utility>

#include "communicator/bodies.hpp"
#include "communicator/connect.hpp"
#include "communicator/exactness.hpp"
#include "communicator/residual.hpp"
#include "engine/engine.hpp"
#include "support/text.hpp"

namespace qccl {
namespace {

using detail::Call;
using detail::Form;

Call dense(Collective collective, const Tensors& input, const Tensors& output, int root,
           const Options& options) {
  Call call{detail::run_dense, collective,    Form::dense, options, root,
            input.views(),     output.views()};
  call.borrowed_residual = detail::Residual::borrowed(options.feedback);
  return call;
}

Call::Body quantized_body(Collective collective) {
  if (collective == Collective::all_to_all) {
    return [](auto&... arguments) { return detail::exchange_rows(arguments...); };
  }
  return reduces(collective) ? detail::reduce_quantized : detail::move_quantized;
}

Call quantized(Collective collective, const QuantizedViews& inputs, const QuantizedViews& outputs,
               int root, const Options& options) {
  const Form form = collective == Collective::all_reduce ? Form::requantized : Form::quantized;
  return {quantized_body(collective),
          collective,
          form,
          options,
          root,
          {},
          {},
          inputs.views(),
          outputs.views()};
}

Call dequantized(Collective collective, const QuantizedViews& input, const Tensors& output,
                 int root, const Options& options) {
  return {quantized_body(collective),
          collective,
          Form::dequantized,
          options,
          root,
          {},
          output.views(),
          input.views()};
}

std::vector<QuantizedTensor> run_allocating(detail::Engine& engine, Call call) {
  std::vector<QuantizedTensor> tensors;
  call.form = Form::allocated;
  call.body = [&](auto&... arguments) { return detail::move_into_new(arguments..., tensors); };
  engine.run(call);
  return tensors;
}

}  // namespace

Communicator::Communicator(std::unique_ptr<Transport> transport, const Config& config)
    : engine_(detail::connect(std::move(transport), config)) {}
Communicator::Communicator(std::unique_ptr<detail::Engine> engine) : engine_(std::move(engine)) {}
Communicator::Communicator(Communicator&&) noexcept = default;
Communicator& Communicator::operator=(Communicator&&) noexcept = default;
Communicator::~Communicator() = default;

detail::Engine& Communicator::engine() const {
  if (!engine_) detail::reject("this Communicator has been moved from");
  return *engine_;
}

void Communicator::abort(std::string_view reason) noexcept {
  if (engine_) engine_->shared()->fail(std::string(reason));
}

void Communicator::check() const {
  detail::SharedTransport& shared = *engine().shared();
  shared.watch(Clock::now());
  if (shared.stream_ordered() != nullptr) shared.stream_ordered()->check();
}

ExactReason Communicator::why_exact(Collective collective, DType dtype, Op op, Format format,
                                    std::size_t bytes, Device device) const {
  return detail::why_exact(engine().collectives(), {collective, dtype, op, format, bytes, device});
}

bool Communicator::shares_memory(int rank) const {
  if (rank < 0 || rank >= size()) detail::reject("there is no rank ", rank, " among ", size());
  return engine().collectives().shares_memory(rank);
}

bool Communicator::compresses(int rank, std::size_t bytes) const {
  const detail::Link link = shares_memory(rank) ? detail::Link{} : engine().link();
  const detail::Team& team = engine().collectives();
  return team.framing().compresses(link, bytes, bytes <= team.limits().inline_bytes);
}

Transport& Communicator::transport() const { return engine().shared()->transport(); }
int Communicator::rank() const { return engine().rank(); }
int Communicator::size() const { return engine().size(); }
const Config& Communicator::config() const { return engine().config(); }
std::chrono::microseconds Communicator::round_trip() const { return engine().link().round_trip(); }
std::vector<Counter> Communicator::stats() const { return engine().counters().read(); }
void Communicator::reset_stats() { engine().counters().reset(); }

std::optional<Communicator> Communicator::split(int color, int key) {
  detail::Split group{color, key};
  const auto body = [&](auto& context, auto& call, auto& /*outcome*/) {
    return detail::run_split(context, call, group);
  };
  engine().run({body, Collective::split});
  if (group.members.empty()) return std::nullopt;
  return Communicator(
      std::make_unique<detail::Engine>(engine(), group.members, group.rank, engine().link()));
}

void Communicator::synchronize() {
  detail::SharedTransport& shared = *engine().shared();
  if (shared.stream_ordered() == nullptr) return;
  detail::Queue::drain(shared);
  shared.check();
  shared.stream_ordered()->synchronize();
}

void Communicator::barrier() { engine().run({detail::run_barrier, Collective::barrier}); }
Request Communicator::barrier_async() {
  return engine().submit({detail::run_barrier, Collective::barrier});
}

void Communicator::all_reduce(const Tensors& data, const Options& options) {
  engine().run(dense(Collective::all_reduce, data, data, 0, options));
}
Request Communicator::all_reduce_async(const Tensors& data, const Options& options) {
  return engine().submit(dense(Collective::all_reduce, data, data, 0, options));
}

void Communicator::all_reduce(const Tensors& input, const Tensors& output, const Options& options) {
  engine().run(dense(Collective::all_reduce, input, output, 0, options));
}
Request Communicator::all_reduce_async(const Tensors& input, const Tensors& output,
                                       const Options& options) {
  return engine().submit(dense(Collective::all_reduce, input, output, 0, options));
}

void Communicator::reduce_scatter(const Tensors& input, const Tensors& output,
                                  const Options& options) {
  engine().run(dense(Collective::reduce_scatter, input, output, 0, options));
}
Request Communicator::reduce_scatter_async(const Tensors& input, const Tensors& output,
                                           const Options& options) {
  return engine().submit(dense(Collective::reduce_scatter, input, output, 0, options));
}

void Communicator::all_gather(const Tensors& input, const Tensors& output, const Options& options) {
  engine().run(dense(Collective::all_gather, input, output, 0, options));
}
Request Communicator::all_gather_async(const Tensors& input, const Tensors& output,
                                       const Options& options) {
  return engine().submit(dense(Collective::all_gather, input, output, 0, options));
}

void Communicator::all_to_all(const Tensors& input, const Tensors& output, const Options& options) {
  engine().run(dense(Collective::all_to_all, input, output, 0, options));
}
Request Communicator::all_to_all_async(const Tensors& input, const Tensors& output,
                                       const Options& options) {
  return engine().submit(dense(Collective::all_to_all, input, output, 0, options));
}

void Communicator::reduce(const Tensors& input, const Tensors& output, int root,
                          const Options& options) {
  engine().run(dense(Collective::reduce, input, output, root, options));
}
Request Communicator::reduce_async(const Tensors& input, const Tensors& output, int root,
                                   const Options& options) {
  return engine().submit(dense(Collective::reduce, input, output, root, options));
}

void Communicator::broadcast(const Tensors& data, int root, const Options& options) {
  engine().run(dense(Collective::broadcast, data, data, root, options));
}
Request Communicator::broadcast_async(const Tensors& data, int root, const Options& options) {
  return engine().submit(dense(Collective::broadcast, data, data, root, options));
}

void Communicator::broadcast(const Tensors& input, const Tensors& output, int root,
                             const Options& options) {
  engine().run(dense(Collective::broadcast, input, output, root, options));
}
Request Communicator::broadcast_async(const Tensors& input, const Tensors& output, int root,
                                      const Options& options) {
  return engine().submit(dense(Collective::broadcast, input, output, root, options));
}

void Communicator::send(const Tensors& input, int peer, const Options& options) {
  engine().run(dense(Collective::send, input, {}, peer, options));
}
Request Communicator::send_async(const Tensors& input, int peer, const Options& options) {
  return engine().submit(dense(Collective::send, input, {}, peer, options));
}

void Communicator::recv(const Tensors& output, int peer, const Options& options) {
  engine().run(dense(Collective::recv, {}, output, peer, options));
}
Request Communicator::recv_async(const Tensors& output, int peer, const Options& options) {
  return engine().submit(dense(Collective::recv, {}, output, peer, options));
}

void Communicator::all_gather(const QuantizedViews& inputs, const QuantizedViews& outputs,
                              const Options& options) {
  engine().run(quantized(Collective::all_gather, inputs, outputs, 0, options));
}
Request Communicator::all_gather_async(const QuantizedViews& inputs, const QuantizedViews& outputs,
                                       const Options& options) {
  return engine().submit(quantized(Collective::all_gather, inputs, outputs, 0, options));
}

void Communicator::all_gather(const QuantizedView& input, const Tensors& output,
                              const Options& options) {
  engine().run(dequantized(Collective::all_gather, input, output, 0, options));
}
Request Communicator::all_gather_async(const QuantizedView& input, const Tensors& output,
                                       const Options& options) {
  return engine().submit(dequantized(Collective::all_gather, input, output, 0, options));
}

void Communicator::broadcast(const QuantizedViews& data, int root, const Options& options) {
  engine().run(quantized(Collective::broadcast, data, data, root, options));
}
Request Communicator::broadcast_async(const QuantizedViews& data, int root,
                                      const Options& options) {
  return engine().submit(quantized(Collective::broadcast, data, data, root, options));
}

void Communicator::broadcast(const QuantizedView& input, const Tensors& output, int root,
                             const Options& options) {
  engine().run(dequantized(Collective::broadcast, input, output, root, options));
}
Request Communicator::broadcast_async(const QuantizedView& input, const Tensors& output, int root,
                                      const Options& options) {
  return engine().submit(dequantized(Collective::broadcast, input, output, root, options));
}

void Communicator::send(const QuantizedViews& inputs, int peer, const Options& options) {
  engine().run(quantized(Collective::send, inputs, {}, peer, options));
}
Request Communicator::send_async(const QuantizedViews& inputs, int peer, const Options& options) {
  return engine().submit(quantized(Collective::send, inputs, {}, peer, options));
}

void Communicator::recv(const QuantizedViews& outputs, int peer, const Options& options) {
  engine().run(quantized(Collective::recv, {}, outputs, peer, options));
}
Request Communicator::recv_async(const QuantizedViews& outputs, int peer, const Options& options) {
  return engine().submit(quantized(Collective::recv, {}, outputs, peer, options));
}

void Communicator::recv_dequantized(const Tensors& output, int peer, const Options& options) {
  engine().run(dequantized(Collective::recv, {}, output, peer, options));
}
Request Communicator::recv_dequantized_async(const Tensors& output, int peer,
                                             const Options& options) {
  return engine().submit(dequantized(Collective::recv, {}, output, peer, options));
}

void Communicator::all_reduce(const QuantizedView& input, const Tensors& output,
                              const Options& options) {
  engine().run(dequantized(Collective::all_reduce, input, output, 0, options));
}
Request Communicator::all_reduce_async(const QuantizedView& input, const Tensors& output,
                                       const Options& options) {
  return engine().submit(dequantized(Collective::all_reduce, input, output, 0, options));
}

void Communicator::all_reduce(const QuantizedView& input, const QuantizedView& output,
                              const Options& options) {
  engine().run(quantized(Collective::all_reduce, input, output, 0, options));
}
Request Communicator::all_reduce_async(const QuantizedView& input, const QuantizedView& output,
                                       const Options& options) {
  return engine().submit(quantized(Collective::all_reduce, input, output, 0, options));
}

void Communicator::reduce_scatter(const QuantizedView& input, const Tensors& output,
                                  const Options& options) {
  engine().run(dequantized(Collective::reduce_scatter, input, output, 0, options));
}
Request Communicator::reduce_scatter_async(const QuantizedView& input, const Tensors& output,
                                           const Options& options) {
  return engine().submit(dequantized(Collective::reduce_scatter, input, output, 0, options));
}

void Communicator::all_to_all(const QuantizedViews& inputs, const QuantizedViews& outputs,
                              const Options& options) {
  engine().run(quantized(Collective::all_to_all, inputs, outputs, 0, options));
}
Request Communicator::all_to_all_async(const QuantizedViews& inputs, const QuantizedViews& outputs,
                                       const Options& options) {
  return engine().submit(quantized(Collective::all_to_all, inputs, outputs, 0, options));
}

void Communicator::all_to_all(const QuantizedView& input, const Tensors& output,
                              const Options& options) {
  engine().run(dequantized(Collective::all_to_all, input, output, 0, options));
}
Request Communicator::all_to_all_async(const QuantizedView& input, const Tensors& output,
                                       const Options& options) {
  return engine().submit(dequantized(Collective::all_to_all, input, output, 0, options));
}

Dispatched Communicator::dispatch(const QuantizedViews& inputs, const Options& options,
                                  const Arrival& arrival) {
  Dispatched dispatched;
  Call call = quantized(Collective::all_to_all, inputs, {}, 0, options);
  call.form = Form::allocated;
  call.body = [&](auto&... arguments) {
    return detail::exchange_rows(arguments..., &arrival, &dispatched);
  };
  engine().run(call);
  return dispatched;
}

std::vector<QuantizedTensor> Communicator::all_gather(const QuantizedView& input,
                                                      const Options& options) {
  return run_allocating(engine(), quantized(Collective::all_gather, input, {}, 0, options));
}

std::vector<QuantizedTensor> Communicator::recv_quantized(int peer, const Options& options,
                                                          Device device) {
  const QuantizedView none{.data = TensorView(static_cast<std::byte*>(nullptr), {0}, {}, device)};
  return run_allocating(engine(), quantized(Collective::recv, {}, none, peer, options));
}

}  // namespace qccl
