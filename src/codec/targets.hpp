#pragma once

// Chooses the instruction sets to compile for. Include it before any header of Highway's.

#include <hwy/detect_compiler_arch.h>

// Vectors must have a size, to be members and to have operators, which rules out SVE and RVV. SSSE3
// would only add compile time.
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3)

#include <hwy/targets.h>
