// A task writes neighbouring pixels of one sample, an element at a time. A winner lies at the sum
// of two numbers from tables: its window's corner, and its tap's distance.
#include "ops/pool/cpu/picking.h"

#include <vector>

#include "base/floats.h"
#include "cpu/parallel.h"
#include "ops/pool/cpu/plan.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kTaskElements = 4096;
constexpr i64 kMostListedTaps = 1 << 16;
constexpr u64 kNowhere = 1ULL << 63;  // a distance that leaves any array

// The bits of `t`, times the sign of the float whose bits are `x`. NaN counts as positive.
template <typename Bits>
Bits with_sign_of(Bits t, Bits x, Bits infinity) {
  constexpr Bits kSign = Bits(1) << (8 * sizeof(Bits) - 1);
  const Bits size = x & ~kSign;
  return size == 0 ? 0 : size > infinity ? t : t ^ (x & kSign);
}

u64 bits_of_infinity(ElementType type) {
  if (type == ElementType::kF64) return bit_cast<u64>(infinity());
  if (type == ElementType::kF16) return 0x7c00;
  return bit_cast<u32>(float(infinity())) >> (type == ElementType::kBF16 ? 16 : 0);
}

class Picking {
 public:
  explicit Picking(const PoolCall& call)
      : call_(call),
        windows_(call.windows.as<u64>()),
        outputs_(call.windows.outputs()),
        pixels_(evened(outputs_, fit(kTaskElements, call.channels, outputs_))),
        parts_(ceil_div(outputs_, pixels_)),
        lists_taps_(call.windows.taps() <= least(call.output_elements(), kMostListedTaps)) {}

  Path path() const {
    return {{"kernel", "picking"}, {"parts", parts_}, {"lists_taps", lists_taps_}};
  }

  void run(xla::ffi::ThreadPool& threads) const {
    const u64 taps = windows_.taps();
    const auto computed = [=](u64 offset) {
      return offset < taps ? windows_.distance(offset) * call_.channels : kNowhere;
    };
    if (!lists_taps_) return run_with(threads, computed);
    std::vector<u64> list(taps + 1);
    for (u64 tap = 0; tap <= taps; ++tap) list[tap] = computed(tap);
    run_with(threads,
             [taps, listed = list.data()](u64 offset) { return listed[least(offset, taps)]; });
  }

 private:
  // Some of the elements of a task.
  struct Part {
    i64 sample;
    Range<i64> pixels, channels;
  };

  template <typename Distance>
  void run_with(xla::ffi::ThreadPool& threads, Distance distance) const {
    const auto run_tasks = [&](Range<i64> tasks, void* scratch) {
      u64* const corners = static_cast<u64*>(scratch);
      const i64 channels = call_.channels, together = call_.samples ? 1 : channels;
      for (i64 task = tasks.begin; task < tasks.end; ++task) {
        i64 sample = task;
        const Range<i64> pixels = take_part(sample, outputs_, pixels_);
        for (i64 channel = 0; channel < channels; channel += together) {
          if (call_.samples || parts_ > 1 || task == tasks.begin)
            list_corners(windows_.of_plane(call_.samples, sample * channels + channel), pixels,
                         corners);
          pick({sample, pixels, {channel, channel + together}}, corners, distance);
        }
      }
    };
    constexpr double kElementWork = 4;
    parallel_for(threads, call_.batch * parts_, kElementWork * pixels_ * call_.channels,
                 pixels_ * sizeof(u64), run_tasks);
  }

  void list_corners(const Windows<u64> windows, Range<i64> pixels, u64* corners) const {
    const auto& [d, h, w] = windows;
    const u64 channels = call_.channels;
    for (u64 row = pixels.begin / w.outputs, ow = pixels.begin % w.outputs, left = pixels.size();
         left > 0; ++row, ow = 0) {
      const u64 first = windows.index(d.start(row / h.outputs), h.start(row % h.outputs), 0);
      const u64 end = least(w.outputs, ow + left);
      for (left -= end - ow; ow < end; ++ow) *corners++ = (first + w.start(ow)) * channels;
    }
  }

  template <typename Distance>
  void pick(const Part& part, const u64* corners, Distance distance) const {
    with_bits(byte_width(call_.input_type), [&](auto bits) {
      with_bits(byte_width(call_.saved_type), [&](auto offset) {
        using Bits = decltype(bits);
        using Offset = decltype(offset);
        if constexpr (sizeof(Bits) > 1 && sizeof(Offset) < 8) {
          if (call_.reads_x()) return pick_as<Bits, Offset, true>(part, corners, distance);
          pick_as<Bits, Offset, false>(part, corners, distance);
        }
      });
    });
  }

  template <typename Bits, typename Offset, bool kHasSlope, typename Distance>
  void pick_as(const Part part, const u64* corners, const Distance distance) const {
    const i64 channels = call_.channels, pixels = part.pixels.size();
    const u64 inputs = windows_.inputs() * channels;
    const i64 first = (part.sample * outputs_ + part.pixels.begin) * channels;
    const Bits* const t = static_cast<const Bits*>(call_.source) + part.sample * inputs;
    const Bits* const x = kHasSlope ? static_cast<const Bits*>(call_.x) + part.sample * inputs : t;
    const Offset* const offsets = static_cast<const Offset*>(call_.saved) + first;
    Bits* const results = static_cast<Bits*>(call_.result) + first;
    const Bits infinity = bits_of_infinity(call_.input_type);
    const auto write = [=](i64 i, u64 corner) {
      const u64 at = corner + distance(offsets[i]);
      if (__builtin_expect(at >= inputs, 0)) {  // offsets may hold anything
        results[i] = 0;
      } else {
        results[i] = kHasSlope ? with_sign_of(t[at], x[at], infinity) : t[at];
      }
    };
    if (channels == 1) {
      for (i64 pixel = 0; pixel < pixels; ++pixel) write(pixel, corners[pixel]);
      return;
    }
    for (i64 pixel = 0; pixel < pixels; ++pixel) {
      const u64 corner = corners[pixel];
      for (i64 c = part.channels.begin; c < part.channels.end; ++c)
        write(pixel * channels + c, corner + c);
    }
  }

  const PoolCall& call_;
  const Windows<u64> windows_;
  const i64 outputs_, pixels_, parts_;  // of a sample, of a task, and tasks for a sample
  const bool lists_taps_;
};

}  // namespace

void run_picking(const PoolCall& call, xla::ffi::ThreadPool& threads) {
  Picking(call).run(threads);
}

Path picking_path(const PoolCall& call) { return Picking(call).path(); }

}  // namespace baracuda::cpu
