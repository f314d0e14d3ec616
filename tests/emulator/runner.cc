// Runs the kernels of one call. It reads buffers and launches from standard input, in the form that
// kernels.py writes, and then writes the buffers to standard output.
//
// Blocks run one at a time, and those of a cluster take turns between its barriers. Each thread is
// a fibre, which runs until it ends or must wait, and a warp goes as far as it can before the next
// one starts. So a thread gets as far ahead of the others as the barriers allow.
#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "block.h"

Coordinates threadIdx, blockIdx, gridDim;
void* dynamic_shared_memory;

namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024, kMostBlocks = 8;
constexpr size_t kStackBytes = 256 << 10, kAlignment = 16;

void require(bool holds, const char* otherwise) {
  if (holds) return;
  std::fprintf(stderr, "%s (block %u)\n", otherwise, blockIdx.x);
  std::_Exit(1);
}

bool is_reversed;  // the order of blocks, warps and lanes
unsigned char garbage;

unsigned nth(unsigned i, unsigned count) { return is_reversed ? count - 1 - i : i; }

// Fibres. swapcontext would make a system call for each switch, so a ucontext only starts them.

using Place = void* [5];
enum class State { kReady, kAtShuffle, kAtBarrier, kAtClusterBarrier, kEnded };

struct Thread {
  Place place;
  bool has_stack;
  State state;
  const void* barrier;  // the address of the call
  unsigned offered, partner, received;
} threads_by_rank[kMostBlocks][kMostThreads], *threads;  // of the running block

Place scheduler;
void (*kernel)(const void*);
const void* kernel_arguments;

[[gnu::noipa]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void wait(State state) {
  threads[threadIdx.x].state = state;
  if (!__builtin_setjmp(threads[threadIdx.x].place)) jump(scheduler);
}

// A fibre serves the same thread of every block.
void fibre() {
  while (true) {
    kernel(kernel_arguments);
    wait(State::kEnded);
  }
}

void start_fibre() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = kStackBytes;
  context.uc_stack.ss_sp =
      mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  makecontext(&context, fibre, 0);
  setcontext(&context);
}

[[gnu::noipa]] void resume(unsigned thread) {
  threadIdx.x = thread;
  if (__builtin_setjmp(scheduler)) return;
  if (threads[thread].has_stack) jump(threads[thread].place);
  threads[thread].has_stack = true;
  start_fibre();
}

// Runs the lanes until each has ended or is at a barrier.
void run_warp(unsigned first, unsigned count) {
  Thread* const lanes = threads + first;
  while (true) {
    unsigned shuffling = 0;
    for (unsigned i = 0; i < count; ++i) {
      const unsigned lane = nth(i, count);
      if (lanes[lane].state < State::kAtClusterBarrier) resume(first + lane);
      shuffling += lanes[lane].state == State::kAtShuffle;
    }
    if (shuffling == 0) return;
    require(shuffling == kWarp, "only part of a warp reached a shuffle");
    for (unsigned i = 0; i < kWarp; ++i) lanes[i].received = lanes[lanes[i].partner].offered;
  }
}

// As on a GPU, a barrier does not wait for threads that have ended.
// It returns whether the block stopped at a barrier of its cluster.
bool run_block(unsigned count) {
  for (unsigned i = 0; i < count; ++i) threads[i].state = State::kReady;
  const unsigned warps = (count + kWarp - 1) / kWarp;
  const void* barrier;
  do {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = nth(i, warps) * kWarp;
      run_warp(first, std::min(kWarp, count - first));
    }
    barrier = nullptr;
    for (unsigned i = 0; i < count; ++i) {
      if (threads[i].state != State::kAtBarrier) continue;
      require(!barrier || barrier == threads[i].barrier, "threads wait at different barriers");
      barrier = threads[i].barrier;
    }
  } while (barrier);
  for (unsigned i = 1; i < count; ++i) {
    require(threads[i].state == threads[0].state,
            "only part of a block reached a cluster's barrier");
  }
  return threads[0].state == State::kAtClusterBarrier;
}

// The input: numbers of 64 bits, and runs of bytes that follow their length.

uint64_t read_number() {
  uint64_t number;
  require(std::fread(&number, sizeof number, 1, stdin) == 1, "the input ends early");
  return number;
}

struct Bytes {
  char* data;
  size_t size;
};

// The allocation ends with the last byte, so AddressSanitizer sees any access past it.
Bytes allocate(size_t size, size_t misalignment = 0) {
  void* start;
  require(posix_memalign(&start, kAlignment, misalignment + size) == 0, "out of memory");
  std::memset(start, garbage, misalignment);
  return {static_cast<char*>(start) + misalignment, size};
}

Bytes read_bytes(size_t misalignment = 0) {
  const Bytes bytes = allocate(read_number(), misalignment);
  require(std::fread(bytes.data, 1, bytes.size, stdin) == bytes.size, "the input ends early");
  return bytes;
}

