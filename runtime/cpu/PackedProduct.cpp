// Goto's scheme. Both operands are copied into panels that lie in the order they are read. A block
// of the right one stays in the L2 cache while the left one's panels pass over it, and a tile of
// the result is summed in registers.
#include "cpu/PackedProduct.h"

#include "acc/Support/Arithmetic.h"
#include "cpu/Threads.h"
#include "device/Pages.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <immintrin.h>
#include <unistd.h>

#define ACC_AVX2 [[gnu::target("avx2,fma")]]

namespace acc::runtime::cpu {
namespace {

constexpr int64_t lanes = 8;
constexpr int64_t floatsPerLine = 16;
/// 12 registers of sums, which leaves 4 for the operands.
constexpr int64_t tileRows = 6, tileColumns = 2 * lanes;
constexpr int64_t mostDepth = 384;
constexpr int64_t mostBlockRows = 172 * tileRows;
constexpr int64_t leastBlockFloats = 1 << 14, mostBlockFloats = 1 << 17;

using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

/// The size of equal parts of `size` that are multiples of `unit`, and at most about `most`.
int64_t evenPart(int64_t size, int64_t most, int64_t unit) {
  return ceilDiv(ceilDiv(size, ceilDiv(size, most)), unit) * unit;
}

/// Part of an operand: its `lines` are the left one's rows or the right one's columns.
struct Block {
  const float *data;
  int64_t lines, depth;
  int64_t leading;
  bool depthIsAdjacent;

  Block part(int64_t line, int64_t mostLines, int64_t start, int64_t mostDeep) const {
    return {at(line, start), std::min(mostLines, lines - line), std::min(mostDeep, depth - start),
            leading, depthIsAdjacent};
  }
  const float *at(int64_t line, int64_t position) const {
    return data + (depthIsAdjacent ? line * leading + position : position * leading + line);
  }
};

ACC_AVX2 inline void transpose(std::array<Vector, lanes> &rows) {
  std::array<Vector, lanes> pairs;
  std::array<Vector, lanes> quads;
  for (int i = 0; i < lanes; i += 2) {
    pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
  }
  for (int i = 0; i < lanes; i += 4) {
    for (int half = 0; half < 2; ++half) {
      quads[i + 2 * half] = _mm256_shuffle_ps(pairs[i + half], pairs[i + half + 2], 0x44);
      quads[i + 2 * half + 1] = _mm256_shuffle_ps(pairs[i + half], pairs[i + half + 2], 0xee);
    }
  }
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
    rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
  }
}

/// Packs `lanes` positions of `Width` lines.
template <int64_t Width>
ACC_AVX2 inline void packPiece(const Block &block, int64_t line, int64_t position, float *to) {
  const float *from = block.at(line, position);
  if (!block.depthIsAdjacent) {
    for (int64_t i = 0; i < lanes; ++i)
      std::memcpy(to + i * Width, from + i * block.leading, Width * sizeof(float));
    return;
  }
  constexpr int64_t group = std::min(Width, lanes);
  for (int64_t first = 0; first < Width; first += group) {
    std::array<Vector, lanes> rows{};
    for (int64_t i = 0; i < group; ++i)
      rows[i] = _mm256_loadu_ps(from + (first + i) * block.leading);
    transpose(rows);
    // What a vector spills past a narrow panel's line lands where a later store goes.
    for (int64_t i = 0; i < lanes; ++i)
      _mm256_storeu_ps(to + i * Width + first, rows[i]);
  }
}

/// Writes panels of [depth, Width], the last filled up with zeros. It reads in memory's order.
template <int64_t Width>
ACC_AVX2 void pack(const Block block, float *panels) {
  int64_t wholeLines = block.lines / Width * Width;
  int64_t wholeDepth = block.depth / lanes * lanes;
  auto place = [&](int64_t line, int64_t position) {
    return panels + line * block.depth + position * Width;
  };
  if (block.depthIsAdjacent) {
    for (int64_t line = 0; line < wholeLines; line += Width)
      for (int64_t position = 0; position < wholeDepth; position += lanes)
        packPiece<Width>(block, line, position, place(line, position));
  } else {
    for (int64_t position = 0; position < wholeDepth; position += lanes)
      for (int64_t line = 0; line < wholeLines; line += Width)
        packPiece<Width>(block, line, position, place(line, position));
  }
  for (int64_t line = 0; line < block.lines; line += Width)
    for (int64_t position = line < wholeLines ? wholeDepth : 0; position < block.depth; ++position)
      for (int64_t i = 0; i < Width; ++i)
        place(line, position)[i] = line + i < block.lines ? *block.at(line + i, position) : 0;
}

/// Asks for a block a few cache lines at a time, so that it arrives while another is multiplied.
class Prefetcher {
public:
  Prefetcher(const Block &block, int64_t requests)
      : run(block.data), leading(block.leading),
        length(block.depthIsAdjacent ? block.depth : block.lines),
        runs(block.depthIsAdjacent ? block.lines : block.depth),
        linesPerRequest(
            std::min(mostLinesAtOnce, ceilDiv(runs * ceilDiv(length, floatsPerLine), requests))) {}

