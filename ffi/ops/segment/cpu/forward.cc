// Reduces grouped rows. A segment is cut into *leaves* at fixed distances from its own start, and
// their totals merge in a fixed tree, so its bits do not depend on its neighbours.
//
// Segment s has the *key* starts[s] + s, and its rows follow it. A task takes the *pieces* that
// begin within its range of keys, so it gets about the same work whatever the ids are. A piece is a
// subtree. The totals of a segment of several pieces are kept, and merged in a second pass.
//
// A softmax goes over a segment of one piece again at once, while that is in the cache. It writes
// the other rows in a third pass.
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/total_tree.h"
#include "ops/segment/cpu/producer.h"
#include "ops/segment/cpu/run.h"
#include "ops/segment/cpu/short_segments.h"
#include "xla/request.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kLeafLines = 128, kPieceElements = 32768, kShortestPiece = 512;
constexpr i64 kWidestStrip = 1024, kWidestFolded = 4;
constexpr i64 kBytesAhead = 4096;
constexpr double kSoftmaxWork = 3;  // of an element, beyond that of a sum

class Forward {
 public:
  explicit Forward(const SegmentCall& call, const FusedSegmentCall* fused = nullptr,
                   const SoftmaxCall* softmax = nullptr)
      : call_(call),
        softmax_(softmax),
        strip_(least(call.width, kWidestStrip)),
        strips_(ceil_div(call.width, strip_)),
        fold_(!(call.is_sorted || fused) || softmax || strip_ > kWidestFolded
                  ? 1
                  : kWidestVector / (strip_ + (strip_ == 3))),
        leaf_(kLeafLines * fold_),
        piece_(piece_rows()),
        tasks_(ceil_div(call.rows + call.segments, piece_)),
        tree_(softmax ? BARACUDA_FOR_THIS_CPU(softmax_loops)(*softmax)
                      : BARACUDA_FOR_THIS_CPU(segment_loops)(call.reduction),
              byte_width(call.reduction.accumulator), strip_ * fold_ + kWidestVector,
              greatest(piece_ / leaf_, tasks_) + 1, layout_),
        spare_(layout_.add(2 * tree_.bytes())),
        short_(call, tree_.loops,
               fused || softmax || call.width > ShortSegments::kWidest
                   ? 0
                   : 2 * (fold_ > 1 ? fold_ : kRowsAtOnce),
               layout_) {
    if (fused) producer_.emplace(*fused, strip_, leaf_, layout_);
  }

  Path path() const {
    return {{"kernel", "segments"}, {"is_sorted", call_.is_sorted},
            {"strips", strips_},    {"fold", fold_},
            {"leaf", leaf_},        {"piece", piece_},
            {"short", short_.limit}};
  }

  void run(xla::ffi::ThreadPool& threads) {
    const ReduceCall& reduction = call_.reduction;
    const i64 elements = softmax_ ? softmax_->result_elements() : call_.result_elements(),
              bytes = elements * byte_width(reduction.accumulator);
    const HugePages of_results[] = {
        {reduction.y[0], size_t(elements * byte_width(reduction.output_type))},
        {call_.stats[0], size_t(bytes)},
        {call_.stats[1], size_t(bytes)},
        {call_.stats[2], size_t(bytes)}};
    const std::vector<Segment> long_ones = checked_long_segments();
    const i64 tasks = call_.batch * strips_ * tasks_;
    if (!long_ones.empty()) kept_.reset(new char[2 * tasks * tree_.bytes()]);
    const double of_row = strip_ * (1 + (producer_  ? producer_->work()
                                         : softmax_ ? kSoftmaxWork
                                                    : 0)) +
                          4.0 / fold_;
    const double work = (call_.rows * of_row + call_.segments * (strip_ + 16.0)) / tasks_;
    parallel_for(threads, tasks, work, layout_.bytes(), [this](Range<i64> own, void* scratch) {
      for (i64 task = own.begin; task < own.end; ++task) {
        run_task(static_cast<char*>(scratch), task / tasks_, task % tasks_);
      }
    });
    if (!long_ones.empty()) merge_all(threads, long_ones);
    if (softmax_) write_the_rest(threads, long_ones);
  }

