// Drives ffi/cpu/parallel.cc through a mock of XLA's thread pool. Build it with -fsanitize=thread.
// Tasks write plain memory that the caller then reads, so a missing synchronisation is a data race.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cpu/parallel.h"

namespace {

using namespace baracuda;
using namespace std::chrono_literals;
namespace ffi = xla::ffi;

// Elements for each task: enough for a thread of its own, and so few that tasks go in chunks.
constexpr double kHeavy = 1 << 17, kLight = 1 << 10;

void check(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "FAILED: %s\n", claim);
  std::_Exit(1);
}

// It claims to have `size` threads, and has `running`. What none of those takes runs at its end.
class MockPool {
 public:
  MockPool(int size, int running, std::chrono::microseconds delay = 0us)
      : size_(size), delay_(delay) {
    api_.XLA_FFI_ThreadPool_Schedule = [](XLA_FFI_ThreadPool_Schedule_Args* args) {
      reinterpret_cast<MockPool*>(args->ctx)->push({args->task, args->data});
      return static_cast<XLA_FFI_Error*>(nullptr);
    };
    api_.XLA_FFI_ThreadPool_NumThreads = [](XLA_FFI_ThreadPool_NumThreads_Args* args) {
      *args->num_threads = reinterpret_cast<MockPool*>(args->ctx)->size_;
      return static_cast<XLA_FFI_Error*>(nullptr);
    };
    for (int i = 0; i < running; ++i) threads_.emplace_back([this] { serve(); });
  }

  ~MockPool() {
    {
      const std::lock_guard lock(mutex_);
      is_closing_ = true;
    }
    changed_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    serve();
  }

  // As in a handler, the ThreadPool dies when the call returns, though helpers may start later.
  template <typename Body>
  void call(Body body) {
    ffi::DiagnosticEngine diagnostic;
    auto* const context = reinterpret_cast<XLA_FFI_ExecutionContext*>(this);
    const auto threads = std::make_unique<ffi::ThreadPool>(
        *ffi::CtxDecoding<ffi::ThreadPool>::Decode(&api_, context, diagnostic));
    body(*threads);
  }

 private:
  struct Task {
    XLA_FFI_Task* run;
    void* data;
  };

  void push(Task task) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(task);
    changed_.notify_one();
  }

  void serve() {
    for (std::unique_lock lock(mutex_);; lock.lock()) {
      changed_.wait(lock, [this] { return is_closing_ || !queue_.empty(); });
      if (queue_.empty()) return;
      const Task task = queue_.front();
      queue_.pop_front();
      lock.unlock();
      std::this_thread::sleep_for(delay_);
      task.run(task.data);
    }
  }

  const int size_;
  const std::chrono::microseconds delay_;  // before each task starts
  XLA_FFI_Api api_{};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Task> queue_;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

// Runs one parallel_for, and checks its tasks and its scratch. Returns how many tasks helpers ran.
template <typename Task>
i64 run(MockPool& pool, i64 tasks, double work, Task task) {
  struct Scratch {
    std::thread::id owner;
    char rest[100];
  };
  const auto caller = std::this_thread::get_id();
  std::vector<int> runs(tasks), by_helper(tasks);
  pool.call([&](ffi::ThreadPool& threads) {
    const auto body = [&](Range<i64> own, void* memory) {
      check(0 <= own.begin && own.begin < own.end && own.end <= tasks, "tasks are in range");
      check(reinterpret_cast<uintptr_t>(memory) % 64 == 0, "scratch is aligned");
      auto& [owner, rest] = *static_cast<Scratch*>(memory);
      const auto self = std::this_thread::get_id();
      const bool is_fresh = owner == std::thread::id();
      check(is_fresh || owner == self, "scratch belongs to one thread");
      for (char& byte : rest) {
        check(byte == !is_fresh, "scratch starts as zeros, and keeps what its thread wrote");
        byte = 1;
      }
      owner = self;
      for (i64 i = own.begin; i < own.end; ++i) {
        task(i);
        ++runs[i];
        by_helper[i] = self != caller;
      }
    };
    cpu::parallel_for(threads, tasks, work, sizeof(Scratch), body, {tasks % 3 == 1});
  });
  i64 helped = 0;
  for (i64 i = 0; i < tasks; ++i) {
    check(runs[i] == 1, "every task runs exactly once");
    helped += by_helper[i];
  }
  return helped;
}

void brief(i64) { std::this_thread::yield(); }

// The caller's task waits until a helper has started the other, and so cannot steal it.
void helpers_take_part(int size) {
  MockPool pool(size, size);
  for (int round = 0; round < 100; ++round) {
    std::atomic<int> started{0};
    const auto meet = [&](i64) {
      started.fetch_add(1, std::memory_order_relaxed);
      while (started.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
    };
    check(run(pool, 2, kHeavy, meet) == 1, "a helper runs the other task");
  }
}

// Slow tasks make the others steal, and make the caller sleep until the last one ends.
void uneven_tasks(int size) {
  MockPool pool(size, size);
  for (i64 tasks = 1; tasks < 60; tasks += 3) {
    run(pool, tasks, kHeavy, [](i64 i) { std::this_thread::sleep_for(i % 7 ? 0us : 400us); });
    run(pool, 129 * tasks, kLight, [](i64 i) { i % 50 ? void() : brief(i); });
  }
}

// Idle helpers of a large pool get the next job through their mailboxes.
void back_to_back_calls(int size) {
  MockPool pool(size, size);
  for (int round = 0; round < 200; ++round) run(pool, size + round % 5, kHeavy, brief);
}

void late_helpers(int size) {
  MockPool pool(size, size, 300us);
  for (int round = 0; round < 40; ++round) {
    run(pool, 2 * size, kHeavy, [=](i64) { std::this_thread::sleep_for(round % 4 * 20us); });
  }
}

void helpers_that_never_start(int size) {
  MockPool pool(size, 0);
  for (int round = 0; round < 20; ++round) run(pool, 3 * size, kHeavy, brief);
}

// Every thread of the pool becomes a caller, so none is free to help.
void nested_calls(int size) {
  MockPool pool(size, size);
  for (int round = 0; round < 5; ++round) {
    run(pool, 2 * size, kHeavy, [&](i64) { run(pool, size + 1, kHeavy, brief); });
  }
}

void concurrent_calls(int size) {
  MockPool pool(size, size);
  std::vector<std::thread> callers;
  for (int i = 0; i < 4; ++i) {
    callers.emplace_back([&, i] {
      for (int round = 0; round < 30; ++round) run(pool, size + i, kHeavy, brief);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

}  // namespace

int main() {
  for (const int size : {2, 3, 12}) {
    for (const auto test : {helpers_take_part, uneven_tasks, back_to_back_calls, late_helpers,
                            helpers_that_never_start, nested_calls, concurrent_calls}) {
      test(size);
    }
    std::printf("%d threads: ok\n", size);
  }
}
