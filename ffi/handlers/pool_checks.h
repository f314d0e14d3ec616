// Turns requests into calls. docs/design.md lists each target's buffers and attributes.
#pragma once

#include "handlers/pool_call.h"
#include "handlers/request.h"

namespace baracuda {

// The attributes that say which pool a call is. The max and average targets imply them.
struct PoolKind {
  std::string_view op;
  Placement placement;
  Saved saves;
  bool propagate_nan;
  bool has_winners = false;
};

PoolKind read_pool_kind(const Attributes& attributes);
PoolCall read_pool_call(Pass pass, const PoolKind& kind, Request& request);
UnpoolCall read_unpool_call(Pass pass, Request& request);

}  // namespace baracuda
