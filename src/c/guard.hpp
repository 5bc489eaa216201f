#pragma once

#include <concepts>
#include <cstdlib>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <utility>

#include "qccl/qccl.h"
#include "support/text.hpp"

namespace qccl::detail::c {

/// The status of the exception that is being handled, whose message becomes the last error.
inline qccl_status report_exception() noexcept {
  try {
    throw;
  } catch (const ArgumentError& error) {
    return qccl_set_error(QCCL_ERROR_ARGUMENT, error.what());
  } catch (const TransportError& error) {
    return qccl_set_error(QCCL_ERROR_TRANSPORT, error.what());
  } catch (const TimeoutError& error) {
    return qccl_set_error(QCCL_ERROR_TIMEOUT, error.what());
  } catch (const std::bad_alloc&) {
    return qccl_set_error(QCCL_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return qccl_set_error(QCCL_ERROR_OTHER, error.what());
  } catch (...) {
    return qccl_set_error(QCCL_ERROR_OTHER, "an exception of an unknown type");
  }
}

/// Runs the body of a C function.
template <class Body>
qccl_status guard(Body body) noexcept {
  try {
    body();
    return QCCL_OK;
  } catch (...) {
    return report_exception();
  }
}

/// Throws ArgumentError for a null pointer.
template <class T>
T& given(T* pointer, std::string_view name) {
  if (pointer == nullptr) reject(name, " is null");
  return *pointer;
}

/// Runs the body of a C function that gives its caller the value that `make` returns.
template <class T, class Make>
qccl_status answer(T* result, Make make) noexcept {
  return guard([&] { given(result, "the pointer for the result") = make(); });
}

/// Runs the body of a C function that gives its caller a new handle, or null if it fails. `make`
/// runs even if there is no place for the handle, since peers may be waiting in it. They then fail
/// when what it made is destroyed.
template <class Handle, class Make>
qccl_status create(Handle** result, Make make) noexcept {
  if (result != nullptr) *result = nullptr;
  return guard([&] {
    auto made = make();
    Handle*& place = given(result, "the pointer for the result");
    if constexpr (std::same_as<Handle, qccl_list>) {  // It points into itself, so it cannot move.
      place = made.release();
    } else {
      place = new Handle{std::move(made)};
    }
  });
}

/// Runs the body of a C function that gives its caller a copy of the bytes that `make` returns, to
/// be passed to `free`.
template <class Make>
qccl_status hand_over(void** result, std::size_t* bytes, Make make) noexcept {
  return guard([&] {
    void*& copy = given(result, "the pointer for the result") = nullptr;
    std::size_t& size = given(bytes, "the pointer for the result's size");
    const auto made = make();
    size = std::span(made).size_bytes();
    copy = std::malloc(size);
    if (copy == nullptr) throw std::bad_alloc();
    std::memcpy(copy, made.data(), size);
  });
}

}  // namespace qccl::detail::c
