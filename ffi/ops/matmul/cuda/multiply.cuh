// A product of bytes on the tensor cores, and then a chain's steps. A block takes one tile of the
// result, and each warp a part of that. Slices of both factors pass through shared memory, several
// ahead of the one being multiplied. A convolution's slices of a are gathered from its input.
//
// The tensor cores are given b as their left factor, so they work out the transposed tile. The sums
// then go through shared memory, and each thread finishes kLanes columns of several rows.
#pragma once

#include "ops/matmul/cuda/slices.cuh"
#include "ops/matmul/cuda/steps.cuh"

namespace baracuda::cuda {

template <typename Planned>
struct MultiplyConfig : ProductConfig<Planned> {
  static constexpr ProductTile kTile{Planned::kTile};
  // The sums of a, which the zero point of b needs, would double a warpgroup's registers.
  static constexpr bool kUsesWarpgroups =
      kHasWarpgroups && Planned::kTile.suits_warpgroups() && !Planned::BZeroPoint::kIsGiven;
  static constexpr bool kIsPacked{Planned::kIsPacked};
  static constexpr int kAChunk{Planned::kAChunk}, kBChunk{Planned::kBChunk};  // in bytes
  static constexpr i64 kGroups = Planned::kConvolution.groups;
  static constexpr i64 kGroupChannels = Planned::kConvolution.group_channels();
  static constexpr i64 kGroupColumns = Planned::kColumns / kGroups;
  static constexpr i64 kDepth = Planned::kConvolution.taps() * kGroupChannels;
};

// A warp's part of the tile, with the sums of the factors that their zero points need.
template <typename Config>
class WarpSums {
  using Index = typename Config::Index;
  using A = typename Config::A::Type;
  using B = typename Config::B::Type;
  static constexpr ProductTile kTile = Config::kTile;
  static constexpr int kPanels = Config::kUsesWarpgroups ? 1 : kTile.warp_columns / kPanelColumns;
  static constexpr int kRows = kTile.warp_rows * kTile.warp_columns / (kPanels * kPanelColumns);
  static constexpr int kEights = kRows / 8,
                       kWarpsAcross = kTile.columns / (kPanels * kPanelColumns);
  static constexpr u32 kOnes = 0x01010101;

 public:
  struct Words {
    u32 a[kEights / 2][4], b[kPanels][4];
  };

  BARACUDA_INLINE void load(Words& words, const char* stage, int step) const {
    BARACUDA_UNROLL
    for (int p = 0; p < kPanels; ++p) Slices<Config>::load_b(words.b[p], stage, panel_ + p, step);
    BARACUDA_UNROLL
    for (int i = 0; i < kEights / 2 * !Config::kUsesWarpgroups; ++i)
      Slices<Config>::load_a(words.a[i], stage, row_ + 16 * i, step);
  }

  // A warpgroup reads a from the stage itself, and is still at work on this step afterwards.
  BARACUDA_INLINE void add(const Words& words, const char* stage, int step) {
    if constexpr (Config::kUsesWarpgroups) {
      begin_group_of_products();
      BARACUDA_UNROLL
      for (int row = 0; row < kRows; row += 128) {
        start_product<B, A, kTile.depth>(sums_[0] + row / 8, words.b[0],
                                         stage + (row_ + row) * kTile.depth, step * kStepDepth);
      }
      wait_for_products<1>();
    } else {
      BARACUDA_UNROLL
      for (int e = 0; e < kEights; ++e) {
        const u32 first = words.a[e / 2][e % 2 * 2], second = words.a[e / 2][e % 2 * 2 + 1];
        BARACUDA_UNROLL
        for (int p = 0; p < kPanels; ++p)
          multiply_tiles<B, A>(sums_[p][e], words.b[p], first, second);
        if constexpr (Config::BZeroPoint::kIsGiven) {
          multiply_tiles<B, A>(a_sums_[e], {kOnes, kOnes, kOnes, kOnes}, first, second);
        }
      }
    }
    BARACUDA_UNROLL
    for (int i = 0; i < 4 * kPanels * Config::AZeroPoint::kIsGiven; ++i) {
      b_sums_[i / 4][i % 2] =
          add_byte_products<B, B>(b_sums_[i / 4][i % 2], words.b[i / 4][i % 4], kOnes);
    }
  }

