// The interpreter's loops, compiled for each instruction set. Each does one thing to a matrix of
// *words*, which are values of a word type. A bool is a word of 32 equal bits.
#pragma once

#include "cpu/instruction_set.h"
#include "cpu/read_ahead.h"
#include "cpu/table.h"
#include "expression/operations.h"

namespace baracuda::cpu {

inline constexpr int kMostArguments = 6;

BARACUDA_INLINE constexpr i64 word_bytes(ElementType type) { return byte_width(type) == 8 ? 8 : 4; }

// Where a checked operation marks its overflows: a byte for each kWidestVector columns of a row.
struct Overflows {
  Table marks;
  bool has_any;
};

// A loop takes whole vectors, so it may read and write up to kWidestVector words past each row. It
// writes the rows in order, and `to` may be one of `from`.
struct Operands {
  Table to, from[kMostArguments];
  i64 rows, columns;
  u32 splats;  // bit i says that each row of from[i] is one word, which serves all columns
  Overflows* overflows;
  ReadAhead* ahead;  // the loop of a scale advances it by the bytes that it writes
};
using OperationLoop = void (*)(const Operands&);

// How the arguments of an operation are broadcast. Bit i stands for argument i.
struct Broadcasts {
  u32 splats;
  u32 held;  // the same in each of several rows, so a loop may go down them and keep it in
             // registers
};

struct Operation {
  Op op;
  ElementType type, argument_type;  // of the result, and of the last argument
  i64 immediate;
  Broadcasts broadcasts;
};

// What a reduction absorbs. A sum of f32 may be given factors too, and then adds up the products.
struct Terms {
  Table words, factors;
};

// Moves exactly a matrix of elements, to words or from them. Offsets and strides count elements.
struct Move {
  void* array;
  i64 offset, row_stride, column_stride;
  Table words;
  i64 rows, columns;
};
using MoveLoop = void (*)(const Move&);

// A conversion to the argument's own type is a copy.
BARACUDA_DECLARE_FOR_EACH_WIDTH(OperationLoop operation_loop(const Operation&))
BARACUDA_DECLARE_FOR_EACH_WIDTH(OperationLoop fixed_point_loop(const Operation&))
// One loop for an operation on f32 and the one that gives its first argument, or null if there is
// none. The arguments of `inner` come first, and its broadcasts cover them all.
BARACUDA_DECLARE_FOR_EACH_WIDTH(OperationLoop composed_loop(Op outer, const Operation& inner))
// For kLoad, kStore, or kIota, whose elements are their own offsets. A store of 8-bit or 16-bit
// integers may saturate.
BARACUDA_DECLARE_FOR_EACH_WIDTH(MoveLoop move_loop(Op, ElementType, bool saturates))

}  // namespace baracuda::cpu
