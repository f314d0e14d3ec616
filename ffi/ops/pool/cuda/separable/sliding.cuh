// Overlapping windows, one axis at a time, at a cost that does not depend on their size. A block
// walks down its tasks a band of rows at a time. First a thread owns a column, and slides the
// window down it from global into shared memory. Then a thread owns a segment of a row, and slides
// along that. Narrow pixels go back to the columns' owners, so that the stores coalesce.
//
// A long window is the head of its band or segment, the totals of whole ones, and a tail. Nothing
// is ever subtracted, and the order of a sum depends on one sample's shape alone.
#pragma once

#include "ops/pool/cuda/separable/sliding_columns.cuh"
#include "ops/pool/cuda/separable/sliding_rows.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct SlidingConfig : BandConfig<Planned> {
  using Cell = typename Planned::Cell;      // the accumulator, or a key where winners are saved
  using Paired = typename Planned::Paired;  // void, unless each u32 element is two such halves
  static constexpr SlidingLayout kLayout = Planned::kLayout;
  static constexpr int kBandTotals{
      Planned::kBandTotals};  // whole bands within a tall window; 0 if a thread keeps its rows
  static constexpr bool kStoresInOrder{
      Planned::kStoresInOrder};  // of memory; else a thread stores a column
  static constexpr bool kHasEmptyWindows{Planned::kHasEmptyWindows};
};

template <typename Config>
BARACUDA_INLINE void pool_sliding(const PoolArguments& arguments) {
  using Cell = typename SlidingPass<Config>::Cell;
  using Column = SourceColumn<Config>;
  constexpr SlidingLayout kLayout = Config::kLayout;
  constexpr int kRows = kLayout.band.rows, kWindow = Config::kWindows.w.window;
  constexpr bool kOneBand = SlidingAxis::of(Config::kWindows.h, Config::kForward).places() <= kRows;
  static_assert(kLayout.cells(kWindow) * sizeof(Cell) + kLayout.gathered_bytes ==
                Config::kSharedBytes);

  ColumnSlider<Config> sliders[ceil_div(Column::kCount, Config::kBlockThreads)];
  const auto for_each_column = [&](auto visit) {
    for_each_item<Config, Column::kCount>([&](int item, int round) {
      const Column column(arguments, item);
      if (column.is_in_band()) visit(sliders[round], column);
    });
  };
  for_each_column([](auto& slider, const Column& column) { slider.start(column); });

  Cell* const band = reinterpret_cast<Cell*>(shared_memory);
  if constexpr (SlidingAxis::of(Config::kWindows.w, Config::kForward).source_skip() > 1 ||
                kLayout.first_loaded > 0 ||
                kLayout.first_loaded + kLayout.loaded < kLayout.band.columns + kWindow - 1) {
    fill_shared<Config, kLayout.band_cells(kWindow)>(band, SlidingPass<Config>::nothing());
    __syncthreads();
  }

  const int rows = kOneBand ? kRows : arguments.strips.rows;
#pragma unroll 1
  for (int row = 0; row < rows; row += kRows) {
    for_each_column([&](auto& slider, const Column& column) {
      slider.slide_band(column, row, band);
      if (row + kRows < rows) slider.fetch(column, row + kRows);  // in flight during the row pass
    });
    __syncthreads();
    RowSlider<Config>(band).slide_band(arguments, row);
  }
}

}  // namespace baracuda::cuda