 private:
  struct Segment {
    i64 sample, number;
  };

  void merge_all(xla::ffi::ThreadPool& threads, const std::vector<Segment>& long_ones) const {
    parallel_for(threads, long_ones.size() * strips_, 4.0 * strip_, layout_.bytes(),
                 [&](Range<i64> own, void* scratch) {
                   for (i64 i = own.begin; i < own.end; ++i) {
                     const auto [sample, segment] = long_ones[i / strips_];
                     merge(static_cast<char*>(scratch), sample * strips_ + i % strips_, segment);
                   }
                 });
  }

  // The rows of long segments, and zeros for those that are dropped.
  void write_the_rest(xla::ffi::ThreadPool& threads, const std::vector<Segment>& long_ones) const {
    struct Part {
      i64 sample, key;  // of its segment, or -1
      Range<i64> rows;
    };
    std::vector<Part> parts;
    const auto add = [&](i64 sample, i64 key, Range<i64> rows) {
      for (i64 first = rows.begin; first < rows.end; first += leaf_) {
        parts.push_back({sample, key, {first, least(first + leaf_, rows.end)}});
      }
    };
    for (const auto [sample, segment] : long_ones) {
      const RowNumbers starts = starts_of(sample);
      add(sample, starts[segment] + segment, {starts[segment], starts[segment + 1]});
    }
    for (i64 sample = 0; sample < call_.batch; ++sample) {
      add(sample, -1, {0, starts_of(sample)[0]});
      add(sample, -1, {starts_of(sample)[call_.segments], call_.rows});
    }
    if (parts.empty()) return;
    const i64 pitch = tree_.bytes() / tree_.loops.total_words;
    parallel_for(threads, parts.size() * strips_, kSoftmaxWork * leaf_ * strip_, layout_.bytes(),
                 [&](Range<i64> own, void* scratch) {
                   for (i64 i = own.begin; i < own.end; ++i) {
                     const auto [sample, key, rows] = parts[i / strips_];
                     const i64 plane = sample * strips_ + i % strips_;
                     const Strip strip = strip_of(plane);
                     if (key >= 0) {
                       tree_.loops.write(strip, rows, {kept(plane, key, true), pitch},
                                         {static_cast<char*>(scratch) + spare_, pitch});
                       continue;
                     }
                     for (i64 place = rows.begin; place < rows.end; ++place) {
                       std::memset(
                           reinterpret_cast<void*>(strip.address_at(place) + strip.to_result), 0,
                           strip.lanes * byte_width(call_.reduction.input_type));
                     }
                   }
                 });
  }

  i64 piece_rows() const {
    i64 rows = greatest(leaf_, kShortestPiece);
    while (rows * strip_ < kPieceElements) rows *= 2;
    return rows;
  }

  RowNumbers starts_of(i64 sample) const {
    return call_.starts.from(sample * (call_.segments + 1));
  }

  std::vector<Segment> checked_long_segments() const {
    std::vector<Segment> found;
    for (i64 sample = 0; sample < call_.batch; ++sample) {
      const RowNumbers starts = starts_of(sample);
      bool rises = 0 <= starts[0] && starts[call_.segments] <= call_.rows;
      for (i64 i = 0; rises && i < call_.segments; ++i) {
        rises = starts[i] <= starts[i + 1];
        if (rises && starts[i + 1] - starts[i] > piece_) found.push_back({sample, i});
      }
      require(rises, "starts must not fall, and must lie from 0 to the number of rows");
    }
    return found;
  }

