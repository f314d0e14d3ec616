// The pooling kernels, which kernels.cc compiles for each vector width.
#pragma once

#include "cpu/instruction_set.h"
#include "cpu/read_ahead.h"
#include "ops/pool/cpu/tasks.h"

namespace baracuda::cpu {

struct PoolKernels {
  void (*pool_lines)(const PoolCall&, const LinePlan&, Range<i64> tasks, Pieces, void* scratch);
  void (*pool_backward)(const PoolCall&, const TilePlan&, Range<i64> tasks, void* scratch);
  // Row r of `from` becomes column r of `to`.
  void (*transpose)(Table from, i64 rows, i64 columns, int element_bytes, Table to, ReadAhead);
};

BARACUDA_DECLARE_FOR_EACH_WIDTH(extern const PoolKernels kPoolKernels)

BARACUDA_INLINE const PoolKernels& pool_kernels() { return BARACUDA_FOR_THIS_CPU(kPoolKernels); }

}  // namespace baracuda::cpu
