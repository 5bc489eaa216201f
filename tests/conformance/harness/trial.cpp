#include "harness/trial.hpp"

#include <algorithm>
#include <utility>

namespace qccl::conformance {
namespace {

using enum Collective;

Call with_count(Call call, int ranks) {
  if (call.bytes == 0) return call;
  const bool shared = call.collective == all_gather || call.collective == reduce_scatter;
  const std::size_t unit = bytes_of(call.dtype, shared ? static_cast<std::size_t>(ranks) : 1);
  call.count = (call.bytes + unit - 1) / unit;
  return call;
}

/// Factors whose product every dtype holds exactly.
Values factors(DType dtype, int rank, std::size_t count, std::size_t seed) {
  const Limits limits = limits_of(dtype);
  const double most = std::min(rank < 4 ? 3.0 : 1.0, limits.highest);
  Values values = integers(limits.lowest < 0 ? -most : 1, most, count, seed);
  for (std::size_t i = 0; i < count; ++i) {
    if (values[i] == 0) values[i] = 1;
    if (i % 29 == static_cast<std::size_t>(rank)) values[i] = 0;
  }
  return values;
}

}  // namespace

bool has_parts(Collective collective) { return std::ranges::count(parted, collective) != 0; }

Trial::Trial(Context& ctx, Communicator& comm, const Call& call)
    : ctx_(ctx),
      comm_(comm),
      rank_(comm.rank()),
      size_(comm.size()),
      call_(with_count(call, size_)),
      output_(lay_out(call.in_place && call.collective == reduce_scatter)),
      input_(call.in_place ? output_ : lay_out(true)) {
  if (call.in_place && call.collective == all_gather) {
    input_ = output_.part(received_before(rank_), part(rank_, rank_));
  } else if (call.in_place && call.collective == reduce_scatter) {
    output_ = input_.part(sent_before(rank_, rank_), part(rank_, rank_));
  }
  input_before_ = encode(call.dtype, input_of(rank_));
  input_.write_bytes(input_before_);
  output_before_ = output_.bytes();
}

Tensor Trial::lay_out(bool is_input) const {
  const bool gathers = call_.collective == all_gather || call_.collective == all_to_all;
  const std::size_t output_count = gathers ? received_before(size_) : part(rank_, rank_);
  return {ctx_, call_.dtype, is_input ? input_count(rank_) : output_count,
          is_input && !call_.in_place ? call_.input : call_.output};
}

std::size_t Trial::part(int from, int to) const {
  if (!call_.parts) return call_.count;
  return call_.parts(call_.collective == reduce_scatter ? to : from,
                     call_.collective == all_gather ? from : to);
}

std::size_t Trial::sent_before(int from, int to) const {
  std::size_t count = 0;
  for (int rank = 0; rank < to; ++rank) count += part(from, rank);
  return count;
}

std::size_t Trial::received_before(int from) const {
  std::size_t count = 0;
  for (int rank = 0; rank < from; ++rank) count += part(rank, rank_);
  return count;
}

std::size_t Trial::input_count(int rank) const {
  const bool scatters = call_.collective == reduce_scatter || call_.collective == all_to_all;
  return scatters ? sent_before(rank, size_) : part(rank, rank);
}

Values Trial::input_of(int rank) const {
  const std::size_t count = input_count(rank);
  const std::size_t seed = call_.seed * 64 + static_cast<std::size_t>(rank);
  Values values = call_.values              ? rounded(call_.dtype, call_.values(rank, count))
                  : call_.op == Op::product ? factors(call_.dtype, rank, count, seed)
                                            : noise(call_.dtype, count, seed);
  if (call_.input == Layout::repeated) {
    for (std::size_t row = row_length(count), i = row; i < count; ++i) values[i] = values[i - row];
  }
  return values;
}

bool Trial::lossy(std::size_t count) const {
  const Encoding encoding = call_.format.encoding;
  const bool no_narrower =
      bits_of(call_.dtype) == 16 && (encoding == Encoding::bf16 || encoding == Encoding::fp16);
  return encoding != Encoding::exact && is_compressible(call_.dtype) && !no_narrower &&
         (call_.op == Op::sum || call_.op == Op::avg) && size_ > 1 &&
         bytes_of(call_.dtype, count) >= exact_below_;
}

Expected Trial::expected() const {
  const Collective collective = call_.collective;
  const bool scatters = collective == reduce_scatter || collective == all_to_all;
  std::vector<Values> inputs(static_cast<std::size_t>(size_));
  std::vector<Term> terms;
  for (int from = 0; from < size_; ++from) {
    if (collective == broadcast && from != call_.root) continue;
    inputs[from] = input_of(from);
    const std::size_t first = scatters ? sent_before(from, rank_) : 0;
    const std::size_t deciding =
        collective == all_to_all ? part(from, rank_) : std::max(input_.count(), output_.count());
    terms.push_back(
        {std::span(inputs[from]).subspan(first, part(from, rank_)),
         lossy(deciding) &&
             !(scatters &&
               (call_.hosts.empty() ? from == rank_ : call_.hosts[from] == call_.hosts[rank_]))});
  }

  if (reduces(collective)) {
    if (std::ranges::none_of(terms, &Term::quantized)) {
      const bool own = ctx_.world().own_exact_sums || !nccl_reduces(call_.dtype, call_.op);
      return exact_reduction(call_.dtype, call_.op, terms, own && call_.hosts.empty());
    }
    return lossy_reduction(call_.dtype, call_.op, terms, call_.format, collective == all_reduce);
  }
  Expected all;
  for (const Term& term : terms) {
    const Expected some = term.quantized
                              ? lossy_reduction(call_.dtype, Op::sum, {term}, call_.format, false)
                              : exactly(term.values);
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

Request Trial::issue(bool async) {
  const Note note(describe());
  // The lists and counts die before an asynchronous call ends, as a caller's temporaries would.
  std::vector<TensorView> in = input_.views();
  std::vector<TensorView> out = output_.views();
  std::vector<std::size_t> send_counts;
  std::vector<std::size_t> recv_counts;
  for (int peer = 0; call_.parts && peer < size_; ++peer) {
    if (call_.collective != all_gather) send_counts.push_back(part(rank_, peer));
    if (call_.collective != reduce_scatter) recv_counts.push_back(part(peer, rank_));
  }
  Options options = ctx_.with({.op = call_.op,
                               .format = call_.format,
                               .send_counts = send_counts,
                               .recv_counts = recv_counts});
  const int root = call_.root;
  // Odd ranks pass nothing for an argument that is ignored.
  if (rank_ != root && rank_ % 2 == 1) {
    if (call_.collective == reduce) out = {TensorView()};
    if (call_.collective == broadcast) in = {TensorView()};
  }
  if (tamper) tamper(in, out, options);

  const bool one_tensor = call_.in_place && !tamper;
  Communicator& comm = comm_;
  switch (call_.collective) {
    case all_reduce:
      if (async)
        return one_tensor ? comm.all_reduce_async(out, options)
                          : comm.all_reduce_async(in, out, options);
      one_tensor ? comm.all_reduce(out, options) : comm.all_reduce(in, out, options);
      break;
    case broadcast:
      if (async)
        return one_tensor ? comm.broadcast_async(out, root, options)
                          : comm.broadcast_async(in, out, root, options);
      one_tensor ? comm.broadcast(out, root, options) : comm.broadcast(in, out, root, options);
      break;
    case reduce:
      if (async) return comm.reduce_async(in, out, root, options);
      comm.reduce(in, out, root, options);
      break;
    case reduce_scatter:
      if (async) return comm.reduce_scatter_async(in, out, options);
      comm.reduce_scatter(in, out, options);
      break;
    case all_gather:
      if (async) return comm.all_gather_async(in, out, options);
      comm.all_gather(in, out, options);
      break;
    case all_to_all:
      if (async) return comm.all_to_all_async(in, out, options);
      comm.all_to_all(in, out, options);
      break;
    case split:
      comm.split(0);
      break;
    default:
      if (async) return comm.barrier_async();
      comm.barrier();
  }
  return {};
}

Bytes Trial::verify() const {
  const Note note(describe());
  const Collective collective = call_.collective;
  Bytes output = output_.bytes();
  if (collective == reduce && rank_ != call_.root) {
    EXPECT(output == output_before_);
  } else {
    expect_values(decode(call_.dtype, output, output_.count()), expected());
  }
  if (collective == all_reduce || collective == all_gather || collective == broadcast) {
    ctx_.expect_shared(describe_shared(), digest(output));
  }

  if (!call_.in_place || collective == reduce_scatter) {
    Bytes kept = input_before_;
    if (call_.in_place) {
      std::ranges::copy(output, kept.data() + bytes_of(call_.dtype, sent_before(rank_, rank_)));
    }
    EXPECT(input_.bytes() == kept);
  }
  return output;
}

std::string Trial::expect_refusal(const std::vector<std::string>& words) {
  const Note note(describe());
  std::string message = ctx_.expect_refusal([&] { run(); }, words);
  if (ctx_.world().survives_refusal) {
    EXPECT(input_.bytes() == input_before_);
    EXPECT(output_.bytes() == output_before_);
  }
  check_usable(ctx_);
  return message;
}

std::string Trial::describe_shared() const {
  return concat(to_string(call_.collective), " of ", call_.parts ? "uneven" : concat(call_.count),
                " ", to_string(call_.dtype), " at ", size_, " ranks, ", to_string(call_.op), ", ",
                to_string(Format{call_.format.encoding}), ":", call_.format.block, ", root ",
                call_.root, ", seed ", call_.seed);
}

std::string Trial::describe() const {
  return concat(describe_shared(), ", ", call_.in_place ? "in place" : to_string(call_.input),
                " to ", to_string(call_.output));
}

Bytes check(Context& ctx, Communicator& comm, const Call& call) {
  Trial trial(ctx, comm, call);
  trial.run();
  return trial.verify();
}

std::vector<std::vector<int>> two_level_layouts(int size) {
  std::vector<std::vector<int>> layouts(3);
  for (int rank = 0; rank < size; ++rank) {
    layouts[0].push_back(rank / 2);
    layouts[1].push_back(rank % 2);
    layouts[2].push_back(rank < 6 && rank % 2 == 1 ? 1 : rank);
  }
  if (size < 7) layouts.pop_back();
  return layouts;
}

void check_usable(Context& ctx) {
  const Note note("the call after a refusal");
  check(ctx, {.count = 33, .seed = 99});
}

}  // namespace qccl::conformance
