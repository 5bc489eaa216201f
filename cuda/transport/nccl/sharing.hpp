#pragma once

#include <cstdlib>
#include <string>

namespace qccl::detail {

/// For tests and benchmarks with more ranks than GPUs. NCCL refuses two ranks on one GPU of one
/// host, so this makes it take the process for a host of its own, which it reaches over loopback
/// sockets. Call it before the process's first NCCL call.
inline void pose_as_own_host(int rank) {
  const std::string host = "qccl-rank-" + std::to_string(rank);
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("NCCL_HOSTID", host.c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
  // These would find that the two hosts are one fabric, and then the duplicate GPU.
  setenv("NCCL_MNNVL_ENABLE", "0", 1);
  setenv("NCCL_NVLS_ENABLE", "0", 1);
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace qccl::detail
