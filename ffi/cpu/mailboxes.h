#pragma once

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "cpu/cache_line.h"

namespace baracuda::cpu {

// Returns whether `ready` came to hold in that time.
template <typename Ready>
bool spin_until(std::chrono::microseconds timeout, Ready ready) {
  using Clock = std::chrono::steady_clock;
  for (const auto end = Clock::now() + timeout; !ready(); std::this_thread::yield()) {
    if (Clock::now() > end) return false;
  }
  return true;
}

// Hands items to idle threads without a system call. Each idle thread spins on a mailbox of its
// own.
template <typename Item>
class Mailboxes {
 public:
  // Returns an empty item if none came in time.
  Item wait(std::chrono::microseconds timeout) {
    for (Mailbox& mailbox : mailboxes_) {
      if (!mailbox.reserve(kEmpty)) continue;
      mailbox.state = kWaiting;
      while (!spin_until(timeout, [&] { return mailbox.state == kHanded; })) {
        if (mailbox.reserve(kWaiting)) break;
      }
      Item item = std::exchange(mailbox.item, {});
      mailbox.state = kEmpty;
      return item;
    }
    return {};
  }

  // Returns how many threads took the item.
  int hand_out(const Item& item, int wanted) {
    int handed = 0;
    for (Mailbox& mailbox : mailboxes_) {
      if (handed == wanted) break;
      if (!mailbox.reserve(kWaiting)) continue;
      mailbox.item = item;
      mailbox.state.store(kHanded, std::memory_order_release);
      ++handed;
    }
    return handed;
  }

 private:
  enum State { kEmpty, kReserved, kWaiting, kHanded };

  struct alignas(kCacheLine) Mailbox {
    std::atomic<State> state{kEmpty};
    Item item{};

    bool reserve(State from) {
      return state == from && state.compare_exchange_strong(from, kReserved);
    }
  };

  Mailbox mailboxes_[64];
};

}  // namespace baracuda::cpu