  BARACUDA_INLINE void finish() {
    if constexpr (Config::kUsesWarpgroups) {
      wait_for_products<0>();
      BARACUDA_UNROLL
      for (int i = 0; i < 4 * kEights; ++i) take_finished(sums_[0][i / 4][i % 4]);
    }
  }

  // of_b(column) gives the zero point of a column of the tile.
  template <typename OfB>
  BARACUDA_INLINE void write(i32* tile, const PatchOfRow<Index>* patches, OfB of_b) {
    constexpr int kPitch = kTile.sums_pitch();
    const int lane = threadIdx.x % 32;
    BARACUDA_UNROLL
    for (int p = 0; p < kPanels; ++p) {
      const int column = (panel_ + p) * kPanelColumns + lane / 4 * 2;
      const i32 zero_points[] = {of_b(column), of_b(column + 1)};
      BARACUDA_UNROLL
      for (int i = 0; i < 4 * Config::AZeroPoint::kIsGiven; ++i) {
        b_sums_[p][i % 2] =
            u32(b_sums_[p][i % 2]) + __shfl_xor_sync(~0u, b_sums_[p][i % 2], 1 + i / 2);
      }
      BARACUDA_UNROLL
      for (int i = 0; i < 2 * kEights; ++i) {
        const int row = row_ + i / 2 * 8 + lane % 4 * 2 + i % 2;
        const i32 of_a = Config::AZeroPoint::kIsGiven ? patches[row].zero_point : 0;
        const auto finished = [&](int c) -> u32 {
          return without_zero_points(sums_[p][i / 2][2 * c + i % 2], Config::kDepth, of_a,
                                     a_sums_[i / 2][i % 2], zero_points[c], b_sums_[p][c]);
        };
        *reinterpret_cast<uint2*>(tile + row * kPitch + column) = {finished(0), finished(1)};
      }
    }
  }

 private:
  const int row_ = threadIdx.x / 32 / kWarpsAcross * kRows;
  const int panel_ = threadIdx.x / 32 % kWarpsAcross * kPanels;
  i32 sums_[kPanels][kEights][4]{}, a_sums_[kEights][4]{}, b_sums_[kPanels][2]{};
};

// The words of each step are loaded during the step before, across the ends of slices too.
template <typename Config>
BARACUDA_INLINE void add_slices(WarpSums<Config>& sums, const Slices<Config>& slices,
                                char* stages) {
  using Index = typename Config::Index;
  constexpr ProductTile kTile = Config::kTile;
  constexpr int kStages = kTile.stages, kSteps = kTile.depth / kStepDepth,
                kBytes = kTile.stage_bytes();
  constexpr Index kSlices = ceil_div<i64>(Config::kDepth, kTile.depth);
  const auto copy = [&](Index slice, int stage) {
    if (slice < kSlices) slices.copy(stages + stage * kBytes, slice * kTile.depth);
    end_group_of_copies();
  };
  // The slices that are on their way while one is multiplied.
  constexpr int kAhead = kStages - 1 - Config::kUsesWarpgroups;
  const auto wait_for_slice = [] {
    wait_for_copies<kAhead - 1>();
    if constexpr (Config::kUsesWarpgroups) show_writes_to_warpgroups();
    __syncthreads();
  };
  const auto next = [](int stage) { return stage == kStages - 1 ? 0 : stage + 1; };
  BARACUDA_COLD_LOOP
  for (int stage = 0; stage < kAhead; ++stage) copy(stage, stage);
  wait_for_slice();
  typename WarpSums<Config>::Words words[2];
  if (kSlices > 0) sums.load(words[0], stages, 0);
  int stage = 0, free = kAhead;
#pragma unroll 1
  for (Index slice = 0; slice < kSlices; ++slice, stage = next(stage), free = next(free)) {
    BARACUDA_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const auto add = [&] { sums.add(words[step % 2], stages + stage * kBytes, step); };
      const bool is_last = step == kSteps - 1;
      if (Config::kUsesWarpgroups) add();  // it frees the other words
      if (is_last) wait_for_slice();
      sums.load(words[(step + 1) % 2], stages + (is_last ? next(stage) : stage) * kBytes,
                (step + 1) % kSteps);
      if (!Config::kUsesWarpgroups) add();
      if (step == 0) copy(slice + kAhead, free);
    }
  }
  sums.finish();
}

