#include "engine/executor.hpp"

#include "engine/overlap.hpp"
#include "engine/window.hpp"

namespace qccl::detail {

Task execute(CallContext& context, const Plan& plan, Payload& payload, const Agreement* carrier) {
  if (plan.longest == 0) co_return;
  Pipeline pipeline(context, plan, payload, carrier);
  if (Overlap* overlap = context.overlap()) {
    co_await overlap->run(context, pipeline);
  } else {
    Pipeline* const alone = &pipeline;
    Window window({&alone, 1});
    co_await window.advance(context);
  }
  pipeline.finish();
}

}  // namespace qccl::detail
