#include "qccl/gloo.hpp"

#include <gloo/rendezvous/file_store.h>

#include <filesystem>

#include "c/handles.hpp"
#include "qccl/qccl_gloo.h"

qccl_status qccl_gloo_transport(const char* directory, int rank, int size, const char* interface,
                                int64_t timeout_ms, qccl_transport** transport) {
  using namespace qccl::detail;
  return c::create(transport, [&] {
    if (!std::filesystem::is_directory(&c::given(directory, "the directory"))) {
      reject("qccl_gloo_transport: there is no directory '", directory, "'");
    }
    qccl::GlooOptions options;
    if (interface != nullptr) options.interface = interface;
    if (timeout_ms != 0) options.timeout = std::chrono::milliseconds(timeout_ms);
    const auto store = std::make_shared<gloo::rendezvous::FileStore>(directory);
    return qccl::gloo_transport(store, rank, size, options);
  });
}
