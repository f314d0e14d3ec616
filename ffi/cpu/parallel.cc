// Each thread works through a contiguous share of the tasks, then takes from the ends of the
// others'. So a huge page of a fresh result is faulted in by one thread, not zeroed by several.
#include "cpu/parallel.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "cpu/benches.h"

namespace baracuda::cpu {
namespace {

constexpr double kThreadWork = 131072;  // less is not worth waking a thread for
constexpr double kChunkWork = 16384;    // the least that a thread claims at once
constexpr i64 kMostChunks = 1 << 30;
constexpr int kInvitations = 2;                        // that each thread passes on
constexpr std::chrono::microseconds kWakingTime{100};  // a shorter wait is not worth sleeping for
constexpr i64 kLargeTeam = 8;
constexpr i64 kCachedShare = 8 << 20;  // bytes, for each thread
// Waking a large team takes as long as many calls do, so its helpers stay a moment for the next.
// A small team would only stand in the way of XLA's next op.
constexpr std::chrono::microseconds kLingeringTime{60};

// Aligned by hand, because an aligned allocation takes as long as a small call's work.
class Scratch {
 public:
  explicit Scratch(size_t bytes) : memory_(new char[bytes + kCacheLine]()) {}
  char* data() { return &memory_[-reinterpret_cast<uintptr_t>(memory_.get()) % kCacheLine]; }

 private:
  static constexpr size_t kCacheLine = 64;
  std::unique_ptr<char[]> memory_;
};

struct alignas(64) Share {
  struct alignas(8) Chunks {
    u32 begin, end;
  };
  std::atomic<Chunks> left;
  std::atomic<bool> has_owner{false};

  // A quarter of what is left, so that claims are few and the last ones small.
  Range<i64> claim(bool from_the_end) {
    for (Chunks old = left; old.begin < old.end;) {
      const u32 count = (old.end - old.begin + 3) / 4;
      const u32 cut = from_the_end ? old.end - count : old.begin + count;
      const Chunks front{old.begin, cut}, back{cut, old.end};
      if (left.compare_exchange_weak(old, from_the_end ? front : back)) {
        return from_the_end ? Range<i64>{cut, old.end} : Range<i64>{old.begin, cut};
      }
    }
    return {0, 0};
  }
};

// The caller claims chunks like any helper and waits only for chunks that someone has claimed.
// Waiting for the helpers themselves would deadlock once every pool thread is a caller.
class Job : public std::enable_shared_from_this<Job> {
 public:
  Job(xla::ffi::ThreadPool& threads, i64 workers, i64 tasks, i64 grain, size_t scratch_bytes,
      TaskBody body)
      : threads_(threads),
        tasks_(tasks),
        grain_(grain),
        scratch_bytes_(scratch_bytes),
        body_(std::move(body)),
        shares_(workers),
        unfinished_(ceil_div(tasks, grain)),
        seats_(workers - 1) {
    for (i64 i = 0; i < workers; ++i) {
      shares_[i].left = {u32(unfinished_ * i / workers), u32(unfinished_ * (i + 1) / workers)};
    }
  }

  void lead(Scratch& scratch) {
    const int wanted = seats_;
    uninvited_ = wanted - lingerers_.hand_out(shared_from_this(), wanted);
    work(scratch);
    const auto is_finished = [this] { return unfinished_ == 0; };
    if (spin_until(kWakingTime, is_finished)) return;
    std::unique_lock lock(mutex_);
    finished_.wait(lock, is_finished);
  }

 private:
  // A thread asks first for the share that it had last time, which may still be in its cache.
  size_t take_share() {
    thread_local size_t last = 0;
    for (last %= shares_.size(); shares_[last].has_owner.exchange(true);) {
      last = (last + 1) % shares_.size();
    }
    return last;
  }

  void work(Scratch& scratch) {
    const size_t own = take_share();
    i64 mine = 0;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(own + i) % shares_.size()];
      for (Range<i64> chunks; !(chunks = share.claim(i > 0)).empty(); mine += chunks.size()) {
        if (mine == 0) invite();  // the claim keeps the call, and so `threads_`, alive
        body_({chunks.begin * grain_, least(chunks.end * grain_, tasks_)}, scratch.data());
      }
    }
    if (mine > 0 && (unfinished_ -= mine) == 0) {
      const std::lock_guard lock(mutex_);
      finished_.notify_one();
    }
  }

  void invite() noexcept try {
    for (int i = 0; i < kInvitations && uninvited_-- > 0 && seats_ > 0; ++i) {
      threads_.Schedule([job = shared_from_this()] { serve(job); });
    }
  } catch (const std::bad_alloc&) {
    // Those at work do the missing helper's share.
  }

  void help() try {
    if (unfinished_ == 0 || seats_-- <= 0) return;
    Scratch scratch(scratch_bytes_);
    work(scratch);
  } catch (const std::bad_alloc&) {
    // This helper claimed nothing.
  }

  static void serve(std::shared_ptr<Job> job) {
    for (; job; job = lingerers_.wait(kLingeringTime)) {
      job->help();
      if (i64(job->shares_.size()) < kLargeTeam) return;
    }
  }

  static inline Benches<std::shared_ptr<Job>> lingerers_;

  xla::ffi::ThreadPool& threads_;
  const i64 tasks_, grain_;
  const size_t scratch_bytes_;
  const TaskBody body_;
  std::vector<Share> shares_;
  std::atomic<i64> unfinished_, seats_, uninvited_{0};
  std::mutex mutex_;
  std::condition_variable finished_;
};

}  // namespace

bool is_worth_reading_ahead(i64 bytes, const xla::ffi::ThreadPool& threads) {
  const i64 team = threads.num_threads();
  return team < kLargeTeam || bytes > team * kCachedShare;
}

void parallel_for(xla::ffi::ThreadPool& threads, i64 tasks, double work, size_t scratch_bytes,
                  TaskBody body) {
  Scratch scratch(scratch_bytes);
  const i64 workers =
      least<double>(least<i64>(threads.num_threads(), tasks), tasks * work / kThreadWork);
  if (workers <= 1) return body({0, tasks}, scratch.data());
  const i64 grain = greatest<i64>(kChunkWork / work, ceil_div(tasks, kMostChunks));
  std::make_shared<Job>(threads, workers, tasks, grain, scratch_bytes, std::move(body))
      ->lead(scratch);
}

}  // namespace baracuda::cpu
