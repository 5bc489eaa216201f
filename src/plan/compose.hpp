#pragma once

#include <span>

#include "plan/plan.hpp"

// Plans that are made from other plans.
namespace qccl::detail {

/// A plan for one stretch of a call's input and output, which starts at these offsets.
struct SectionPlan {
  Plan plan;
  std::size_t input, output;
};

namespace plan {

/// Runs plans of one shape side by side, so that they share their round trips. A slot's `section`
/// is the number of the plan that it came from.
///
/// The bounds count only the slots of the longest plan, since short ones must not shrink its
/// chunks. The payload's footprint has to make up for the others.
Plan concatenate(Ranks ranks, std::span<const SectionPlan> sections);

/// For a reduction whose output is fp32 and whose input is not: only the input still travels raw.
void widen_results(Plan& plan);

}  // namespace plan
}  // namespace qccl::detail
