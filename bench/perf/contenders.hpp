#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "qccl/transport.hpp"
#include "settings.hpp"
#include "world.hpp"

namespace qccl::perf {

/// A plain, out-of-place collective. The root of a broadcast only reads `input`.
struct PlainCall {
  Collective collective;
  DType dtype;
  Op op;
  int root;
  /// Elements in one rank's part if the collective has parts, or else in the whole buffer.
  std::size_t count;
  void* input;
  /// Has room for all parts, even in reduce_scatter.
  void* output;
  Stream stream;
};

/// A transport, with the collectives that a user would otherwise call on it.
struct Contenders {
  std::unique_ptr<Transport> transport;
  std::string baseline_name = "qccl exact";
  /// Starts all these calls, and then waits for them. If empty, the baseline is qccl's exact call.
  std::function<void(std::span<const PlainCall>)> baseline;
  /// Where the baseline's tensors are.
  Device device = Device::cpu;
  /// If set, sends each peer `bytes`, and then as many again: the transfers of an all_reduce with
  /// nothing else.
  std::function<void(const PlainCall&, std::size_t bytes)> bare_exchange;
};

/// Called on all ranks together.
using Connect = Contenders (*)(World& world, const Settings& settings);

/// For ranks that are threads.
Contenders connect_local(World& world, const Settings& settings);

// Each is null in a build without that transport.
extern const Connect connect_mpi;
extern const Connect connect_gloo;
extern const Connect connect_nccl;

/// Calls `use` with a value of the C++ type in which a baseline reduces `dtype`. Neither MPI nor
/// Gloo has fast 16-bit floats, so those add as integers: the same bytes, at no greater cost.
template <class Use>
auto with_plain_type(DType dtype, Use use) {
  switch (dtype) {
    case DType::float32:
      return use(float{});
    case DType::float64:
      return use(double{});
    default:
      break;
  }
  switch (bytes_of(dtype)) {
    case 1:
      return use(std::uint8_t{});
    case 2:
      return use(std::uint16_t{});
    case 4:
      return use(std::uint32_t{});
    default:
      return use(std::uint64_t{});
  }
}

}  // namespace qccl::perf
