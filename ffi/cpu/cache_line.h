#pragma once

#include "base/basics.h"

namespace baracuda::cpu {

inline constexpr i64 kCacheLine = 64;  // bytes

}  // namespace baracuda::cpu
