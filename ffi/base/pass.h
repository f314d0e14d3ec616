#pragma once

namespace baracuda {

enum class Pass { kForward, kBackward };

}  // namespace baracuda
