// Sums of integers are exact, so no choice here changes a bit of the result.
#include "ops/matmul/cuda/backend.h"

#include <algorithm>
#include <cstdlib>

#include "expression/chain_lowering.h"
#include "expression/cuda/launch.h"
#include "expression/cuda/printer.h"
#include "ops/matmul/cuda/tiles.h"

namespace baracuda::cuda {
namespace {

constexpr Kernel kMultiply{"ops/matmul/cuda/multiply.cuh", "multiply", "MultiplyConfig"};
constexpr Kernel kDepthwise{"ops/matmul/cuda/depthwise.cuh", "convolve_channels",
                            "DepthwiseConfig"};

constexpr i64 kMultiprocessors = 132;  // of an H100
constexpr i64 kDepthwiseThreads = 128, kDepthwisePixels = 4;

// The depth and the stages are the most that each takes.
constexpr ProductTile kTiles[] = {{256, 128, 64, 64, 128, 4}, {128, 128, 64, 32, 128, 3},
                                  {256, 64, 64, 32, 64, 4},   {128, 64, 64, 32, 128, 4},
                                  {64, 64, 32, 32, 128, 4},   {128, 32, 32, 32, 64, 4},
                                  {32, 64, 16, 32, 128, 6},   {128, 16, 32, 16, 64, 4},
                                  {16, 32, 16, 16, 128, 8},   {16, 16, 16, 16, 128, 8}};

i64 blocks_of(const MatmulCall& call, const ProductTile& tile) {
  const i64 rows = call.rows_with_one_b();
  return call.rows / rows * call.groups() * ceil_div<i64>(rows, tile.rows) *
         ceil_div<i64>(call.group_columns(), tile.columns);
}

ProductTile fitted(ProductTile tile, i64 depth, i64 shared_limit) {
  if (tile.shared_bytes() > shared_limit) tile.stages = greatest(tile.stages - 1, 3);
  if (depth <= 64 || tile.shared_bytes() > shared_limit) tile.depth = 64;
  tile.stages = std::clamp<i64>(ceil_div<i64>(depth, tile.depth) + 2, 3, tile.stages);
  while (tile.stages > 2 && tile.shared_bytes() > shared_limit) --tile.stages;
  return tile;
}

// In cycles of one multiprocessor, as measured on an H200.
double time_of(const MatmulCall& call, const ProductTile& tile, i64 shared_limit) {
  constexpr double kBytesPerCycle = 36, kFinishedPerCycle = 4, kCyclesToStart = 400;
  const double products_per_cycle = tile.suits_warpgroups() ? 3600 : 2000;
  const double depth = round_up<i64>(call.products[0].depth, tile.depth),
               area = tile.rows * tile.columns;
  const double multiplying = greatest(area * depth / products_per_cycle,
                                      (tile.rows + tile.columns) * depth / kBytesPerCycle);
  // No other block hides the start and the end of one that has a multiprocessor to itself.
  const bool is_alone = 2 * tile.shared_bytes() > shared_limit;
  const double ends = (kCyclesToStart + area / kFinishedPerCycle) * (is_alone ? 1.6 : 1);
  return ceil_div(blocks_of(call, tile), kMultiprocessors) * (multiplying + ends);
}

ProductTile fastest_tile(const MatmulCall& call, i64 shared_limit) {
  std::vector<ProductTile> tiles;
  for (const ProductTile& each : kTiles) {
    const ProductTile tile = fitted(each, call.products[0].depth, shared_limit);
    if (tile.shared_bytes() <= shared_limit) tiles.push_back(tile);
  }
  require(!tiles.empty(), "the GPU has too little shared memory");
  return *std::min_element(tiles.begin(), tiles.end(), [&](const auto& a, const auto& b) {
    return time_of(call, a, shared_limit) < time_of(call, b, shared_limit);
  });
}

// A matmul counts as a convolution of one pixel.
Convolution convolution_of(const MatmulCall& call) {
  constexpr ConvolvedAxis kSingle{1, 1, 1, 1, 1, 0};
  return call.convolution.value_or(Convolution{kSingle, kSingle, call.products[0].depth, 1});
}

std::string fields_of(const ConvolvedAxis& axis) {
  const auto [size, outputs, window, stride, dilation, pad_low] = axis;
  return "{" + listed({size, outputs, window, stride, dilation, pad_low}) + "}";
}

std::string factor_type(const MatmulCall& call, std::optional<int> number) {
  if (!number) return "cuda::FactorOf<i32, -1, cuda::Strides<0>, 0>";
  const Operand& operand = call.operands[*number];
  return std::string("cuda::FactorOf<") + device_name(operand.type) + ", " + listed({*number}) +
         ", " + strides_type(call.row_extents, operand.row_strides, ~AxisSet{}) + ", " +
         listed({operand.column_stride}) + ">";
}

// A bound on the offsets and positions that the factors are read at, besides the result's.
i64 farthest_index(const MatmulCall& call) {
  const auto [down, across, channels, groups] = convolution_of(call);
  i64 most = 0;
  for (const Operand& operand : call.operands) most = greatest(most, operand.elements);
  for (const ConvolvedAxis& axis : {down, across}) {
    most = greatest(most, axis.outputs * axis.stride + axis.reach() + std::abs(axis.pad_low));
  }
  return least<i64>(most, INT32_MAX);
}

// The Program and all else that ProductConfig declares.
KernelSource source_of(const MatmulCall& call, Expression& chain, i64 lanes) {
  std::string exact;
  const auto mark_stores = [](Expression& expression) {  // a store must follow its product
    expression.annotate();
    expression.nodes.back().axes = expression.all_axes();
  };
  if (chain.has(Op::kExactly)) {
    auto [usual, in_64_bits] = chain.split_at_exactly();
    mark_stores(in_64_bits);
    exact = exact_program(in_64_bits);
    chain = std::move(usual);
  }
  mark_stores(chain);
  const AxisSet rows = chain.all_axes() >> 1;
  KernelSource source = program_source(chain, {rows, rows ? rows : chain.all_axes(), lanes},
                                       Phase::kAll, farthest_index(call));
  const Factors& product = call.products[0];
  const auto [down, across, channels, groups] = convolution_of(call);
  return source.members(exact)
      .constant("kIsChecked", !exact.empty())
      .type("A", factor_type(call, product.a))
      .type("B", factor_type(call, product.b))
      .type("AZeroPoint", factor_type(call, product.a_zero_point))
      .type("BZeroPoint", factor_type(call, product.b_zero_point))
      .aggregate("Convolution", "kConvolution",
                 fields_of(down) + ", " + fields_of(across) + ", " + listed({channels, groups}))
      .constant("kConvolves", call.convolution.has_value())
      .constant("kColumns", call.columns)
      .constant("kLanes", lanes);
}

// The widest moves that keep within runs of so many bytes.
i64 chunk_of(const Operand& operand, i64 run) { return std::gcd(aligned_bytes(operand.data), run); }

}  // namespace

std::vector<KernelLaunch> MatmulBackend::plan(const MatmulCall& call, i64 shared_limit) {
  require(!is_float(call.accumulator) && call.products.size() == 1,
          "a GPU takes one product, of integers");
  const Factors& product = call.products[0];
  const Operand &a = call.operands[product.a], &b = call.operands[product.b];
  const i64 rows = call.rows_with_one_b();
  Expression chain = lower_chain(call, true);
  if (call.is_depthwise()) {
    const i64 lanes = std::gcd(chunk_of(a, call.columns), chunk_of(b, 4));
    const i64 threads =
        call.rows / rows * ceil_div(rows, kDepthwisePixels) * (call.columns / lanes);
    KernelSource source = source_of(call, chain, lanes);
    return {source.constant("kPixels", kDepthwisePixels)
                .launch(kDepthwise, "chain", ceil_div(threads, kDepthwiseThreads),
                        kDepthwiseThreads, arguments_of(chain, call.rows, rows, 1))};
  }
  const ProductTile tile = fastest_tile(call, shared_limit);
  KernelSource source = source_of(call, chain, std::gcd<i64>(call.group_columns(), 4));
  return {source
              .aggregate("cuda::ProductTile", "kTile",
                         listed({tile.rows, tile.columns, tile.warp_rows, tile.warp_columns,
                                 tile.depth, tile.stages}))
              .constant("kIsPacked", call.is_packed)
              .constant("kAChunk", chunk_of(a, convolution_of(call).group_channels()))
              .constant("kBChunk", chunk_of(b, call.is_packed ? kVectorBytes : call.columns))
              .shared_bytes(tile.shared_bytes())
              .launch(kMultiply, "chain", blocks_of(call, tile), tile.threads(),
                      arguments_of(chain, call.rows, rows, 1))};
}

PlanKey MatmulBackend::key_of(const MatmulCall& call) {
  PlanKey key = cuda::key_of(call);
  for (const Operand& operand : call.operands) key.add(operand.elements);
  for (const auto& [a, b, depth, a_zero_point, b_zero_point] : call.products) {
    key.add(depth, a_zero_point.has_value(), b_zero_point.has_value());
  }
  const auto [down, across, channels, groups] = convolution_of(call);
  key.add(call.products.size(), call.is_packed, call.convolution.has_value(), channels, groups);
  for (const auto [size, outputs, window, stride, dilation, pad_low] : {down, across}) {
    key.add(size, outputs, window, stride, dilation, pad_low);
  }
  return key;
}

}  // namespace baracuda::cuda
