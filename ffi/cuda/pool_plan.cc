// Picks a kernel and its tile from the window, the row lengths and the buffers' alignment.
#include "cuda/pool_plan.h"

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>

namespace baracuda::cuda {
namespace {

constexpr i64 kBlockThreads = 128;
constexpr i64 kVectorBytes = 16;
// Limits of the tiled kernels, for one thread. They bound registers and compile time.
constexpr i64 kTiledTaps = 64;
constexpr i64 kTiledSpan = 32;        // a window's extent or stride along any axis
constexpr i64 kTiledPatch = 256;      // pixels of the source under a tile
constexpr i64 kForwardSteps = 1024;   // taps times outputs
constexpr i64 kBackwardSteps = 8192;  // taps times the patch's elements; most are optimised away
constexpr i64 kTiledWords = 128;      // of loaded values and sums

struct Tile {
  bool tiled = false, whole_pixels = false;
  i64 rows = 1, columns = 1, channels = 1;
  i64 input_chunk = 1, output_chunk = 1;  // elements moved by one instruction
};

// The most elements, up to the power of two `limit`, to which `buffer` is aligned.
i64 aligned_elements(const void* buffer, i64 element_bytes, i64 limit) {
  return greatest<i64>(
      std::gcd<u64>(reinterpret_cast<uintptr_t>(buffer), limit * element_bytes) / element_bytes, 1);
}

Tile tile_for(const PoolCall& call, i64 vector, i64 rows) {
  const WindowAxis<i64>& w = call.windows.w;
  const bool forward = call.pass == Pass::kForward;
  const i64 width = byte_width(call.type), channels = call.channels;
  const i64 input_limit = aligned_elements(forward ? call.source : call.result, width, vector);
  const i64 output_limit =
      least(aligned_elements(forward ? call.result : call.source, width, vector),
            aligned_elements(call.offsets, 1, vector));
  Tile tile{true, channels == 1 || channels < vector, rows};
  if (tile.whole_pixels) {
    tile.channels = channels;
    tile.input_chunk = std::gcd(input_limit, w.size * channels);
    // One chunk of input for each thread: with two, a warp's stores fill half of each sector.
    tile.columns = tile.input_chunk / std::gcd(tile.input_chunk, w.stride * channels);
    tile.output_chunk = std::gcd(output_limit, std::gcd(tile.columns, w.outputs) * channels);
  } else {
    tile.channels = std::gcd(least(input_limit, output_limit), channels);
    tile.input_chunk = tile.output_chunk = tile.channels;
  }
  return tile;
}

bool fits_one_thread(const PoolCall& call, const Tile& tile) {
  const auto& [d, h, w] = call.windows;
  const bool forward = call.pass == Pass::kForward;
  // The positions of the source under a tile, dilation gaps included.
  const auto span = [&](const WindowAxis<i64>& axis, i64 windows) {
    return forward ? (windows - 1) * axis.stride + axis.extent()
                   : windows - 1 + ceil_div(axis.extent(), axis.stride);
  };
  const auto read = [&](const WindowAxis<i64>& axis, i64 windows) {
    return least(span(axis, windows), windows * axis.window);
  };
  const i64 taps = call.windows.taps(), width = byte_width(call.type);
  const i64 outputs = tile.rows * tile.columns * tile.channels;
  const i64 patch = span(d, 1) * span(h, tile.rows) * span(w, tile.columns);
  const i64 loaded = read(h, tile.rows) * read(w, tile.columns) * tile.channels;
  const i64 sums = forward ? outputs : outputs * d.stride * h.stride * w.stride;
  const i64 words = ceil_div<i64>(loaded * width, least<i64>(4, tile.input_chunk * width)) +
                    sums * greatest<i64>(width / 4, 1);
  return words <= kTiledWords && patch <= kTiledPatch &&
         (forward ? outputs : patch * tile.channels) * taps <=
             (forward ? kForwardSteps : kBackwardSteps);
}

// Windows that overlap share loads within a taller tile. Halves in rows have the least data for
// each instruction, so they gain most from spreading the index arithmetic.
i64 preferred_rows(const PoolCall& call) {
  if (call.windows.h.extent() <= call.windows.h.stride) return 1;
  return call.pass == Pass::kForward && call.channels == 1 && byte_width(call.type) == 2 ? 4 : 2;
}

// The widest, then tallest, tile that fits; failing that, the direct kernel.
Tile choose_tile(const PoolCall& call) {
  const auto& [d, h, w] = call.windows;
  const Tile direct{false, call.channels == 1};
  if (call.windows.taps() > kTiledTaps) return direct;
  for (const WindowAxis<i64>& axis : {d, h, w}) {
    if (greatest(axis.extent(), axis.stride) > kTiledSpan) return direct;
  }
  for (i64 vector = kVectorBytes / byte_width(call.type); vector >= 1; vector /= 2) {
    for (i64 rows = least(preferred_rows(call), h.outputs); rows >= 1; rows /= 2) {
      const Tile tile = tile_for(call, vector, rows);
      if (fits_one_thread(call, tile)) return tile;
    }
  }
  return direct;
}

// Whether 32 bits hold every index, and every position that a tile reaches outside the arrays.
bool fits_32_bits(const PoolCall& call, const Tile& tile) {
  constexpr double kLimit = (1LL << 31) - 4096;
  const auto& [d, h, w] = call.windows;
  for (const WindowAxis<i64>& axis : {d, h, w}) {
    const double reach = 1.0 * axis.size + axis.pad_low + axis.pad_high + axis.extent() +
                         axis.dilation + axis.stride * (greatest(tile.rows, tile.columns) + 1.0);
    if (reach * call.channels > kLimit) return false;
  }
  return greatest(call.input_elements(), call.output_elements()) <= kLimit;
}

// Leading unit axes cost a kernel nothing.
int rank_of(const Windows<i64>& windows) {
  const auto is_unit = [](const WindowAxis<i64>& axis) {
    return axis.size == 1 && axis.outputs == 1 && axis.window == 1 && axis.stride == 1 &&
           axis.pad_low == 0;
  };
  return !is_unit(windows.d) ? 3 : !is_unit(windows.h) ? 2 : 1;
}

std::string constants_of(const WindowAxis<i64>& axis) {
  std::string text = "{1, 1";  // extents come at launch
  for (i64 value : {axis.window, axis.stride, axis.dilation, axis.pad_low, axis.pad_high}) {
    text += ", " + std::to_string(value);
  }
  return text + "}";
}

// Exact, and free of the locale's decimal point.
std::string literal(double value) {
  int exponent;
  const i64 mantissa = std::ldexp(std::frexp(value, &exponent), 53);
  char text[40];
  std::snprintf(text, sizeof text, "%s0x%llxp%d", value < 0 ? "-" : "", std::llabs(mantissa),
                exponent - 53);
  return text;
}

KernelLaunch kernel_for(const PoolCall& call, const Tile& tile) {
  constexpr const char* kElements[] = {"Float16", "BFloat16", "float", "double"};
  const auto& [d, h, w] = call.windows;
  const bool is_max = call.op == PoolOp::kMax;
  const std::string family = tile.tiled ? "tiled" : "direct";
  const std::string function =
      (call.pass == Pass::kForward ? "pool_forward_" : "pool_backward_") + family;
  const std::string name = (is_max ? "baracuda_max_" : "baracuda_avg_") + function;

  std::string source = "#include \"cuda/kernels/pool_" + family + ".cuh\"\n";
  source += "using namespace baracuda;\nstruct Config {\n";
  const auto type = [&](const char* alias, const char* value) {
    source.append("  using ").append(alias).append(" = ").append(value).append(";\n");
  };
  const auto constant = [&](const char* declaration, const std::string& value) {
    source.append("  static constexpr ")
        .append(declaration)
        .append("{")
        .append(value)
        .append("};\n");
  };
  using std::to_string;
  type("Element", kElements[static_cast<int>(call.type)]);
  type("Reducer", is_max ? "Max" : "Average");
  type("Index", fits_32_bits(call, tile) ? "i32" : "i64");
  type("Offset", call.offset_bytes == 4 ? "u32" : call.offset_bytes == 2 ? "u16" : "u8");
  constant("bool kOffsets", to_string(call.offset_bytes != 0));
  constant("Windows<i64> kWindows",
           constants_of(d) + ", " + constants_of(h) + ", " + constants_of(w));
  constant("int kRank", to_string(rank_of(call.windows)));
  constant("bool kCountPadding", to_string(call.count_padding));
  constant("double kDivisor", literal(call.divisor));
  constant("bool kWholePixels", to_string(tile.whole_pixels));
  constant("int kTileRows", to_string(tile.rows));
  constant("int kTileColumns", to_string(tile.columns));
  constant("int kTileChannels", to_string(tile.channels));
  constant("int kInputChunk", to_string(tile.input_chunk));
  constant("int kOutputChunk", to_string(tile.output_chunk));
  constant("int kBlockThreads", to_string(kBlockThreads));
  source += "};\nextern \"C\" __global__ void __launch_bounds__(Config::kBlockThreads)\n" + name +
            "(const cuda::PoolArguments arguments) { cuda::" + function +
            "<Config>(arguments); }\n";
  return {name, source, 0, unsigned(kBlockThreads)};
}

}  // namespace

PoolLaunch plan_pool(const PoolCall& call) {
  const Tile tile = choose_tile(call);
  i64 threads = call.batch;
  const auto cut = [&threads](i64 extent, i64 tile_extent) {
    const i64 tiles = ceil_div(extent, tile_extent);
    threads *= tiles;
    return Divider::by(tiles);
  };
  const auto extents = [&](const WindowAxis<i64>& axis, i64 windows) -> AxisExtents {
    return {axis.size, axis.outputs,
            call.pass == Pass::kForward ? cut(axis.outputs, windows)
                                        : cut(axis.size, tile.tiled ? windows * axis.stride : 1)};
  };
  PoolLaunch plan{kernel_for(call, tile),
                  {call.source, call.result, call.offsets, 0, call.channels,
                   cut(call.channels, tile.channels), extents(call.windows.d, 1),
                   extents(call.windows.h, tile.rows), extents(call.windows.w, tile.columns)}};
  const i64 blocks = ceil_div<i64>(threads, kBlockThreads);
  if (blocks > INT32_MAX) throw std::invalid_argument("the result is too large for one launch");
  plan.arguments.threads = threads;
  plan.kernel.blocks = blocks;
  return plan;
}

}  // namespace baracuda::cuda
