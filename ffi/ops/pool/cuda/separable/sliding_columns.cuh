// The sliding kernel's first part: a thread slides down a column, from global to shared memory.
#pragma once

#include "ops/pool/cuda/separable/patch.cuh"
#include "ops/pool/cuda/separable/sliding_pass.cuh"

namespace baracuda::cuda {

// One vector of columns of a task's source. Rows count from the task's first.
template <typename Config>
class SourceColumn {
  using Pass = SlidingPass<Config>;
  static constexpr int kVector = Config::kSourceVector, kChannels = Config::kLayout.band.channels;
  static constexpr i64 kSkip = SlidingAxis::of(Config::kWindows.w, Config::kForward).source_skip();
  static constexpr i64 kLead = SlidingAxis::of(Config::kWindows.w, Config::kForward).lead;
  static constexpr int kInTask = ceil_div<i64>(Config::kLayout.loaded, kSkip) * kChannels / kVector;

 public:
  using Value = Cells<typename Pass::Cell, kVector, alignment_of(Config::kLayout.pitch, kVector)>;
  static constexpr int kCount = Config::kLayout.band.tasks * kInTask;

  BARACUDA_INLINE SourceColumn(const PoolArguments& arguments, int number)
      : arguments_(arguments),
        in_block_(kCount == kInTask ? 0 : u32(number) / kInTask),
        task_(arguments.strips, in_block_),
        cell_(cell_with_element<kSkip, kChannels, typename Config::Index>(
            (number - in_block_ * kInTask) * kVector,
            task_.column + Config::kLayout.first_loaded - kLead)) {}

  BARACUDA_INLINE bool is_in_band() const {
    return kSkip == 1 || cell_ < Config::kLayout.loaded * kChannels;
  }

  // In the band's first row.
  BARACUDA_INLINE int cell() const {
    constexpr SlidingLayout kLayout = Config::kLayout;
    return in_block_ * (kLayout.band.rows * kLayout.pitch) + kLayout.origin() +
           kLayout.first_loaded * kChannels + cell_;
  }

  template <int kRows>
  BARACUDA_INLINE void fetch(int first_row, typename Pass::Loaded (&rows)[kRows],
                             int kd = 0) const {
    const auto patch = patch_at<kRows>(kd, first_row);
    using SavedElement = typename Config::SavedElement;
    const auto* const source =
        pinned(static_cast<const typename Pass::Source*>(arguments_.source) + patch.base());
    const auto* const saved =
        pinned(static_cast<const SavedElement*>(arguments_.saved) + patch.base());
    const auto* const x = static_cast<const typename Pass::Source*>(arguments_.x) + patch.base();
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      rows[r].clear();
      if (!patch.exists(r, 0)) continue;
      rows[r].source.load_all(source + patch.offset(r, 0));
      if constexpr (Config::kIsTangent) rows[r].x.load_all(pinned(x) + patch.offset(r, 0));
      if constexpr (!Config::kForward && Config::kSaves != Saved::kNothing) {
        rows[r].saved.load_all(saved + patch.offset(r, 0));
      }
    }
  }

  // Reduces fetched rows along d, whose other taps it fetches itself.
  template <int kRows>
  BARACUDA_INLINE void lift(int first_row, typename Pass::Loaded (&rows)[kRows],
                            Value* values) const {
    for_each_lifted(0, first_row, rows, [&](int r, Value value) { values[r] = value; });
#pragma unroll 1
    for (int kd = 1; kd < Config::kWindows.d.window; ++kd) {
      fetch(first_row, rows, kd);
      for_each_lifted(kd, first_row, rows,
                      [&](int r, Value value) { values[r] = combined<Pass>(values[r], value); });
    }
  }

  template <int kRows>
  BARACUDA_INLINE void load(int first_row, Value* values) const {
    if constexpr (kRows > 0) {
      typename Pass::Loaded rows[kRows];
      fetch(first_row, rows);
      lift(first_row, rows, values);
    }
  }

