#include "torch/interruptible.hpp"

#include <utility>

#include "torch/interpreter.hpp"

namespace qccl::pytorch {
namespace {

thread_local Interruptible* latest_call = nullptr;

/// Each side keeps the dispatcher's state, which PyTorch has one of for the thread.
void switch_stacks(ucontext_t& from, const ucontext_t& to) {
  const c10::impl::ForceDispatchKeyGuard kept;
  swapcontext(&from, &to);
}

}  // namespace

Interruptible::Interruptible() : outer_(std::exchange(latest_call, this)) {}

Interruptible::~Interruptible() { latest_call = outer_; }

std::exception_ptr Interruptible::run_handlers() {
  Interruptible* self = latest_call;
  if (self == nullptr || self->handlers_ == Handlers::running || !on_main_thread()) {
    return run_signal_handlers();
  }
  if (self->handlers_ == Handlers::absent) self->start_handlers();
  self->resume_handlers();
  return std::exchange(self->raised_, {});
}

void Interruptible::start_handlers() {
  if (!stacks_) stacks_ = std::make_unique_for_overwrite<Stacks>();
  ucontext_t& context = stacks_->handlers;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stacks_->memory, .ss_size = sizeof stacks_->memory};
  context.uc_link = &stacks_->call;
  const auto entry = [] {
    Interruptible& self = *latest_call;
    const c10::impl::ForceDispatchKeyGuard keys(self.callers_keys_);
    self.raised_ = run_signal_handlers();
    self.handlers_ = Handlers::absent;
  };
  makecontext(&context, entry, 0);
}

void Interruptible::resume_handlers() {
  handlers_ = Handlers::running;
  switch_stacks(stacks_->call, stacks_->handlers);
}

void Interruptible::finish_interrupted_call() {
  Interruptible* self = latest_call;
  if (self == nullptr || self->handlers_ != Handlers::running) return;
  while (!self->finished_) {
    self->handlers_ = Handlers::waiting;
    switch_stacks(self->stacks_->handlers, self->stacks_->call);
    if (const auto raised = run_signal_handlers()) std::rethrow_exception(raised);
  }
}

void Interruptible::finish() {
  finished_ = true;
  if (handlers_ == Handlers::waiting) resume_handlers();
  if (raised_) std::rethrow_exception(raised_);
}

}  // namespace qccl::pytorch
