// Stands in for NCCL. No peer answers, so every vote comes back as it was cast: unanimous.

#include <nccl.h>

#include <climits>

#include "gpu_cost/ledger.hpp"

using qccl::gpu_cost::Connections;
using qccl::gpu_cost::ledger;

namespace {

Connections& connections(ncclComm_t comm) { return *reinterpret_cast<Connections*>(comm); }

std::size_t bytes_of(std::size_t count, ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return count;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2 * count;
  return (type == ncclInt64 || type == ncclUint64 || type == ncclFloat64 ? 8 : 4) * count;
}

ncclResult_t collective(std::size_t count, ncclDataType_t type, ncclComm_t comm) {
  ++ledger.counts.collectives;
  ledger.counts.bytes += bytes_of(count, type);
  connections(comm).collectives = true;
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-*)

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int,
                                    ncclConfig_t* config) {
  const int most = config->maxCTAs == NCCL_CONFIG_UNDEF_INT ? INT_MAX : config->maxCTAs;
  *comm = reinterpret_cast<ncclComm_t>(&ledger.communicators.emplace_back(Connections{most}));
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  ++ledger.counts.groups;
  return ncclSuccess;
}

ncclResult_t ncclSend(const void*, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t) {
  ++ledger.counts.sends;
  ledger.counts.bytes += bytes_of(count, type);
  ledger.counts.peers.insert(peer);
  connections(comm).to.insert(peer);
  return ncclSuccess;
}

ncclResult_t ncclRecv(void*, size_t, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t) {
  ++ledger.counts.receives;
  ledger.counts.peers.insert(peer);
  connections(comm).from.insert(peer);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t,
                           ncclComm_t comm, cudaStream_t) {
  return collective(count, type, comm);
}
ncclResult_t ncclReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t, int,
                        ncclComm_t comm, cudaStream_t) {
  return collective(count, type, comm);
}
ncclResult_t ncclReduceScatter(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t,
                               ncclComm_t comm, cudaStream_t) {
  return collective(count, type, comm);
}
ncclResult_t ncclBroadcast(const void*, void*, size_t count, ncclDataType_t type, int,
                           ncclComm_t comm, cudaStream_t) {
  return collective(count, type, comm);
}
ncclResult_t ncclAllGather(const void*, void*, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t) {
  return collective(count, type, comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* state) { return *state = ncclSuccess; }
const char* ncclGetErrorString(ncclResult_t) { return ""; }
const char* ncclGetLastError(ncclComm_t) { return ""; }
ncclResult_t ncclGetUniqueId(ncclUniqueId*) { return ncclSuccess; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }

// NOLINTEND(readability-*)
