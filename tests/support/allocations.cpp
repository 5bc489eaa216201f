#include "support/allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::size_t> allocated{0};
std::atomic<std::size_t> largest{SIZE_MAX};

void* allocate(std::size_t bytes, std::size_t alignment) {
  allocated += bytes;
  if (bytes > largest) throw std::bad_alloc();
  void* memory = nullptr;
  if (posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

std::size_t take_allocated_bytes() { return allocated.exchange(0); }
void limit_allocations(std::size_t bytes) { largest = bytes; }

// NOLINTBEGIN(*-no-malloc, *-owning-memory, *-named-parameter, *-inconsistent-declaration-*)
void* operator new(std::size_t bytes) { return allocate(bytes, 0); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc, *-owning-memory, *-named-parameter, *-inconsistent-declaration-*)
