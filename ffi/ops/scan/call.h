// A scan whose buffers and attributes agree: what a handler gives to a backend.
#pragma once

#include "base/element_type.h"
#include "ops/scan/scanners.h"

namespace baracuda {

enum class ScanOp { kSum, kProduct, kMax, kMin, kLogSumExp, kExtremeGradient, kLogSumExpGradient };

// Every array has the shape (batch, length, columns), and is scanned along its middle axis.
struct ScanCall {
  ScanOp op;
  bool is_reversed, has_stats;
  i64 batch, length, columns;

  ElementType input_types[kMostScanInputs], result_types[kMostScanResults];
  ElementType accumulator;  // of 4 or 8 bytes
  const void* inputs[kMostScanInputs];
  void* results[kMostScanResults];

  i64 scratch_bytes = 0;  // for each sample, on a GPU
  void* scratch = nullptr;

  BARACUDA_INLINE i64 result_elements() const { return batch * length * columns; }
};

// Calls body(Scanner{}, its name).
template <typename Body>
BARACUDA_INLINE auto with_scanner(const ScanCall& call, Body body) {
#define BARACUDA_SCANNER(Scanner) body(Scanner{}, #Scanner)
  switch (call.op) {
    case ScanOp::kSum:
      return is_float(call.accumulator) ? BARACUDA_SCANNER(Cumulative<PlainSum>)
                                        : BARACUDA_SCANNER(Cumulative<IntegerSum>);
    case ScanOp::kProduct:
      return is_float(call.accumulator) ? BARACUDA_SCANNER(Cumulative<Product>)
                                        : BARACUDA_SCANNER(Cumulative<IntegerProduct>);
    case ScanOp::kMax:
      return BARACUDA_SCANNER(Cumulative<Extreme<false>>);
    case ScanOp::kMin:
      return BARACUDA_SCANNER(Cumulative<Extreme<true>>);
    case ScanOp::kLogSumExp:
      return call.has_stats ? BARACUDA_SCANNER(LogSumExpWithStats)
                            : BARACUDA_SCANNER(Cumulative<LogSumExp>);
    case ScanOp::kExtremeGradient:
      return BARACUDA_SCANNER(ExtremeGradient);
    case ScanOp::kLogSumExpGradient:
      return BARACUDA_SCANNER(LogSumExpGradient);
  }
  __builtin_unreachable();
#undef BARACUDA_SCANNER
}

struct ScannerFacts {
  const char* name;
  int inputs, results, total_words;
};

ScannerFacts scanner_facts(const ScanCall& call);

}  // namespace baracuda
