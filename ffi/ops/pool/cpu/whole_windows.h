// Forward pooling of wide pixels whose windows barely overlap, within one task. Lines would only
// copy the source, so each row under the windows is merged straight into their totals. Lanes hold
// the channels of a pixel.
#pragma once

#include "ops/pool/cpu/columns.h"

namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET {

template <typename Line>
class WholeWindows {
 public:
  WholeWindows(const PoolCall& call, const LinePlan& plan, SweepFunction<Line> sweep,
               typename Line::Word padding)
      : call_(call), plan_(plan), sweep_(sweep), padding_(padding) {}

  // One row of a block, whose windows lie on `planes` and `rows`.
  void merge(const Block& block, const Footprint& planes, const Footprint& rows,
             Line totals) const {
    const auto& [d, h, w] = call_.windows;
    const i64 channels = call_.channels, bytes = byte_width(call_.input_type);
    Sweep sweep{call_.source,
                call_.input_elements(),
                0,
                block.channels.size(),
                {},
                0,
                w.stride * channels,
                plan_.slice,
                0,
                call_.p,
                1,
                call_.x};
    if (planes.count == 0 || rows.count == 0) {
      return totals.fill(0, block.columns.size() * plan_.slice, Line::padding(padding_));
    }
    const Range<i64> inside = uncut_windows(w, false);
    for (i64 ow = block.columns.begin; ow < block.columns.end; ow += sweep.copies) {
      sweep.copies = inside.holds(ow) ? least(inside.end, block.columns.end) - ow : 1;
      const Range<i64> taps = w.real_taps(ow);
      const Line into = totals + (ow - block.columns.begin) * plan_.slice;
      if (taps.empty()) {
        for (i64 c = 0; c < plan_.slice; c += Line::kWidth) into.set(c, Line::padding(padding_));
        continue;
      }
      const i64 first = w.position(ow, taps.begin) * channels + block.channels.begin;
      sweep.fresh_rows = w.stride;
      for (i64 p = 0; p < planes.count; ++p) {
        const i64 plane = block.sample * d.size + planes.first + p * planes.stride;
        for (i64 r = 0; r < rows.count; ++r) {
          sweep.first = (plane * h.size + rows.first + r * rows.stride) * w.size * channels + first;
          sweep.rows = {taps.size(), w.dilation * channels,
                        call_.windows.tap(planes.tap + p, rows.tap + r, taps.begin), 1};
          const bool reads_ahead = plan_.reads_ahead && plan_.slices == 1;
          sweep_(
              sweep, p + r > 0 ? into : Line{}, into,
              reads_ahead ? ReadAhead(address(call_.source) + sweep.first * bytes) : ReadAhead());
        }
      }
    }
  }

 private:
  const PoolCall& call_;
  const LinePlan& plan_;
  const SweepFunction<Line> sweep_;
  const typename Line::Word padding_;
};

}  // namespace baracuda::cpu::BARACUDA_INSTRUCTION_SET
