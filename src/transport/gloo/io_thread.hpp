#pragma once

#include <gloo/transport/device.h>

namespace qccl::detail {

/// Blocks SIGPIPE in the I/O thread of a TCP device, and keeps it from preempting other threads.
/// Other devices are left alone.
void prepare_io_thread(gloo::transport::Device& device);

}  // namespace qccl::detail
