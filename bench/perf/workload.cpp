#include "workload.hpp"

#include <functional>
#include <string_view>

#include "elements.hpp"

namespace qccl::perf {

Workload::Workload(const Case& what, int rank, std::size_t tensors, const Dataset& data,
                   Memory& memory)
    : case_(what),
      rank_(rank),
      input_(memory, what.type.dtype, what.collective == Collective::all_gather ? 1 : what.parts(),
             what.count, tensors),
      output_(memory, what.output_dtype(), what.parts(), what.count, tensors),
      stream_(memory.stream()),
      pattern_(narrow(what.type.dtype, data.rows[rank])) {
  input_.fill(input_.whole(), pattern_);
  // Touching every page now keeps page faults out of the timings and the memory figure.
  output_.poison();
}

std::span<const TensorView> Workload::input(const Variant& variant) const {
  if (!variant.in_place) return input_.whole();
  return case_.collective == Collective::all_gather ? output_.part(rank_) : output_.whole();
}

Options Workload::options(const Variant& variant) const {
  return {.op = case_.op,
          .format = variant.format,
          .feedback = variant.feedback ? &feedback_ : nullptr,
          .stream = stream_};
}

void Workload::poison() const {
  output_.poison();
  feedback_ = {};
}

void Workload::prepare(const Variant& variant) const {
  const bool receives_only = case_.collective == Collective::broadcast && rank_ != case_.root;
  if (variant.in_place && !receives_only) output_.fill(input(variant), pattern_);
}

void Workload::call(Communicator& comm, const Variant& variant) const {
  const std::span<const TensorView> in = input(variant);
  const std::span<const TensorView> out = output_.whole();
  const Options how = options(variant);
  switch (case_.collective) {
    case Collective::all_reduce:
      return comm.all_reduce(in, out, how);
    case Collective::reduce:
      return comm.reduce(in, out, case_.root, how);
    case Collective::reduce_scatter:
      return comm.reduce_scatter(in, output_.part(rank_), how);
    case Collective::all_gather:
      return comm.all_gather(in, out, how);
    case Collective::all_to_all:
      return comm.all_to_all(in, out, how);
    case Collective::broadcast:
      return comm.broadcast(in, out, case_.root, how);
    case Collective::send: {
      Request receive = comm.recv_async(out, previous(), how);
      comm.send(in, next(), how);
      return receive.wait();
    }
    default:
      return comm.barrier();
  }
}

void Workload::start(Communicator& comm, const Variant& variant,
                     std::vector<Request>& started) const {
  const std::span<const TensorView> in = input(variant);
  const std::span<const TensorView> out = output_.whole();
  const Options how = options(variant);
  switch (case_.collective) {
    case Collective::all_reduce:
      return started.push_back(comm.all_reduce_async(in, out, how));
    case Collective::reduce:
      return started.push_back(comm.reduce_async(in, out, case_.root, how));
    case Collective::reduce_scatter:
      return started.push_back(comm.reduce_scatter_async(in, output_.part(rank_), how));
    case Collective::all_gather:
      return started.push_back(comm.all_gather_async(in, out, how));
    case Collective::all_to_all:
      return started.push_back(comm.all_to_all_async(in, out, how));
    case Collective::broadcast:
      return started.push_back(comm.broadcast_async(in, out, case_.root, how));
    case Collective::send:
      started.push_back(comm.recv_async(out, previous(), how));
      return started.push_back(comm.send_async(in, next(), how));
    default:
      return started.push_back(comm.barrier_async());
  }
}

PlainCall Workload::plain() const {
  return {.collective = case_.collective,
          .dtype = case_.type.dtype,
          .op = case_.op,
          .root = case_.root,
          .count = case_.count,
          .input = input_.whole()[0].data(),
          .output = output_.whole()[0].data(),
          .stream = stream_};
}

std::vector<Origin> Workload::origins() const {
  const std::size_t own_part = case_.count * rank_;
  std::vector<Origin> origins;
  switch (case_.collective) {
    case Collective::reduce:
      if (rank_ != case_.root) return {};
      [[fallthrough]];
    case Collective::all_reduce:
      return {{0, Reference::reduction, 0}};
    case Collective::reduce_scatter:
      return {{rank_, Reference::reduction, own_part}};
    case Collective::broadcast:
      return {{0, case_.root, 0}};
    case Collective::send:
      return {{0, previous(), 0}};
    case Collective::all_gather:
    case Collective::all_to_all:
      for (int rank = 0; rank < case_.ranks; ++rank) {
        origins.push_back({rank, rank, case_.collective == Collective::all_gather ? 0 : own_part});
      }
      return origins;
    default:
      return {};
  }
}

Inspection Workload::inspect(Reference& reference, const Loss& loss) const {
  const DType dtype = case_.output_dtype();
  // Codes are compared one by one, and the root of their broadcast has no output.
  const bool replicated = case_.collective == Collective::all_reduce ||
                          (!case_.type.quantized && (case_.collective == Collective::all_gather ||
                                                     case_.collective == Collective::broadcast));
  Inspection result;
  std::vector<double> values;
  for (Origin origin : origins()) {
    const bool copied = case_.collective == Collective::all_to_all && origin.source == rank_;
    output_.read(origin.part, [&](std::span<const std::byte> run) {
      values.resize(run.size() / bytes_of(dtype));
      widen(dtype, run.data(), values);
      result.tally +=
          reference.compare(values, origin.source, origin.offset, copied ? Loss{} : loss);
      origin.offset += values.size();
      if (replicated) {
        const std::string_view bits(reinterpret_cast<const char*>(run.data()), run.size());
        result.hash = result.hash * 31 + std::hash<std::string_view>{}(bits);
      }
    });
  }
  return result;
}

}  // namespace qccl::perf
