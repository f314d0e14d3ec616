// The loads whose elements are found through indices, or through an order of the rows.
#include <cstring>

#include "expression/cpu/access.h"

namespace baracuda::cpu {
namespace {

constexpr i64 kRowsAtOnce = 32, kPrefetchedBytes = 512, kElementsAtOnce = 256;

template <typename Bits>
void copy_elements(const void* array, const i64* offsets, i64 count, void* to) {
  for (i64 i = 0; i < count; ++i) {
    std::memcpy(static_cast<Bits*>(to) + i, static_cast<const Bits*>(array) + offsets[i],
                sizeof(Bits));
  }
}

auto by_strides(const Offsets& of, i64 matrix) {
  return [first = of.of_matrix(matrix), down = of.rows.stride(), along = of.columns.stride()](
             i64 row, i64 column) { return first + row * down + column * along; };
}

auto by_walks(const Offsets& of, i64 matrix) {
  return [&of, first = of.of_matrix(matrix)](i64 row, i64 column) {
    return first + of.rows.run_from(row).offset + of.columns.run_from(column).offset;
  };
}

}  // namespace

// Calls body(offset_of), where offset_of(row, column) lies inside the buffer.
template <typename Body>
void Access::with_offsets(i64 matrix, Body body) const {
  const Offsets& of_indices = indices_ ? indices_->offsets : offsets_;
  const auto run = [&](auto in_buffer, auto in_indices) {
    body([=, order = order_.data ? order_.from(matrix * rows_) : order_, last_row = rows_ - 1,
          is_transposed = is_transposed_, data = indices_ ? indices_->data : nullptr,
          pitch = indices_ ? indices_->pitch : 0,
          last = indices_ ? indices_->count - 1 : 0](i64 row, i64 column) {
      if (order.data && is_transposed) column = least<u64>(order[column], last_row);
      if (order.data && !is_transposed) row = least<u64>(order[row], last_row);
      const i64 index = data ? least<u64>(data[in_indices(row, column)], last) : 0;
      return in_buffer(row, column) + index * pitch;
    });
  };
  if (offsets_.is_linear() && of_indices.is_linear()) {
    return run(by_strides(offsets_, matrix), by_strides(of_indices, matrix));
  }
  run(by_walks(offsets_, matrix), by_walks(of_indices, matrix));
}

// Several rows are prefetched together, so that their misses overlap.
void Access::gather_rows(const Region& region, Table words) const {
  const i64 bytes = element_bytes(), stride = offsets_.columns.stride();
  with_offsets(region.matrix, [&](auto offset_of) {
    for (i64 column = 0, columns; column < region.columns; column += columns) {
      columns =
          least(offsets_.columns.run_from(region.column + column).length, region.columns - column);
      const i64 prefetched = least(((columns - 1) * stride + 1) * bytes, kPrefetchedBytes);
      for (i64 row = 0; row < region.rows; row += kRowsAtOnce) {
        const i64 count = least(region.rows - row, kRowsAtOnce);
        i64 firsts[kRowsAtOnce];
        for (i64 i = 0; i < count; ++i) {
          firsts[i] = offset_of(region.row + row + i, region.column + column);
          for (i64 at = 0; buffer_.data && at < prefetched; at += kCacheLine) {
            __builtin_prefetch(static_cast<const char*>(buffer_.data) + firsts[i] * bytes + at);
          }
        }
        for (i64 i = 0; i < count; ++i) {
          const Table own{words[row + i] + column * word_bytes(buffer_.type), 0};
          loop_({buffer_.data, firsts[i], 0, stride, own, 1, columns});
        }
      }
    }
  });
}

void Access::gather_elements(const Region& region, Table words) const {
  const i64 bytes = element_bytes(), word = word_bytes(buffer_.type);
  const auto copy = bytes == 1   ? copy_elements<u8>
                    : bytes == 2 ? copy_elements<u16>
                    : bytes == 4 ? copy_elements<u32>
                                 : copy_elements<u64>;
  with_offsets(region.matrix, [&](auto offset_of) {
    for (i64 row = 0; row < region.rows; ++row) {
      for (i64 column = 0; column < region.columns; column += kElementsAtOnce) {
        const i64 count = least(region.columns - column, kElementsAtOnce);
        char* const to = words[row] + column * word;
        i64 offsets[kElementsAtOnce], elements[kElementsAtOnce];
        for (i64 i = 0; i < count; ++i)
          offsets[i] = offset_of(region.row + row, region.column + column + i);
        if (buffer_.data) {
          copy(buffer_.data, offsets, count, elements);
          loop_({elements, 0, 0, 1, {to, 0}, 1, count});
        } else {  // an iota
          for (i64 i = 0; i < count; ++i)
            loop_({nullptr, offsets[i], 0, 1, {to + i * word, 0}, 1, 1});
        }
      }
    }
  });
}

}  // namespace baracuda::cpu
