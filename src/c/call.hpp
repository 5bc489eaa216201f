#pragma once

#include <memory>
#include <new>
#include <span>
#include <string>
#include <vector>

#include "c/convert.hpp"
#include "c/handles.hpp"

// How the C API makes a call that other ranks take part in.
//
// A rank with a bad argument must still make its call, or its peers would wait for it. So whatever
// cannot be put into C++ terms becomes a rejected view, which fails the call on all ranks.

struct qccl_request {
  /// The call's rejected views point to it.
  std::string defect;
  qccl::Request request;
};

namespace qccl::detail::c {

/// A C array of tensors.
template <class Tensor>
struct Array {
  const Tensor* first;
  std::size_t count;
};
using Dense = Array<qccl_tensor>;
using Quantized = Array<qccl_quantized>;

/// One call's arguments, in C++ terms.
class Arguments {
 public:
  /// `defect` outlives the call.
  Arguments(const Communicator& comm, const qccl_options* c_options, std::string& defect)
      : defect_(defect) {
    if (c_options == nullptr) return;
    const auto counts = [&](const std::size_t* first) {
      return std::span(first, first != nullptr ? static_cast<std::size_t>(comm.size()) : 0);
    };
    options = {.op = to_enum<Op>(c_options->op),
               .feedback = c_options->feedback,
               .send_counts = counts(c_options->send_counts),
               .recv_counts = counts(c_options->recv_counts),
               .stream = c_options->stream,
               .counted = !c_options->uncounted,
               .equalizer = c_options->equalizer};
    attempt([&] { options.format = format_of(c_options->format); });
  }

  /// If `check` throws, every tensor that is converted later is rejected with its message.
  template <class Check>
  void attempt(Check check) {
    try {
      check();
    } catch (const ArgumentError& error) {
      defect_ = std::string("is refused: ") + error.what();
    }
  }

  bool rejected() const { return !defect_.empty(); }
  TensorView rejection() const { return TensorView::rejected(defect_.c_str()); }

  std::vector<TensorView> operator()(Dense list) const {
    return rejected() ? std::vector{rejection()} : views_of(list.first, list.count);
  }
  std::vector<QuantizedView> operator()(Quantized list) const {
    if (rejected()) return {QuantizedView{.data = rejection()}};
    return views_of(list.first, list.count);
  }
  QuantizedView operator()(const qccl_quantized* one) const {
    return rejected() ? QuantizedView{.data = rejection()} : view_of(one);
  }
  int operator()(int rank) const { return rank; }

  Options options;

 private:
  std::string& defect_;
};

/// Runs `body` on the communicator and the call's Arguments.
template <class Body>
void with_peers(qccl_comm* handle, const qccl_options* options, std::string& defect, Body body) {
  Communicator& comm = communicator(handle);
  try {
    Arguments arguments(comm, options, defect);
    body(comm, arguments);
  } catch (const std::bad_alloc&) {
    comm.abort("out of memory");
    throw;
  }
}

/// A Communicator's method and its `_async` twin, as one function object.
#define QCCL_METHOD(name)                                              \
  [](Communicator& comm, Request* request, const auto&... arguments) { \
    if (request == nullptr) return comm.name(arguments...);            \
    *request = comm.name##_async(arguments...);                        \
  }

/// Makes a call whose `operands` are its tensors and then any root or peer.
template <class Method, class... Operands>
qccl_status call(Method method, qccl_comm* handle, const qccl_options* options,
                 qccl_request** result, Operands... operands) noexcept {
  if (result != nullptr) *result = nullptr;
  return guard([&] {
    qccl_request blocking;
    auto made = result != nullptr ? std::make_unique<qccl_request>() : nullptr;
    with_peers(handle, options, (made ? *made : blocking).defect, [&](auto& comm, auto& convert) {
      method(comm, made ? &made->request : nullptr, convert(operands)..., convert.options);
    });
    if (made) *result = made.release();
  });
}

/// Makes a blocking call that gives its caller a new handle, which `body` returns.
template <class Handle, class Body>
qccl_status call_for(Handle** result, qccl_comm* handle, const qccl_options* options,
                     Body body) noexcept {
  if (result != nullptr) *result = nullptr;
  return guard([&] {
    std::string defect;
    with_peers(handle, options, defect, [&](Communicator& comm, Arguments& arguments) {
      arguments.attempt([&] { given(result, "the pointer for the result"); });
      // If there is no such pointer, the rejection makes this throw first.
      Handle* const made = body(comm, arguments);
      *result = made;
    });
  });
}

}  // namespace qccl::detail::c
