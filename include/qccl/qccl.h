#pragma once

// The core, for C99 and for C++ before C++20; docs/c.md is the guide. Each function has the
// contract of its C++ twin. Transports with a dependency have headers of their own.

#include "qccl/c/collectives.h"
#include "qccl/c/communicator.h"
#include "qccl/c/functions.h"
#include "qccl/c/quantized_collectives.h"
#include "qccl/c/status.h"
#include "qccl/c/tensor.h"
