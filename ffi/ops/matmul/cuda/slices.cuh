// Brings slices of both factors into shared memory, and from there into a warp's registers.
// Neighbouring threads copy neighbouring *chunks*, which are as wide as the alignment allows.
//
// A slice of a has a row for each row of the tile. One of b is laid out as b is. Chunks are
// permuted within lines, so that neither the copies nor the loads of a warp meet in a bank.
#pragma once

#include "cuda/device/tensor_cores.cuh"
#include "ops/matmul/cuda/config.cuh"
#include "ops/matmul/cuda/tiles.h"

namespace baracuda::cuda {

inline constexpr int kStepDepth = 32;  // of one product on the tensor cores

template <typename Index>
struct alignas(16) PatchOfRow {
  Patch<Index> patch;
  i32 zero_point;
};

// A chunk that is not wanted is filled with one byte.
struct ChunkCopy {
  char* to;
  const void* from;
  bool is_wanted;
  u8 filling;
};

// All reads come before all writes, which the compiler could not reorder. Chunks of under four
// bytes cannot be copied in the background.
template <int kChunk, int kCount, typename CopyAt>
BARACUDA_INLINE void copy_chunks(CopyAt copy_at) {
  using Narrow = If<kChunk == 2, u16, u8>;
  ChunkCopy copies[kCount];
  u32 words[kCount];
  BARACUDA_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const ChunkCopy own = copies[i] = copy_at(i);
    words[i] = own.filling * 0x01010101u;
    if (kChunk < 4 && own.is_wanted) words[i] = __ldg(static_cast<const Narrow*>(own.from));
  }
  BARACUDA_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const auto [to, from, is_wanted, filling] = copies[i];
    if constexpr (kChunk < 4) {
      *reinterpret_cast<Narrow*>(to) = words[i];
    } else if (is_wanted || filling == 0) {
      start_copy<kChunk>(to, from, is_wanted);
    } else {
      BARACUDA_UNROLL
      for (int j = 0; j < kChunk / 4; ++j)
        static_cast<u32*>(__builtin_assume_aligned(to, kChunk))[j] = words[i];
    }
  }
}

template <typename Config>
class Slices {
  using Index = typename Config::Index;
  static constexpr ProductTile kTile = Config::kTile;
  static constexpr int kDepth = kTile.depth, kThreads = Config::kBlockThreads;
  static constexpr int kPanelPitch = kDepth * kPanelColumns, kABytes = kTile.a_bytes();

 public:
  // `column` counts from the start of the group.
  BARACUDA_INLINE Slices(const ExpressionArguments& arguments, const PatchOfRow<Index>* patches,
                         Index row, Index group, Index column)
      : patches_(patches),
        a_(Config::A::data(arguments) + group * Index(Config::kGroupChannels)),
        b_(Config::B::data(arguments) + Config::B::offset(row) +
           group * Index(packed_group_bytes(Config::kDepth, Config::kGroupColumns))),
        column_(column) {}

  // `first` is its place on the inner axis. What lies past the end of that is 0.
  BARACUDA_INLINE void copy(char* stage, Index first) const {
    copy_a(stage, first);
    Config::kIsPacked ? copy_packed_b(stage + kABytes, first)
                      : copy_plain_b(stage + kABytes, first);
  }

  // The words of 16 rows of a: both of rows 0 to 7, and then both of the others.
  BARACUDA_INLINE static void load_a(u32 (&words)[4], const char* stage, int row, int step) {
    load_matrices<false>(words, [=](int lane) {
      const int own = (lane / 16 * 8 + lane % 8) * kDepth + lane / 8 % 2 * 16;
      return stage + row * kDepth + (in_a(own) ^ step * kStepDepth);
    });
  }

  // The words of one panel of b, as the left factor. Its rows `quad` and `quad + 8` are the columns
  // 2 * quad and 2 * quad + 1.
  BARACUDA_INLINE static void load_b(u32 (&words)[4], const char* stage, int panel, int step) {
    if constexpr (Config::kIsPacked) {
      const char* const from =
          stage + kABytes + panel * kPanelPitch + step * kStepDepth * kPanelColumns;
      const int lane = threadIdx.x % 32,
                own = in_packed_panel(lane % 4 * kPanelLineBytes + lane / 4 * 8);
      const uint2 first = *reinterpret_cast<const uint2*>(from + own);
      const uint2 second = *reinterpret_cast<const uint2*>(from + own + 4 * kPanelLineBytes);
      words[0] = first.x, words[1] = first.y, words[2] = second.x, words[3] = second.y;
    } else {
      u32 squares[4];  // two rows by two columns
      load_matrices<true>(squares, [=](int lane) {
        // Of each 16 rows, one matrix has the first pairs of all fours, and the next has the
        // others.
        const int row = (lane & 17) | (lane & 6) << 1 | (lane & 8) >> 2;
        return stage + kABytes + step * kStepDepth * kTile.columns +
               in_plain_b(row, panel * kPanelColumns);
      });
      BARACUDA_UNROLL
      for (int i = 0; i < 4; ++i) {
        words[i] = __byte_perm(squares[i / 2 * 2], squares[i / 2 * 2 + 1], i % 2 ? 0x7531 : 0x6420);
      }
    }
  }

