#pragma once

// The whole core. Transports with a dependency have headers of their own.

#include "qccl/communicator.hpp"
#include "qccl/delta.hpp"
#include "qccl/encode.hpp"
#include "qccl/error.hpp"
#include "qccl/pack.hpp"