// `tile` holds the finished sums, of which so many rows and columns exist.
template <typename Config, typename Index>
BARACUDA_INLINE void run_steps(const ExpressionArguments& arguments, const i32* tile, Index row,
                               Index column, int rows, int columns) {
  constexpr int kLanes = Config::kLanes, kPitch = Config::kTile.sums_pitch();
  constexpr int kAlong = least(Config::kTile.columns / kLanes, Config::kBlockThreads);
  constexpr int kDown = Config::kBlockThreads / kAlong;
  struct alignas(4 * least(kLanes, 4)) Vector {
    i32 lanes[kLanes];
  };
  BARACUDA_COLD_LOOP
  for (int c = threadIdx.x % kAlong * kLanes; c < columns; c += kAlong * kLanes) {
    Steps<Config> steps(arguments, column + c);
#pragma unroll 4
    for (int r = threadIdx.x / kAlong; r < rows; r += kDown) {
      const Vector sums = *reinterpret_cast<const Vector*>(tile + r * kPitch + c);
      steps.run(row + r, sums.lanes);
    }
    if (!steps.has_overflowed()) continue;
    BARACUDA_COLD_LOOP
    for (int r = threadIdx.x / kAlong; r < rows; r += kDown) {
      BARACUDA_COLD_LOOP
      for (int lane = 0; lane < kLanes; ++lane)
        steps.run_exactly(row + r, lane, tile[r * kPitch + c + lane]);
    }
  }
}

template <typename Config>
BARACUDA_INLINE void multiply(const ExpressionArguments& arguments) {
  using Index = typename Config::Index;
  constexpr ProductTile kTile = Config::kTile;
  // Blocks that run together lie in a band of columns, so that they share what they read.
  constexpr i64 kAcross = ceil_div<i64>(Config::kGroupColumns, kTile.columns),
                kBand = least(kAcross, 16LL);
  const u32 down = ceil_div<Index>(arguments.inner, kTile.rows), tiles = down * kAcross;
  Index matrix = blockIdx.x / tiles;
  const u32 number = blockIdx.x % tiles, band = number / u32(down * kBand),
            within = number % u32(down * kBand);
  const u32 width = kAcross % kBand == 0 ? kBand : least<u32>(kBand, kAcross - band * kBand);
  const Index group = split_off<Config::kGroups>(matrix);
  const Index in_matrix = Index(within / width) * kTile.rows,
              row = matrix * Index(arguments.inner) + in_matrix;
  const Index in_group = Index(band * kBand + within % width) * kTile.columns;
  const Index column = group * Index(Config::kGroupColumns) + in_group;
  const int rows = least<Index>(Index(arguments.inner) - in_matrix, kTile.rows);
  const int columns = least<Index>(Index(Config::kGroupColumns) - in_group, kTile.columns);

  char* shared = reinterpret_cast<char*>(shared_memory);
  shared += -u32(__cvta_generic_to_shared(shared)) % kStageAlignment;
  constexpr int kPatchesAt = kTile.patches_at();
  auto* const patches = reinterpret_cast<PatchOfRow<Index>*>(shared + kPatchesAt);
  for_each_item<Config, kTile.rows>([&](int r, int) {  // rows past the end repeat the last
    const Index own = row + least(r, rows - 1);
    patches[r] = {patch_of<Config>(own), Config::AZeroPoint::at(arguments, own, Index(0))};
  });
  __syncthreads();

  WarpSums<Config> sums;
  add_slices(sums, Slices<Config>(arguments, patches, row, group, in_group), shared);
  wait_for_copies<0>();
  __syncthreads();
  i32* const tile = reinterpret_cast<i32*>(shared);
  sums.write(tile, patches, [&](int c) {
    return Config::BZeroPoint::at(arguments, row, column + least(c, columns - 1));
  });
  __syncthreads();
  run_steps<Config>(arguments, tile, row, column, rows, columns);
}

}  // namespace baracuda::cuda
