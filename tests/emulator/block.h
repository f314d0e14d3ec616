// What the runner offers to a kernel.
#pragma once

struct Coordinates {
  unsigned x;
};

extern "C" {
extern Coordinates threadIdx, blockIdx, gridDim;
extern void* dynamic_shared_memory;

void require_aligned(const void* address, unsigned bytes);
void __syncthreads();
void* memory_of_thread();  // 64 KiB that start as zeros
void sync_cluster();
void* in_block(unsigned rank, void* shared_variable);
unsigned __shfl_xor_sync(unsigned lanes, unsigned word, int lane_mask);
}
