#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "settings.hpp"

namespace qccl::perf {

// Each list is names in any letter case, separated by commas, or "all". All throw ArgumentError.

std::vector<Collective> parse_collectives(std::string_view list);
std::vector<Type> parse_types(std::string_view list);
std::vector<Op> parse_ops(std::string_view list);
std::vector<NamedFormat> parse_formats(std::string_view list);

/// The list that "all" stands for.
std::string all_formats();

/// Reads a number of bytes such as "4096", "1.5k" or "64MiB". Units are binary.
std::size_t parse_bytes(std::string_view flag, std::string_view text);

std::string_view name_of(Collective collective);
std::string_view name_of(Op op);

}  // namespace qccl::perf