struct Buffer {
  uint64_t placeholder;  // the address that the planner was given
  Bytes bytes;
};

void relocate(Bytes arguments, const std::vector<Buffer>& buffers) {
  for (size_t at = 0; at + 8 <= arguments.size; at += 8) {
    for (const Buffer& buffer : buffers) {
      if (std::memcmp(arguments.data + at, &buffer.placeholder, 8) != 0) continue;
      std::memcpy(arguments.data + at, &buffer.bytes.data, 8);
    }
  }
}

// A kernel's only variables in .bss are its __shared__ ones. The running block has them there, and
// the others of its cluster have copies. AddressSanitizer's red zones lie between the variables, so
// its memcpy would object.
char* const* bss_bounds;
std::vector<char> static_shared_by_rank[kMostBlocks];
unsigned running_rank;

void copy_bytes(volatile char* to, const volatile char* from) {
  for (long i = 0; i < bss_bounds[1] - bss_bounds[0]; ++i) to[i] = from[i];
}

void run_cluster(unsigned first, unsigned blocks, unsigned block_threads) {
  for (unsigned rank = 0; rank < blocks; ++rank) {
    static_shared_by_rank[rank].assign(bss_bounds[1] - bss_bounds[0], garbage);
  }
  unsigned waiting;
  do {
    waiting = 0;
    for (unsigned i = 0; i < blocks; ++i) {
      running_rank = nth(i, blocks);
      blockIdx.x = first + running_rank;
      threads = threads_by_rank[running_rank];
      copy_bytes(bss_bounds[0], static_shared_by_rank[running_rank].data());
      waiting += run_block(block_threads);
      if (blocks > 1) copy_bytes(static_shared_by_rank[running_rank].data(), bss_bounds[0]);
    }
    require(waiting == 0 || waiting == blocks, "only part of a cluster reached its barrier");
  } while (waiting > 0);
}

void run_launch(const std::vector<Buffer>& buffers) {
  void* const library = dlopen(read_bytes().data, RTLD_NOW);
  require(library, dlerror());
  const unsigned blocks = read_number(), block_threads = read_number(), cluster = read_number();
  require(blocks > 0 && block_threads > 0 && block_threads <= kMostThreads,
          "no GPU takes the grid");
  require(cluster <= kMostBlocks && blocks % cluster == 0, "no GPU takes the clusters");
  const Bytes shared = allocate(read_number()), arguments = read_bytes();
  relocate(arguments, buffers);
  kernel = reinterpret_cast<decltype(kernel)>(dlsym(library, "enter"));
  kernel_arguments = arguments.data;
  dynamic_shared_memory = shared.data;
  bss_bounds = static_cast<char**>(dlsym(library, "bss_bounds"));
  gridDim.x = blocks;
  for (unsigned i = 0; i < blocks / cluster; ++i) {
    std::memset(shared.data, garbage, shared.size);
    run_cluster(nth(i, blocks / cluster) * cluster, cluster, block_threads);
  }
}

}  // namespace

void require_aligned(const void* address, unsigned bytes) {
  require(reinterpret_cast<uintptr_t>(address) % bytes == 0, "a load or store is misaligned");
}

void __syncthreads() {
  threads[threadIdx.x].barrier = __builtin_return_address(0);
  wait(State::kAtBarrier);
}

void* memory_of_thread() {
  constexpr size_t kBytes = 64 << 10;
  static void* memories[kMostThreads];
  void*& own = memories[threadIdx.x];
  return own ? own : own = std::calloc(kBytes, 1);
}

void sync_cluster() { wait(State::kAtClusterBarrier); }

void* in_block(unsigned rank, void* shared_variable) {
  if (rank == running_rank) return shared_variable;
  return &static_shared_by_rank[rank].at(static_cast<char*>(shared_variable) - bss_bounds[0]);
}

unsigned __shfl_xor_sync(unsigned lanes, unsigned word, int lane_mask) {
  require(lanes == ~0u && unsigned(lane_mask) < kWarp,
          "only shuffles of a whole warp are emulated");
  Thread& thread = threads[threadIdx.x];
  thread.offered = word;
  thread.partner = threadIdx.x % kWarp ^ lane_mask;
  wait(State::kAtShuffle);
  return thread.received;
}

int main() {
  is_reversed = read_number();
  garbage = read_number();
  std::vector<Buffer> buffers(read_number());
  for (Buffer& buffer : buffers) {
    buffer.placeholder = read_number();
    buffer.bytes = read_bytes(buffer.placeholder % kAlignment);
  }
  for (uint64_t launches = read_number(); launches > 0; --launches) run_launch(buffers);
  for (const Buffer& buffer : buffers) std::fwrite(buffer.bytes.data, 1, buffer.bytes.size, stdout);
}
