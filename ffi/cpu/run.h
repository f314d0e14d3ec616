// The CPU backend. A call must have a result.
#pragma once

#include "handlers/chain_call.h"
#include "handlers/pool_call.h"
#include "handlers/reduce_call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

void run(const PoolCall& call, xla::ffi::ThreadPool& threads);
void run(const UnpoolCall& call, xla::ffi::ThreadPool& threads);
void run(const ReduceCall& call, xla::ffi::ThreadPool& threads);
void run(const ApplyCall& call, xla::ffi::ThreadPool& threads);
void run(const MatmulCall& call, xla::ffi::ThreadPool& threads);

}  // namespace baracuda::cpu
