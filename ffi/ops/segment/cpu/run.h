#pragma once

#include "cpu/path.h"
#include "ops/segment/call.h"
#include "xla/ffi/api/ffi.h"

namespace baracuda::cpu {

// Each call must have a result.

void run_group(const GroupCall& call, xla::ffi::ThreadPool& threads);
Path group_path(const GroupCall& call, i64 threads);

void reduce_segments(const SegmentCall& call, xla::ffi::ThreadPool& threads);
Path segments_path(const SegmentCall& call, i64 threads);

void reduce_fused_segments(const FusedSegmentCall& call, xla::ffi::ThreadPool& threads);
Path fused_segments_path(const FusedSegmentCall& call, i64 threads);

void softmax_segments(const SoftmaxCall& call, xla::ffi::ThreadPool& threads);
Path softmax_path(const SoftmaxCall& call, i64 threads);

void find_extremes(const SegmentCall& call, xla::ffi::ThreadPool& threads);
Path extremes_path(const SegmentCall& call, i64 threads);

void spread_segments(const SegmentCall& call, xla::ffi::ThreadPool& threads);
Path spread_path(const SegmentCall& call, i64 threads);

}  // namespace baracuda::cpu
