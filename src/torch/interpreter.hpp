#pragma once

#include <exception>
#include <functional>

// What the backend needs from Python. module.cpp defines these.
namespace qccl::pytorch {

bool on_main_thread();

/// On Python's main thread, runs the handlers of pending signals and returns what they raise, such
/// as KeyboardInterrupt. Otherwise null.
std::exception_ptr run_signal_handlers();

/// Whether the program has used CUDA. Asking CUDA itself would start it.
bool cuda_is_in_use();

/// Calls `action`, without the interpreter's lock if this thread holds it. A worker needs that lock
/// to free a tensor, so whoever waits for one must not hold it.
void without_gil(const std::function<void()>& action);

}  // namespace qccl::pytorch
