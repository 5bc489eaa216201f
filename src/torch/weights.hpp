#pragma once

#include <map>
#include <memory>
#include <string>
#include <utility>

#include "qccl/delta.hpp"
#include "torch/backend.hpp"

// Weight deltas of state dicts, which python/qccl/_weights.py has taken apart.
namespace qccl::pytorch {

using StateParts = std::map<std::string, std::vector<Codes>>;

/// A uint8 tensor on the host.
at::Tensor delta_between(const StateParts& before, const StateParts& after);
void apply_delta_to(const StateParts& state, const at::Tensor& delta);

/// A collective, which every rank refuses unless each one's `fault` is empty. Returns the report's
/// sent and mended bytes.
std::pair<std::size_t, std::size_t> update_weights(std::shared_ptr<WeightSync> sync,
                                                   Backend& backend, StateParts state, int source,
                                                   const std::string& fault);

}  // namespace qccl::pytorch