  void request() {
    for (int64_t count = 0; count < linesPerRequest && runs > 0; ++count) {
      __builtin_prefetch(run + position, 0, 1);
      if (position += floatsPerLine; position >= length) {
        position = 0;
        run += leading;
        --runs;
      }
    }
  }

private:
  static constexpr int64_t mostLinesAtOnce = 32;

  const float *run;
  int64_t leading, length, runs, linesPerRequest;
  int64_t position = 0;
};

/// result = scale * sums + bias + addend. The last two may be null.
struct Tile {
  float *result;
  const float *addend;
  int64_t leading;
  const float *bias;
  float scale;

  Tile at(int64_t row, int64_t column) const {
    int64_t offset = row * leading + column;
    return {result + offset, addend ? addend + offset : nullptr, leading,
            bias ? bias + column : nullptr, scale};
  }
};

ACC_AVX2 void multiplyTile(const float *lhs, const float *rhs, int64_t depth, const Tile &tile) {
  for (int64_t row = 0; row < tileRows; ++row) {
    __builtin_prefetch(tile.result + row * tile.leading, 1);
    __builtin_prefetch(tile.result + row * tile.leading + tileColumns - 1, 1);
    if (tile.addend)
      __builtin_prefetch(tile.addend + row * tile.leading + tileColumns - 1);
  }
  std::array<std::array<Vector, 2>, tileRows> sums{};
#pragma GCC unroll 4
  for (int64_t position = 0; position < depth; ++position, lhs += tileRows, rhs += tileColumns) {
    Vector low = _mm256_load_ps(rhs);
    Vector high = _mm256_load_ps(rhs + lanes);
#pragma GCC unroll 6
    for (int64_t row = 0; row < tileRows; ++row) {
      Vector factor = _mm256_broadcast_ss(lhs + row);
      sums[row][0] = _mm256_fmadd_ps(factor, low, sums[row][0]);
      sums[row][1] = _mm256_fmadd_ps(factor, high, sums[row][1]);
    }
  }
  const auto [result, addend, leading, bias, scale] = tile;
#pragma GCC unroll 12
  for (int64_t index = 0; index < 2 * tileRows; ++index) {
    int64_t column = index % 2 * lanes;
    int64_t offset = index / 2 * leading + column;
    Vector value = sums[index / 2][index % 2] * scale;
    if (bias)
      value += _mm256_loadu_ps(bias + column);
    if (addend)
      value += _mm256_loadu_ps(addend + offset);
    _mm256_storeu_ps(result + offset, value);
  }
}

/// A tile that the result's edge cuts short goes through a whole one.
void multiplyEdge(const float *lhs, const float *rhs, int64_t depth, const Tile &tile, int64_t rows,
                  int64_t columns) {
  std::array<float, tileRows * tileColumns> whole{};
  std::array<float, tileColumns> bias{};
  if (tile.bias)
    std::copy_n(tile.bias, columns, bias.begin());
  for (int64_t row = 0; row < rows && tile.addend; ++row)
    std::copy_n(tile.addend + row * tile.leading, columns, &whole[row * tileColumns]);
  multiplyTile(lhs, rhs, depth,
               {whole.data(), tile.addend ? whole.data() : nullptr, tileColumns,
                tile.bias ? bias.data() : nullptr, tile.scale});
  for (int64_t row = 0; row < rows; ++row)
    std::copy_n(&whole[row * tileColumns], columns, tile.result + row * tile.leading);
}

/// A thread's room for panels.
struct Panels {
  static constexpr int64_t rhsFloats = mostBlockFloats + tileColumns * mostDepth;

  // On small pages, a block would spread unevenly over the cache's sets.
  Panels() { pages.preferHugePages(); }

