#pragma once

#include <map>
#include <string>
#include <variant>

#include "base/basics.h"

namespace baracuda::cpu {

// What a planner chose for a call, as named facts. Tests assert them. An op reads them from the
// same plan that running the call would use, and running never builds a Path.
using Path = std::map<std::string, std::variant<i64, std::string>>;

}  // namespace baracuda::cpu
