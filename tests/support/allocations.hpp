#pragma once

#include <cstddef>

/// The bytes that operator new has been asked for since the last call.
std::size_t take_allocated_bytes();

/// From now on, operator new throws std::bad_alloc rather than hand out a block above `bytes`.
void limit_allocations(std::size_t bytes);
