#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace qccl::detail {

/// While it lives, this thread rounds to nearest, keeps subnormals and traps nothing, whatever the
/// caller has set. It costs one register read if that is already so.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

#if defined(__x86_64__) || defined(__aarch64__)
  DefaultFloatEnvironment() {
    if (differs()) write(standard);
  }
  ~DefaultFloatEnvironment() {
    if (differs()) write(saved_);
  }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t standard = _MM_MASK_MASK;
  static constexpr std::uint64_t status_flags = _MM_EXCEPT_MASK;
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mxcsr) { _mm_setcsr(static_cast<unsigned>(mxcsr)); }
#else
  static constexpr std::uint64_t standard = 0;
  static constexpr std::uint64_t status_flags = 0;
  static std::uint64_t read() {
    std::uint64_t fpcr = 0;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
  }
  static void write(std::uint64_t fpcr) { asm volatile("msr fpcr, %0" : : "r"(fpcr) : "memory"); }
#endif
  [[nodiscard]] bool differs() const { return (saved_ & ~status_flags) != standard; }

  std::uint64_t saved_ = read();
#else
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace qccl::detail
