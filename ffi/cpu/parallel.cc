// Work stealing on XLA's thread pool. Tasks are grouped into chunks, and each thread owns a queue
// of consecutive chunks. It takes from the front of its own queue, and then steals from the backs
// of the others. Queues are contiguous so that one thread faults in each huge page of a fresh
// result. If several did, each would zero the page.
#include "cpu/parallel.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "cpu/cache_line.h"
#include "cpu/mailboxes.h"

namespace baracuda::cpu {
namespace {

constexpr double kThreadWork = 131072;         // less is not worth waking a thread for
constexpr double kThreadWorkInSeries = 16384;  // the thread is likely to be awake
constexpr double kChunkWork = 16384;           // the least that a thread claims at once
constexpr i64 kMostChunks = 1 << 30;
constexpr int kWakeFanOut = 2;                         // helpers that each thread wakes
constexpr std::chrono::microseconds kWakingTime{100};  // a shorter wait is not worth sleeping for
constexpr i64 kManyThreads = 8;
constexpr i64 kCachedBytesPerThread = 8 << 20;
// Waking many threads takes as long as a typical call does, so the helpers of a large job spin this
// long for the next one. Those of a small job do not, as they would only delay XLA's next op.
constexpr std::chrono::microseconds kIdleSpinTime{60};
constexpr std::chrono::microseconds kSpinTimeInSeries{200};  // it outlasts a small op of XLA's

// Aligned by hand, because an aligned allocation takes as long as a small call does.
class Scratch {
 public:
  Scratch(size_t bytes, JobHints hints) : memory_(new char[bytes + kCacheLine]) {
    std::memset(data(), 0, bytes - hints.unzeroed_bytes);
  }
  char* data() { return &memory_[-reinterpret_cast<uintptr_t>(memory_.get()) % kCacheLine]; }

 private:
  std::unique_ptr<char[]> memory_;
};

struct alignas(kCacheLine) WorkQueue {
  struct alignas(8) Chunks {
    u32 begin, end;
  };
  std::atomic<Chunks> left;
  std::atomic<bool> has_owner{false};

  // Claims a quarter of what is left, so that claims are few and the last ones small.
  Range<i64> claim(bool steals) {
    for (Chunks old = left; old.begin < old.end;) {
      const u32 count = (old.end - old.begin + 3) / 4;
      const u32 cut = steals ? old.end - count : old.begin + count;
      const Chunks front{old.begin, cut}, back{cut, old.end};
      if (left.compare_exchange_weak(old, steals ? front : back)) {
        return steals ? Range<i64>{cut, old.end} : Range<i64>{old.begin, cut};
      }
    }
    return {0, 0};
  }
};

// One call of parallel_for. The calling thread claims chunks as its helpers do, and then waits only
// for chunks that some thread has claimed. Waiting for the helpers themselves would deadlock once
// every thread of the pool is a caller.
class Job : public std::enable_shared_from_this<Job> {
 public:
  Job(xla::ffi::ThreadPool& threads, i64 workers, i64 tasks, i64 grain, size_t scratch_bytes,
      TaskBody body, JobHints hints)
      : threads_(threads),
        tasks_(tasks),
        grain_(grain),
        scratch_bytes_(scratch_bytes),
        body_(std::move(body)),
        hints_(hints),
        queues_(workers),
        unfinished_(ceil_div(tasks, grain)) {
    for (i64 i = 0; i < workers; ++i) {
      queues_[i].left = {u32(unfinished_ * i / workers), u32(unfinished_ * (i + 1) / workers)};
    }
  }

  void run_as_caller(Scratch& scratch) {
    const int wanted = queues_.size() - 1;
    helpers_to_wake_ = wanted - idle_helpers_.hand_out(shared_from_this(), wanted);
    work(scratch);
    const auto is_finished = [this] { return unfinished_ == 0; };
    if (spin_until(kWakingTime, is_finished)) return;
    std::unique_lock lock(mutex_);
    finished_.wait(lock, is_finished);
  }

 private:
  // A thread tries first for the queue that it had last time, whose data may still be in its cache.
  size_t take_queue() {
    thread_local size_t last = 0;
    for (last %= queues_.size(); queues_[last].has_owner.exchange(true);) {
      last = (last + 1) % queues_.size();
    }
    return last;
  }

  void work(Scratch& scratch) {
    const size_t own = take_queue();
    i64 claimed = 0;
    for (size_t i = 0; i < queues_.size(); ++i) {
      WorkQueue& queue = queues_[(own + i) % queues_.size()];
      for (Range<i64> chunks; !(chunks = queue.claim(i > 0)).empty(); claimed += chunks.size()) {
        if (claimed == 0) wake_helpers();  // the claim keeps the call, and so `threads_`, alive
        body_({chunks.begin * grain_, least(chunks.end * grain_, tasks_)}, scratch.data());
      }
    }
    if (claimed > 0 && (unfinished_ -= claimed) == 0) {
      const std::lock_guard lock(mutex_);
      finished_.notify_one();
    }
  }

  void wake_helpers() noexcept try {
    for (int i = 0; i < kWakeFanOut && helpers_to_wake_ > 0 && helpers_to_wake_-- > 0; ++i) {
      threads_.Schedule([job = shared_from_this()] { run_helper(job); });
    }
  } catch (const std::bad_alloc&) {
    // The threads that are already working will steal the missing helper's chunks.
  }

  void help() try {
    if (unfinished_ == 0) return;
    Scratch scratch(scratch_bytes_, hints_);
    work(scratch);
  } catch (const std::bad_alloc&) {
    // This helper claimed nothing.
  }

  static void run_helper(std::shared_ptr<Job> job) {
    while (job) {
      job->help();
      const bool is_in_series = job->hints_.is_in_series;
      if (!is_in_series && i64(job->queues_.size()) < kManyThreads) return;
      job.reset();
      job = idle_helpers_.wait(is_in_series ? kSpinTimeInSeries : kIdleSpinTime);
    }
  }

  static inline Mailboxes<std::shared_ptr<Job>> idle_helpers_;

  xla::ffi::ThreadPool& threads_;
  const i64 tasks_, grain_;
  const size_t scratch_bytes_;
  const TaskBody body_;
  const JobHints hints_;
  std::vector<WorkQueue> queues_;
  std::atomic<i64> helpers_to_wake_{0};
  // Without a gap, each count would take the fields above out of all caches.
  [[maybe_unused]] char gap_[kCacheLine];
  std::atomic<i64> unfinished_;
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

bool is_worth_reading_ahead(i64 bytes, i64 threads) {
  return threads < kManyThreads || bytes > threads * kCachedBytesPerThread;
}

void parallel_for(xla::ffi::ThreadPool& threads, i64 tasks, double work, size_t scratch_bytes,
                  TaskBody body, JobHints hints) {
  Scratch scratch(scratch_bytes, hints);
  const double thread_work = hints.is_in_series ? kThreadWorkInSeries : kThreadWork;
  const i64 workers =
      least<double>(least<i64>(threads.num_threads(), tasks), tasks * work / thread_work);
  if (workers <= 1) return body({0, tasks}, scratch.data());
  const i64 grain =
      greatest<i64>(least(kChunkWork, thread_work / 4) / work, ceil_div(tasks, kMostChunks));
  std::make_shared<Job>(threads, workers, tasks, grain, scratch_bytes, std::move(body), hints)
      ->run_as_caller(scratch);
}

}  // namespace baracuda::cpu