  // A *plane* is one strip of one sample.
  Strip strip_of(i64 plane) const {
    const i64 sample = plane / strips_, column = plane % strips_ * strip_;
    if (producer_) return {nullptr, nullptr, 0, least(strip_, call_.width - column), 0, {}, 0};
    const i64 bytes = byte_width(call_.reduction.input_type), pitch = call_.width * bytes;
    const char* const x = static_cast<const char*>(call_.reduction.x);
    const i64 ahead = least<i64>(greatest<i64>(kBytesAhead / (strip_ * bytes), kRowsAtOnce), 64);
    return {x + (call_.rows > 0) * (sample * call_.rows * pitch + column * bytes),
            x + call_.batch * call_.rows * pitch,
            pitch,
            least(strip_, call_.width - column),
            call_.rows - 1,
            call_.order.data ? call_.order.from(sample * call_.rows) : call_.order,
            ahead,
            softmax_ ? address(softmax_->dy) - address(x) : 0,
            address(call_.reduction.y[0]) - address(x)};
  }

  // Where the results of a plane's first segment go.
  i64 first_element(i64 plane) const {
    return plane / strips_ * call_.segments * call_.width + plane % strips_ * strip_;
  }

  // A task has at most one piece that is not its segment's first, and one long segment's first.
  char* kept(i64 plane, i64 key, bool is_first) const {
    return &kept_[(2 * (plane * tasks_ + key / piece_) + is_first) * tree_.bytes()];
  }

  void run_task(char* scratch, i64 plane, i64 task) const {
    const RowNumbers starts = starts_of(plane / strips_);
    const Strip strip = strip_of(plane);
    const Table root = tree_.leaf(scratch, 0);
    const i64 begin = task * piece_, end = begin + piece_, element = first_element(plane);
    Range<i64> later{0, call_.segments};  // narrows down to the first key from `begin` on
    while (!later.empty()) {
      const i64 middle = (later.begin + later.end) / 2;
      const bool is_early = starts[middle] + middle < begin;
      later = is_early ? Range<i64>{middle + 1, later.end} : Range<i64>{later.begin, middle};
    }
    i64 segment = later.begin;
    if (segment > 0) {
      const i64 key = starts[segment - 1] + segment - 1, done = round_up(begin - key, piece_);
      const Range<i64> rest{starts[segment - 1] + done, starts[segment]};
      if (!rest.empty()) {
        total_of_piece(scratch, plane, strip, rest);
        std::memcpy(kept(plane, key + done, false), root[0], tree_.bytes());
      }
    }
    const ShortSegments::Sample sample{strip, starts, element};
    for (; segment < call_.segments && starts[segment] + segment < end; ++segment) {
      const Range<i64> rows{starts[segment], starts[segment + 1]};
      if (rows.size() < short_.limit) {
        short_.add(scratch, sample, segment, rows.size());
        continue;
      }
      if (softmax_ && rows.empty()) continue;
      total_of_piece(scratch, plane, strip, rows);
      if (rows.size() > piece_) {
        std::memcpy(kept(plane, rows.begin + segment, true), root[0], tree_.bytes());
      } else if (softmax_) {
        tree_.loops.write(strip, rows, root, {scratch + spare_, root.pitch});
      } else {
        tree_.loops.finish(call_, root, strip.lanes, rows.size(), element + segment * call_.width);
      }
    }
    short_.flush(scratch, sample);
  }

  // Leaves the total of the first piece of those rows at the tree's root.
  void total_of_piece(char* scratch, i64 plane, const Strip& strip, Range<i64> rows) const {
    const auto take_leaf = [&](i64 leaf, Range<i64> own) {
      const Table totals = tree_.leaf(scratch, leaf);
      if (!producer_ || own.empty()) return total_of_leaf(scratch, strip, own, totals);
      const Region wanted{plane / strips_, own.begin, own.size(), plane % strips_ * strip_,
                          strip.lanes};
      total_of_leaf(scratch, producer_->rows_of(scratch, wanted), {0, own.size()}, totals);
    };
    if (rows.size() <= leaf_) return take_leaf(0, rows);
    const i64 leaves = ceil_div(least(rows.size(), piece_), leaf_);
    for (i64 leaf = 0; leaf < leaves; ++leaf) {
      const i64 first = rows.begin + leaf * leaf_;
      take_leaf(leaf, {first, least(first + leaf_, rows.end)});
      tree_.close_leaf(scratch, leaf, strip.lanes);
    }
    tree_.close(scratch, leaves, strip.lanes);
  }