 private:
  BARACUDA_INLINE int column() const {
    return Config::kLayout.first_loaded + u32(cell_) / kChannels;
  }

  template <int kRows>
  BARACUDA_INLINE Patch<Config, true, kRows, 1> patch_at(int kd, int row) const {
    return {task_, kd, row, column(), int(u32(cell_) % kChannels)};
  }

  template <int kRows, typename Visit>
  BARACUDA_INLINE void for_each_lifted(int kd, int first_row,
                                       const typename Pass::Loaded (&rows)[kRows],
                                       Visit visit) const {
    const auto patch = patch_at<kRows>(kd, first_row);
    patch.with_rows_of_windows([&](auto row_of) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        Value value;
        Pass::lift(rows[r], patch.exists(r, 0), value, arguments_.p,
                   [&](int i) -> typename Pass::Place {
                     const int c = patch.template column_of<kVector>(i);
                     return {kd,           first_row + r,
                             column() + c, patch.planes.position(0),
                             row_of(r),    patch.columns.position(c)};
                   });
        visit(r, value);
      }
    });
  }

  const PoolArguments& arguments_;
  int in_block_;
  BandTask<Config> task_;
  int cell_;
};

// What a thread keeps of its column from one band to the next: the rows that a short window still
// covers, or for a long one the totals of past tails, in which case it loads each head again.
template <typename Config>
class ColumnSlider {
  using Pass = SlidingPass<Config>;
  using Column = SourceColumn<Config>;
  using Value = typename Column::Value;
  static constexpr int kRows = Config::kLayout.band.rows, kTotals = Config::kBandTotals;
  static constexpr int kTail = Config::kWindows.h.window - 1, kHead = kTail - kTotals * kRows;
  static constexpr int kKept = kTotals > 0 ? kTotals : kHead;

 public:
  BARACUDA_INLINE void start(const Column& column) {
    if constexpr (kTotals == 0) {
      column.template load<kHead>(0, kept_);
    } else {
#pragma unroll
      for (int i = 0; i < kKept; ++i) kept_[i] = {};
#pragma unroll 1
      for (int row = kHead; row < kTail; row += kRows) {
        Value rows[kRows];
        column.template load<kRows>(row, rows);
        keep_total(rows);
      }
    }
    fetch(column, 0);
  }

  BARACUDA_INLINE void fetch(const Column& column, int row) { column.fetch(row + kTail, tail_); }

  BARACUDA_INLINE void slide_band(const Column& column, int row, typename Pass::Cell* band) {
    constexpr int kBefore = kHead + (kTotals > 0);
    Value line[kBefore + kRows], totals[kRows];
    if constexpr (kTotals == 0) {
#pragma unroll
      for (int i = 0; i < kHead; ++i) line[i] = kept_[i];
    } else {
      column.template load<kHead>(row, line);
      line[kHead] = total_of<Pass, kTotals>([&](int i) { return kept_[i]; });
    }
    column.lift(row + kTail, tail_, line + kBefore);
    Pass::slide_down(line, totals);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      *reinterpret_cast<Value*>(band + column.cell() + r * Config::kLayout.pitch) = totals[r];
    }
    if constexpr (kTotals == 0) {
#pragma unroll
      for (int i = 0; i < kHead; ++i) kept_[i] = line[kRows + i];
    } else {
      keep_total(line + kBefore);
    }
  }

 private:
  BARACUDA_INLINE void keep_total(const Value* tail) {
#pragma unroll
    for (int i = 1; i < kKept; ++i) kept_[i - 1] = kept_[i];
    kept_[kKept - 1] = total_of<Pass, kRows>([&](int i) { return tail[i]; });
  }

  Value kept_[greatest(kKept, 1)];
  typename Pass::Loaded tail_[kRows];
};

}  // namespace baracuda::cuda
