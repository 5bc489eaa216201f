#pragma once

#include <cstddef>

/// The bytes that operator new has handed out since the last call.
std::size_t take_allocated_bytes();
