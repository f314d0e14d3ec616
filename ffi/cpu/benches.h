#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace baracuda::cpu {

// Returns whether `ready` came to hold in that time.
template <typename Ready>
bool spin_until(std::chrono::microseconds patience, Ready ready) {
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + patience; !ready(); std::this_thread::yield()) {
    if (Clock::now() > end) return false;
  }
  return true;
}

// Where threads wait, awake, for another to hand them something.
template <typename Item>
class Benches {
 public:
  // Returns an empty item if none came in time.
  Item wait(std::chrono::microseconds patience) {
    for (Bench& bench : benches_) {
      if (!bench.reserve(kEmpty)) continue;
      Item item{};
      bench.place = &item;
      bench.state = kWaiting;
      while (!spin_until(patience, [&] { return bench.state == kHanded; })) {
        if (bench.reserve(kWaiting)) break;
      }
      bench.state = kEmpty;
      return item;
    }
    return {};
  }

  // Returns how many threads took the item.
  int hand_out(const Item& item, int wanted) {
    int handed = 0;
    for (Bench& bench : benches_) {
      if (handed == wanted) break;
      if (!bench.reserve(kWaiting)) continue;
      *bench.place = item;
      bench.state = kHanded;
      ++handed;
    }
    return handed;
  }

 private:
  enum State { kEmpty, kReserved, kWaiting, kHanded };

  struct alignas(64) Bench {
    std::atomic<State> state{kEmpty};
    Item* place = nullptr;  // belongs to the thread that reserved the bench

    bool reserve(State from) {
      return state == from && state.compare_exchange_strong(from, kReserved);
    }
  };

  Bench benches_[64];
};

}  // namespace baracuda::cpu
