// No c10d operator has a kernel for quantized tensors, so they fail before any backend sees them.
// These kernels pass them on, to a qccl group only: Gloo would move the codes and drop the scales.

#include <torch/library.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace qccl::pytorch {
namespace {

template <c10::DeviceType device>
void pass_to_backend(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto group = torch::jit::peek(*stack, schema.argumentIndexWithName("process_group").value(),
                                      schema.arguments().size())
                         .toCustomClass<c10d::ProcessGroup>();
  const std::string backend = group->getBackend(device)->getBackendName();
  TORCH_CHECK_NOT_IMPLEMENTED(backend == "qccl", "Could not run '", schema.name(),
                              "' on a quantized tensor: that needs the qccl backend, and this "
                              "group's is ",
                              backend);
  const auto dense = device == at::kCPU ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA;
  op.redispatchBoxed(c10::DispatchKeySet(dense), stack);
}

template <c10::DeviceType device>
void add_kernels(torch::Library& library) {
  for (const char* op :
       {"allgather_", "allreduce_", "broadcast_", "send", "recv_", "recv_any_source_"}) {
    library.impl(op, torch::CppFunction::makeFromBoxedFunction<&pass_to_backend<device>>());
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(c10d, QuantizedCPU, library) { add_kernels<at::kCPU>(library); }
TORCH_LIBRARY_IMPL(c10d, QuantizedCUDA, library) { add_kernels<at::kCUDA>(library); }

}  // namespace qccl::pytorch
