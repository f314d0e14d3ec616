// A team copies lines of its strip between an array and a table in shared memory. Its threads take
// the aligned vectors in turn.
#pragma once

#include "ops/rolling/cuda/config.cuh"

namespace baracuda::cuda {

template <typename Config>
struct OwnTile {
  using Index = typename Config::Index;
  Index sample, number, column;
  int team, member;
  bool exists;

  BARACUDA_INLINE explicit OwnTile(const RollingArguments& arguments) {
    constexpr RollingLayout kLayout = Config::kLayout;
    constexpr u32 kMembers = kLayout.members();
    const bool is_in_team = kMembers * Config::kTeams == Config::kBlockThreads ||
                            threadIdx.x < kMembers * Config::kTeams;
    // A thread that is left over reads the first team's tables, and writes nothing.
    team = Config::kTeams > 1 && is_in_team ? threadIdx.x / kMembers : 0;
    member = kMembers == Config::kBlockThreads ? threadIdx.x : threadIdx.x % kMembers;
    sample = Index(blockIdx.x) * Config::kTeams + team;
    exists = is_in_team && (Config::kTeams == 1 || sample < arguments.batch * kLayout.tasks());
    column = split_off<kLayout.strips()>(sample) * kLayout.across;
    number = split_off<kLayout.tiles.count()>(sample);
  }
};

// kLines of an array whose samples have kLength, moved kVector elements at a time.
template <typename Config, i64 kLength, int kLines, int kVector>
class TileLines {
  using Index = typename Config::Index;
  using A = typename Config::A;
  static constexpr bool kFlat = Config::kLayout.is_flat();
  static constexpr Index kColumns = Config::kLayout.columns;
  static constexpr int kAcross = Config::kLayout.across, kMembers = Config::kLayout.members();
  static constexpr int kWords = kLines * kAcross;
  static constexpr int kVectors = ceil_div(kWords + kFlat * (kVector - 1), kVector);
  static constexpr int kRounds = ceil_div(kVectors, kMembers);
  static constexpr bool kHasRaggedSamples = kLength * kColumns % kVector != 0;

 public:
  BARACUDA_INLINE TileLines(const OwnTile<Config>& tile, Index first) : member_(tile.member) {
    start_ = (tile.sample * Index(kLength) + first) * kColumns + tile.column;
    shift_ = kFlat ? start_ & (kVector - 1) : 0;
    start_ -= shift_;
    const auto place = [&](Index line) {
      return int(least<Index>(greatest<Index>(line - first, 0), kLines)) * kAcross + shift_;
    };
    words_ = {place(0), tile.exists ? place(kLength) : 0};
    width_ = least<Index>(kColumns - tile.column, kAcross);
  }

  // Where the first line lies in the table.
  BARACUDA_INLINE int shift() const { return shift_; }

  template <typename T>
  struct Loaded {
    Fragment<T, kVector> vectors[kRounds];
  };

  // Words beside the lines may hold anything, so only a sample's ends need care.
  template <typename T>
  BARACUDA_INLINE Loaded<T> load(const void* array, T missing) const {
    Loaded<T> loaded;
    const T* const from = pinned(static_cast<const T*>(array) + start_ + offset_of(0));
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      loaded.vectors[round].fill(missing);
      if (kHasRaggedSamples ? is_whole(round) : overlaps(round)) {
        loaded.vectors[round].load_all(from + (offset_of(round) - offset_of(0)));
      }
    }
    return loaded;
  }

  template <typename T, typename Note>
  BARACUDA_INLINE void put(const Loaded<T>& loaded, const void* array, A* table, Note note) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (!is_in_table(round)) continue;
      Cells<A, kVector> words;
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        words.of[i] = loaded.vectors[round].template get_widened<A>(i);
        if (kHasRaggedSamples && !is_whole(round) && words_.holds(word_of(round) + i)) {
          words.of[i] = widened<A>(static_cast<const T*>(array)[start_ + offset_of(round) + i]);
        }
        note(words.of[i]);
      }
      *reinterpret_cast<Cells<A, kVector>*>(table + word_of(round)) = words;
    }
  }

  template <typename T>
  BARACUDA_INLINE void store(const A* table, void* array) const {
    constexpr bool kIsRagged = kHasRaggedSamples || kWords % kVector != 0;
    T* const to = pinned(static_cast<T*>(array) + start_ + offset_of(0));
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (!overlaps(round)) continue;
      const auto words = *reinterpret_cast<const Cells<A, kVector>*>(table + word_of(round));
      T* const own = to + (offset_of(round) - offset_of(0));
      if (!kIsRagged || is_whole(round)) {
        store_narrowed(own, words.of);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kVector; ++i) {
        if (words_.holds(word_of(round) + i)) own[i] = narrowed<T>(words.of[i]);
      }
    }
  }

 private:
  // A team's vectors span whole lines, so a thread keeps its columns from round to round.
  BARACUDA_INLINE int word_of(int round) const { return (round * kMembers + member_) * kVector; }
  BARACUDA_INLINE Index offset_of(int round) const {
    if constexpr (kFlat) return word_of(round);
    const u32 word = word_of(0);
    return Index(word / kAcross + round * (kMembers * kVector / kAcross)) * kColumns +
           word % kAcross;
  }

  BARACUDA_INLINE bool is_in_table(int round) const {
    return (round + 1) * kMembers <= kVectors || round * kMembers + member_ < kVectors;
  }
  BARACUDA_INLINE bool has_columns() const {
    return kColumns % kAcross == 0 || int(u32(word_of(0)) % kAcross) < width_;
  }
  BARACUDA_INLINE bool overlaps(int round) const {
    const int begin = words_.begin & -kVector;
    return is_below(word_of(round) - begin,
                    has_columns() && !words_.empty() ? words_.end - begin : 0);
  }
  BARACUDA_INLINE bool is_whole(int round) const {
    return has_columns() && word_of(round) >= words_.begin &&
           word_of(round) + kVector <= words_.end;
  }

  Index start_;       // of the table's first word, in the array
  Range<int> words_;  // those of the table that lie in the sample
  int member_, shift_, width_;
};

}  // namespace baracuda::cuda