  // Narrow rows are *folded*: fold_ of them fill the lanes as one line, and the lanes then merge.
  void total_of_leaf(char* scratch, const Strip& strip, Range<i64> rows, Table totals) const {
    const SegmentLoops& loops = tree_.loops;
    const Table spare{scratch + spare_, totals.pitch};
    if (fold_ == 1 || rows.size() < 2 * fold_) return loops.absorb(strip, rows, totals, spare);
    const i64 lines = rows.size() / fold_;
    Strip folded = strip;
    folded.first += rows.begin * strip.pitch;
    folded.pitch *= fold_;
    folded.lanes *= fold_;
    folded.last_row = (strip.last_row + 1 - rows.begin) / fold_ - 1;
    loops.absorb(folded, {0, lines}, totals, spare);
    for (i64 lanes = folded.lanes / 2; lanes >= strip.lanes; lanes /= 2) {
      loops.merge(totals, lanes, {totals.words + lanes * tree_.word, totals.pitch});
    }
    if (const Range<i64> rest{rows.begin + lines * fold_, rows.end}; !rest.empty()) {
      const Table others{spare.words + tree_.bytes(), totals.pitch};
      loops.absorb(strip, rest, others, spare);
      loops.merge(totals, strip.lanes, others);
    }
  }

  void merge(char* scratch, i64 plane, i64 segment) const {
    const RowNumbers starts = starts_of(plane / strips_);
    const i64 rows = starts[segment + 1] - starts[segment], pieces = ceil_div(rows, piece_);
    const i64 lanes = strip_of(plane).lanes;
    for (i64 i = 0; i < pieces; ++i) {
      const char* const totals = kept(plane, starts[segment] + segment + i * piece_, i == 0);
      std::memcpy(tree_.leaf(scratch, i)[0], totals, tree_.bytes());
      tree_.close_leaf(scratch, i, lanes);
    }
    tree_.close(scratch, pieces, lanes);
    if (softmax_) {
      std::memcpy(kept(plane, starts[segment] + segment, true), tree_.leaf(scratch, 0)[0],
                  tree_.bytes());
      return;
    }
    tree_.loops.finish(call_, tree_.leaf(scratch, 0), lanes, rows,
                       first_element(plane) + segment * call_.width);
  }

  const SegmentCall& call_;
  const SoftmaxCall* const softmax_;  // the same call, or null
  const i64 strip_, strips_, fold_;
  const i64 leaf_, piece_, tasks_;  // in rows, in rows, and for each plane
  ScratchLayout layout_;
  const TotalTree<SegmentLoops> tree_;
  const i64 spare_;
  const ShortSegments short_;
  std::optional<Producer> producer_;
  std::unique_ptr<char[]> kept_;
};

}  // namespace

void reduce_segments(const SegmentCall& call, xla::ffi::ThreadPool& threads) {
  Forward(call).run(threads);
}

Path segments_path(const SegmentCall& call, i64) { return Forward(call).path(); }

void reduce_fused_segments(const FusedSegmentCall& call, xla::ffi::ThreadPool& threads) {
  Forward(call, &call).run(threads);
}

Path fused_segments_path(const FusedSegmentCall& call, i64) { return Forward(call, &call).path(); }

void softmax_segments(const SoftmaxCall& call, xla::ffi::ThreadPool& threads) {
  Forward(call, nullptr, &call).run(threads);
}

Path softmax_path(const SoftmaxCall& call, i64) { return Forward(call, nullptr, &call).path(); }

}  // namespace baracuda::cpu
