// What a kernel learns at launch. All else is a constant of its Config.
#pragma once

#include "ops/scan/scanners.h"

namespace baracuda::cuda {

struct ScanArguments {
  const void* inputs[kMostScanInputs];
  void *results[kMostScanResults], *board;
  i64 batch;
};

}  // namespace baracuda::cuda