  Pages pages{4 << 20};
  float *rhs = reinterpret_cast<float *>(pages.data());
  float *lhs = rhs + rhsFloats;
};

void multiplyBlocks(const Panels &panels, int64_t rows, const Block &rhs, const Block &nextRhs,
                    const Tile &first) {
  Prefetcher next(nextRhs, ceilDiv(rows, tileRows) * ceilDiv(rhs.lines, tileColumns));
  for (int64_t row = 0; row < rows; row += tileRows) {
    for (int64_t column = 0; column < rhs.lines; column += tileColumns) {
      next.request();
      const float *left = panels.lhs + row * rhs.depth;
      const float *right = panels.rhs + column * rhs.depth;
      if (row + tileRows <= rows && column + tileColumns <= rhs.lines)
        multiplyTile(left, right, rhs.depth, first.at(row, column));
      else
        multiplyEdge(left, right, rhs.depth, first.at(row, column), std::min(tileRows, rows - row),
                     std::min(tileColumns, rhs.lines - column));
    }
  }
}

/// Three eighths of the L2 cache, which also takes the next block as it arrives.
int64_t blockFloats() {
  static const int64_t cacheFloats = ::sysconf(_SC_LEVEL2_CACHE_SIZE) / int64_t{sizeof(float)};
  return std::clamp(cacheFloats * 3 / 8, leastBlockFloats, mostBlockFloats);
}

void multiplyOnThisThread(const Block &lhs, const Block &rhs, const Tile &first) {
  thread_local const Panels panels;
  int64_t depth = evenPart(lhs.depth, mostDepth, lanes);
  int64_t rows = evenPart(lhs.lines, mostBlockRows, tileRows);
  int64_t columns = evenPart(rhs.lines, blockFloats() / depth, tileColumns);
  for (int64_t row = 0; row < lhs.lines; row += rows) {
    for (int64_t start = 0; start < lhs.depth; start += depth) {
      Block left = lhs.part(row, rows, start, depth);
      pack<tileRows>(left, panels.lhs);
      Tile tile = start == 0
                      ? first
                      : Tile{first.result, first.result, first.leading, nullptr, first.scale};
      for (int64_t column = 0; column < rhs.lines; column += columns) {
        Block right = rhs.part(column, columns, start, depth);
        pack<tileColumns>(right, panels.rhs);
        Block next =
            column + columns < rhs.lines
                ? rhs.part(column + columns, columns, start, depth)
                : rhs.part(0, columns, start + depth < lhs.depth ? start + depth : 0, depth);
        multiplyBlocks(panels, left.lines, right, next, tile.at(row, column));
      }
    }
  }
}

/// Into how many parts to cut the rows, so that `parts` parts of the result have the least to pack.
int64_t rowParts(const Product &product, int64_t parts) {
  auto packed = [&](int64_t cuts) { return product.m / cuts + product.n / (parts / cuts); };
  int64_t best = 1;
  for (int64_t cuts = 2; cuts <= parts; ++cuts)
    if (parts % cuts == 0 && packed(cuts) < packed(best))
      best = cuts;
  return best;
}

} // namespace

bool suitsPacking(const Product &product) {
  static const bool suitsProcessor =
      __builtin_cpu_supports("x86-64-v3") && !__builtin_cpu_supports("x86-64-v4");
  // Below these sizes oneDNN is as fast or faster, by not packing.
  constexpr int64_t leastSide = 128, leastWork = 1 << 25;
  return suitsProcessor && std::min(product.m, product.n) >= leastSide &&
         product.m * product.n * product.k >= leastWork;
}

void multiplyPacked(const Product &product) {
  Block lhs{product.lhs.data, product.m, product.k, product.lhs.leading, !product.lhs.transposed};
  Block rhs{product.rhs.data, product.n, product.k, product.rhs.leading, product.rhs.transposed};
  Tile first{product.result, product.accumulate ? product.result : product.addend,
             product.resultLeading, product.bias, product.scale};
  int64_t parts = threadsAtHand();
  int64_t down = rowParts(product, parts);
  int64_t rows = ceilDiv(product.m, down * tileRows) * tileRows;
  int64_t columns = ceilDiv(product.n, parts / down * tileColumns) * tileColumns;
  parallelFor(parts, [&](int64_t part) {
    int64_t row = part % down * rows;
    int64_t column = part / down * columns;
    if (row < product.m && column < product.n)
      multiplyOnThisThread(lhs.part(row, rows, 0, product.k),
                           rhs.part(column, columns, 0, product.k), first.at(row, column));
  });
}

} // namespace acc::runtime::cpu
