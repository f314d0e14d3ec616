#include "cpu/parallel.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <utility>
#include <vector>

namespace baracuda::cpu {
namespace {

constexpr i64 kChunkWork = 131072;  // for each claim of tasks; less is not worth a thread
constexpr std::chrono::microseconds kWakingTime{100};  // a shorter wait is not worth sleeping for

struct alignas(64) CacheLine {
  char bytes[64];
};
using Scratch = std::vector<CacheLine>;

Scratch allocate(size_t bytes) { return Scratch(bytes / sizeof(CacheLine) + 1); }

// The caller claims chunks like any helper and waits only for chunks that someone has claimed.
// Waiting for the helpers themselves would deadlock once every pool thread is a caller.
struct Job {
  i64 tasks, grain;
  TaskBody body;
  std::atomic<i64> next{0};
  std::mutex mutex;
  std::condition_variable finished;
  std::atomic<i64> done{0};

  void work(Scratch& scratch) {
    i64 mine = 0;
    for (i64 begin; (begin = next.fetch_add(grain)) < tasks;) {
      const Range<i64> chunk{begin, least(begin + grain, tasks)};
      body(chunk, scratch.data());
      mine += chunk.size();
    }
    std::lock_guard lock(mutex);
    done += mine;
    if (done == tasks) finished.notify_one();
  }

  void help(size_t scratch_bytes) try {
    if (next.load() >= tasks) return;
    Scratch scratch = allocate(scratch_bytes);
    work(scratch);
  } catch (const std::bad_alloc&) {
    // This helper claimed nothing, so the caller does its share.
  }
};

}  // namespace

void parallel_for(xla::ffi::ThreadPool& threads, i64 tasks, double work, size_t scratch_bytes,
                  TaskBody body) {
  Scratch scratch = allocate(scratch_bytes);
  const i64 grain = greatest(1.0, kChunkWork / work);
  const i64 helpers = least<i64>(threads.num_threads(), tasks / grain) - 1;
  if (helpers <= 0) return body({0, tasks}, scratch.data());

  auto job = std::make_shared<Job>();
  job->tasks = tasks;
  job->grain = grain;
  job->body = std::move(body);
  for (i64 i = 0; i < helpers; ++i) {
    threads.Schedule([job, scratch_bytes] { job->help(scratch_bytes); });
  }
  job->work(scratch);
  const auto patience = std::chrono::steady_clock::now() + kWakingTime;
  while (job->done < tasks && std::chrono::steady_clock::now() < patience)
    std::this_thread::yield();
  std::unique_lock lock(job->mutex);
  job->finished.wait(lock, [&] { return job->done == tasks; });
}

}  // namespace baracuda::cpu