 private:
  BARACUDA_INLINE static int in_a(int offset) { return offset ^ (offset >> 3 & (kDepth - 16)); }
  BARACUDA_INLINE static int in_packed_panel(int offset) { return offset ^ (offset >> 2 & 32); }
  BARACUDA_INLINE static int in_plain_b(int row, int column) {
    constexpr int kColumns = kTile.columns;
    const int turn = kColumns >= 128 ? (row & 1) | (row >> 1 & 6) : row >> 2 & 3;
    return row * kColumns + (column ^ (turn * kPanelColumns & (kColumns - 1)));
  }

  // Copies this thread's chunks of kLines lines of kBytes. copy_at(line, place) describes each.
  template <int kLines, int kBytes, int kChunk, typename CopyAt>
  BARACUDA_INLINE static void copy_lines(CopyAt copy_at) {
    constexpr int kAlong = least(kBytes / kChunk, kThreads), kDown = kThreads / kAlong;
    constexpr int kRounds = kBytes / kChunk / kAlong, kCount = kRounds * ceil_div(kLines, kDown);
    constexpr int kBatch = least(kCount, kChunk < 4 ? 16 : 4);
    const int line = threadIdx.x / kAlong, place = threadIdx.x % kAlong * kChunk;
    if (kDown > kLines && line >= kLines) return;
#pragma unroll(kChunk < 4 ? 1 : 4)
    for (int first = 0; first < kCount; first += kBatch) {
      copy_chunks<kChunk, kBatch>([&](u32 i) {
        return copy_at(line + (first + i) / kRounds * kDown,
                       place + (first + i) % kRounds * kAlong * kChunk);
      });
    }
  }

  BARACUDA_INLINE void copy_a(char* to, Index first) const {
    copy_lines<kTile.rows, kDepth, Config::kAChunk>([&](int row, int place) {
      Index tap = first + place;
      const bool exists = Config::kDepth % kDepth == 0 || tap < Index(Config::kDepth);
      char* const own = to + in_a(row * kDepth + place);
      if constexpr (Config::kConvolves) {
        const Index channel = split_off<greatest(Config::kGroupChannels, 1LL)>(tap);
        const auto [patch, zero_point] = patches_[row];
        const Patch<Index> from_first = tap_at<Config>(tap);
        const bool is_wanted = exists && is_inside<Config>(patch, from_first);
        const Index at = UnsignedOf<Index>(patch.offset) + from_first.offset + channel;
        return ChunkCopy{own, a_ + (is_wanted ? at : 0), is_wanted,
                         u8(Config::AZeroPoint::kIsGiven && exists ? zero_point : 0)};
      } else {
        return ChunkCopy{own, a_ + (patches_[row].patch.offset + (exists ? tap : 0)), exists};
      }
    });
  }

  BARACUDA_INLINE void copy_plain_b(char* to, Index first) const {
    copy_lines<kDepth, kTile.columns, Config::kBChunk>([&](int row, int place) {
      const bool exists =
          (Config::kDepth % kDepth == 0 || first + row < Index(Config::kDepth)) &&
          (Config::kColumns % kTile.columns == 0 || column_ + place < Index(Config::kColumns));
      const Index at = (first + row) * Index(Config::kColumns) + column_ + place;
      return ChunkCopy{to + in_plain_b(row, place), b_ + (exists ? at : 0), exists};
    });
  }

  BARACUDA_INLINE void copy_packed_b(char* to, Index first) const {
    constexpr i64 kPanelBytes = packed_panel_bytes(Config::kDepth);
    constexpr i64 kPanels = ceil_div(Config::kGroupColumns, kPanelColumns);
    constexpr int kTilePanels = kTile.columns / kPanelColumns, kBytes = kDepth * kPanelColumns;
    copy_lines<kTilePanels, kBytes, Config::kBChunk>([&](int panel, int place) {
      const Index own = UnsignedOf<Index>(column_) / kPanelColumns + panel,
                  within = first * kPanelColumns + place;
      const bool exists = (kPanelBytes % kBytes == 0 || within < Index(kPanelBytes)) &&
                          (kPanels % kTilePanels == 0 || own < Index(kPanels));
      return ChunkCopy{to + panel * kPanelPitch + in_packed_panel(place),
                       b_ + (exists ? own * Index(kPanelBytes) + within : 0), exists};
    });
  }

  const PatchOfRow<Index>* const patches_;
  const typename Config::A::Type* const a_;
  const typename Config::B::Type* const b_;
  const Index column_;
};

}  // namespace baracuda::cuda
