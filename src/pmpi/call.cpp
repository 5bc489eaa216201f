#include "pmpi/call.hpp"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <new>
#include <optional>
#include <utility>

#include "pmpi/connections.hpp"
#include "pmpi/datatypes.hpp"
#include "qccl/error.hpp"

namespace qccl::detail::pmpi {
namespace {

/// qccl sends a message to every peer. With less than this for each, MPI's trees are quicker. The
/// small collectives that connecting makes come back through this library, and pass for that
/// reason.
constexpr std::size_t least_bytes_a_rank = std::size_t{16} << 10;
/// A reduction this large takes MPI extra passes over memory, so timing it would only cost time.
constexpr std::size_t surely_quicker_bytes = std::size_t{32} << 20;
/// Within one host, a smaller part is copied sooner than it is encoded.
constexpr std::size_t least_lossy_part_on_a_host = std::size_t{256} << 10;
constexpr std::size_t remembered_refusals = 32;

/// What all ranks know of a call, whatever their buffers.
struct Signature {
  Collective collective;
  std::size_t bytes;
  /// Ranks may differ in the datatypes of a call that only moves values, so there it is a guess.
  DType dtype = DType::float32;
  Op op = Op::sum;
};

Format format_for(const Connection& connection, const Signature& call) {
  // A lossy broadcast would have to change the root's buffer, which may be read-only, or else leave
  // the root with other values than the rest.
  if (call.collective == Collective::broadcast) return exact;
  const bool one_host = connection.comm.round_trip().count() == 0;
  const bool small = call.bytes / connection.comm.size() < least_lossy_part_on_a_host;
  return one_host && small && !reduces(call.collective) ? exact : connection.format;
}

/// Whether MPI would give the same values as qccl. Only then may a clock choose between them.
bool same_result(const Communicator& comm, const Signature& call, Format format) {
  const auto& [collective, bytes, dtype, op] = call;
  const bool lossy = format != exact &&
                     comm.why_exact(collective, dtype, op, format, bytes, Device::cpu) == nullptr;
  if (lossy) return false;
  if (!reduces(collective)) return true;
  const bool compares = op == Op::min || op == Op::max;
  // Three floats round by the order in which they meet, and MPI's MIN and MAX may drop a NaN.
  if (dtype == DType::float32 || dtype == DType::float64) return comm.size() == 2 && !compares;
  // Open MPI 4.1 saturates narrow sums, and compares some unsigned numbers as signed.
  const bool is_unsigned = dtype == DType::uint32 || dtype == DType::uint64;
  return bits_of(dtype) >= 32 && !(is_unsigned && compares);
}

}  // namespace

Call::Call(MPI_Comm comm, std::function<int()> on_mpi) : comm_(comm), on_mpi_(std::move(on_mpi)) {
  int inter = 1;
  if (comm != MPI_COMM_NULL) PMPI_Comm_test_inter(comm, &inter);
  if (inter != 0) return;
  PMPI_Comm_rank(comm, &rank_);
  PMPI_Comm_size(comm, &size_);
}

template <class Step>
int Call::guard(Step step) const {
  try {
    step();
    return MPI_SUCCESS;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "qccl rank %d: %s\n", rank_, error.what());
    const bool bad_setting = dynamic_cast<const ArgumentError*>(&error) != nullptr;
    const int code = bad_setting ? MPI_ERR_ARG : MPI_ERR_OTHER;
    PMPI_Comm_call_errhandler(comm_, code);
    return code;
  }
}

int Call::run(Collective collective, MPI_Count count, MPI_Datatype type, MPI_Op mpi_op,
              const Function& body) const {
  if (size_ < 2) return on_mpi_();
  Signature call{collective, signature_bytes(count, type)};
  if (call.bytes < least_bytes_a_rank * static_cast<std::size_t>(size_)) return on_mpi_();
  if (reduces(collective)) {
    const std::optional<Op> op = op_of(mpi_op);
    call.dtype = plain_dtype(type).value_or(DType::byte);
    if (!op || call.dtype == DType::byte) return on_mpi_();
    call.op = *op;
  }

  Connection* connection = nullptr;
  if (const int code = guard([&] { connection = connection_of(comm_); })) return code;
  if (connection == nullptr) return on_mpi_();
  // Programs repeat their calls, and a refusal takes longer than a small one.
  auto& refused = connection->refused;
  const std::pair kind(collective, call.bytes);
  if (std::ranges::count(refused, kind) != 0) return on_mpi_();

  const Format format = format_for(*connection, call);
  const auto on_qccl = [&] {
    bool accepted = true;
    const int code = guard([&] {
      try {
        body(connection->comm, {.op = call.op, .format = format});
      } catch (const ArgumentError&) {
        accepted = false;
        if (refused.size() == remembered_refusals) refused.pop_front();
        refused.push_back(kind);
      } catch (const std::bad_alloc&) {
        connection->comm.abort("out of memory");  // Or the peers would wait for ever.
        throw;
      }
    });
    return accepted ? code : on_mpi_();
  };
  const bool sure = reduces(collective) && call.bytes >= surely_quicker_bytes;
  if (sure || !same_result(connection->comm, call, format)) return on_qccl();
  Race& race = connection->races[{collective, static_cast<int>(std::bit_width(call.bytes))}];
  return race.run(comm_, call.bytes, on_qccl, on_mpi_);
}

}  // namespace qccl::detail::pmpi
