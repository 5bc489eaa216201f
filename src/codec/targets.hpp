#pragma once

// Chooses the instruction sets to compile for. Include it before any header of Highway's.

#include <hwy/detect_compiler_arch.h>

// Vectors must have a size, to be members and to have operators, which rules out SVE and RVV. SSSE3
// would only add compile time. So would AVX3_DL, which -march=native selects on recent CPUs, and
// for which Highway 1.0.3 truncates 32-bit lanes to the wrong bytes.
#define HWY_DISABLED_TARGETS \
  (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | HWY_SSSE3 | HWY_AVX3_DL)

// Every 64-bit Arm has all of NEON that we use. Under a target attribute, GCC could not inline a
// vector's constructor into the implicit one of an array or struct that holds it.
#ifdef __aarch64__
#define HWY_COMPILE_ONLY_STATIC 1
#define TOOLCHAIN_MISS_SYS_AUXV_H 1  // The only switch for the attributes in Highway 1.0.
#endif

#include <hwy/targets.h>
