// Lavin and Gray's F(2x2, 3x3): output = A' [(G filter G') * (B' input B)] A. Summed over channels,
// each of the 16 places in the brackets is a matrix product. A task transforms only the blocks that
// it is about to multiply, so they are still in its cache.
#include "cpu/Winograd.h"

#include "acc/Support/Arithmetic.h"
#include "cpu/Matmul.h"
#include "cpu/Threads.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#define ACC_VECTORISED [[gnu::target_clones("avx2", "default")]]

namespace acc::runtime::cpu {
namespace {

using program::Convolution;
using program::ConvolutionPart;

constexpr int64_t lanes = 8;
constexpr int64_t places = 16;
constexpr int64_t mostTiles = 132, mostChannels = 128;

/// Some channels of one pixel or tap.
struct Vector {
  float __attribute__((vector_size(lanes * sizeof(float)), aligned(sizeof(float)))) values;
};

template <size_t Size>
using Line = std::array<Vector, Size>;

Line<4> timesBTransposed(const Line<4> &d) {
  return {{{d[0].values - d[2].values},
           {d[1].values + d[2].values},
           {d[2].values - d[1].values},
           {d[1].values - d[3].values}}};
}

Line<4> timesG(const Line<3> &g) {
  auto ends = g[0].values + g[2].values;
  return {{g[0], {(ends + g[1].values) * 0.5F}, {(ends - g[1].values) * 0.5F}, g[2]}};
}

Line<3> timesGTransposed(const Line<4> &u) {
  auto middle = (u[1].values + u[2].values) * 0.5F;
  return {{{u[0].values + middle}, {(u[1].values - u[2].values) * 0.5F}, {middle + u[3].values}}};
}

Line<4> timesA(const Line<2> &y) {
  return {{y[0], {y[0].values + y[1].values}, {y[0].values - y[1].values}, {-y[1].values}}};
}

Line<2> timesATransposed(const Line<4> &m) {
  return {{{m[0].values + m[1].values + m[2].values}, {m[1].values - m[2].values - m[3].values}}};
}

/// Where each element of a square has its channels. Null stands for the padding.
template <size_t Size>
using Addresses = std::array<float *, Size * Size>;

/// to = M from M', for each channel.
template <size_t From, size_t To, Line<To> (*TimesM)(const Line<From> &)>
[[gnu::always_inline]] inline void transform(const Addresses<From> &from, const Addresses<To> &to,
                                             int64_t channels) {
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    std::array<Line<To>, From> half;
#pragma GCC unroll 4
    for (size_t row = 0; row < From; ++row) {
      Line<From> line{};
#pragma GCC unroll 4
      for (size_t column = 0; column < From; ++column)
        if (const float *source = from[row * From + column])
          std::memcpy(&line[column], source + channel, sizeof(Vector));
      half[row] = TimesM(line);
    }
#pragma GCC unroll 4
    for (size_t column = 0; column < To; ++column) {
      Line<From> line;
#pragma GCC unroll 4
      for (size_t row = 0; row < From; ++row)
        line[row] = half[row][column];
      Line<To> result = TimesM(line);
#pragma GCC unroll 4
      for (size_t row = 0; row < To; ++row)
        if (float *target = to[row * To + column])
          std::memcpy(target + channel, &result[row], sizeof(Vector));
    }
  }
}

struct Range {
  int64_t first = 0, size = 0;

  /// One of `parts` nearly equal parts, cut at multiples of `unit`.
  Range part(int64_t index, int64_t parts, int64_t unit = 1) const {
    auto cut = [&](int64_t at) { return std::min(size, ceilDiv(size, unit) * at / parts * unit); };
    return {first + cut(index), cut(index + 1) - cut(index)};
  }
};

/// A [rows, columns] matrix for each place.
class Matrices {
public:
  Matrices(float *data, int64_t rows, int64_t columns)
      : rows(rows), columns(columns), stride(rows * columns + skew), data(data) {}

  /// Always whole cache lines.
  static int64_t floatsFor(int64_t rows, int64_t columns) {
    return places * (rows * columns + skew);
  }

  float *at(int64_t place) const { return data + place * stride; }
  Operand operand(int64_t place) const { return {at(place), columns}; }

  Addresses<4> row(int64_t index) const {
    Addresses<4> all;
    for (int64_t place = 0; place < places; ++place)
      all[place] = at(place) + index * columns;
    return all;
  }

  int64_t rows, columns;

private:
  /// A cache line, which keeps the places out of one another's cache sets.
  static constexpr int64_t skew = 16;

  int64_t stride;
  float *data;
};

/// Where one thread has its three sets of matrices.
struct Memory {
  float *image, *filter, *other;
};

/// The scratch memory, cut into a `Memory` for each thread and some floats that they share.
class TeamMemory {
public:
  /// A task has at most so many tiles, channels of the image it reads, and other channels.
  TeamMemory(Scratch &scratch, int64_t tiles, int64_t channels, int64_t otherChannels,
             int64_t sharedFloats = 0)
      : image(Matrices::floatsFor(tiles, channels)),
        filter(Matrices::floatsFor(channels, otherChannels)),
        perThread(image + filter + Matrices::floatsFor(tiles, otherChannels)) {
    int64_t owned = threadCount() * perThread;
    data = reinterpret_cast<float *>(scratch.atLeast((owned + sharedFloats) * sizeof(float)));
    shared = {data + owned, static_cast<size_t>(sharedFloats)};
  }

  Memory ofThisThread() const {
    float *own = data + threadIndex() * perThread;
    return {own, own + image, own + image + filter};
  }

  std::span<float> shared;

private:
  int64_t image, filter, perThread;
  float *data;
};

/// A batch of images with the channels last, under the tiles of a result of some size.
struct Images {
  float *data;
  int64_t height, width, channels;
  int64_t tilesDown, tilesAcross;
  /// How far above and to the left of a tile its pixels start.
  int64_t top = 0, left = 0;

  template <size_t Size>
  Addresses<Size> tile(int64_t index, int64_t channel) const {
    int64_t image = index / tilesAcross / tilesDown;
    int64_t y = index / tilesAcross % tilesDown * 2 - top;
    int64_t x = index % tilesAcross * 2 - left;
    Addresses<Size> all{};
    for (int64_t row = std::max<int64_t>(y, 0); row < std::min<int64_t>(y + Size, height); ++row)
      for (int64_t at = std::max<int64_t>(x, 0); at < std::min<int64_t>(x + Size, width); ++at)
        all[(row - y) * Size + at - x] =
            data + ((image * height + row) * width + at) * channels + channel;
    return all;
  }
};

struct Filter {
  float *data;
  int64_t channels;
  /// Turned by half a circle, as the input's gradient needs it.
  bool turned = false;

  Addresses<3> taps(int64_t feature, int64_t channel) const {
    Addresses<3> all;
    for (int64_t tap = 0; tap < 9; ++tap)
      all[turned ? 8 - tap : tap] = data + (feature * 9 + tap) * channels + channel;
    return all;
  }
};

ACC_VECTORISED void readInput(const Images &images, int64_t tile, int64_t channel,
                              const Matrices &to) {
  for (int64_t row = 0; row < to.rows; ++row)
    transform<4, 4, timesBTransposed>(images.tile<4>(tile + row, channel), to.row(row), to.columns);
}

ACC_VECTORISED void readOutput(const Images &images, int64_t tile, int64_t channel,
                               const Matrices &to) {
  for (int64_t row = 0; row < to.rows; ++row)
    transform<2, 4, timesA>(images.tile<2>(tile + row, channel), to.row(row), to.columns);
}

ACC_VECTORISED void writeOutput(const Images &images, int64_t tile, int64_t channel,
                                const Matrices &from) {
  for (int64_t row = 0; row < from.rows; ++row)
    transform<4, 2, timesATransposed>(from.row(row), images.tile<2>(tile + row, channel),
                                      from.columns);
}

ACC_VECTORISED void readFilter(const Filter &filter, int64_t feature, int64_t channel,
                               const Matrices &to) {
  for (int64_t row = 0; row < to.rows; ++row)
    transform<3, 4, timesG>(filter.taps(feature + row, channel), to.row(row), to.columns);
}

ACC_VECTORISED void writeFilter(const Filter &filter, int64_t feature, int64_t channel,
                                const Matrices &from) {
  for (int64_t row = 0; row < from.rows; ++row)
    transform<4, 3, timesGTransposed>(from.row(row), filter.taps(feature + row, channel),
                                      from.columns);
}

/// The output from the input, or with a turned filter, the input's gradient from the output's.
void slide(const Images &from, const Filter &filter, const Images &to, int64_t tiles,
           Scratch &scratch) {
  int64_t threads = threadCount();
  int64_t tileBlocks = ceilDiv(tiles, mostTiles);
  if (tileBlocks > threads)
    tileBlocks = std::min(tiles, ceilDiv(tileBlocks, threads) * threads);
  int64_t groups = std::min(ceilDiv(threads, tileBlocks), to.channels / (4 * lanes));
  TeamMemory team(scratch, ceilDiv(tiles, tileBlocks), from.channels,
                  std::min(to.channels, mostChannels));
  parallelFor(tileBlocks * groups, [&](int64_t task) {
    Memory memory = team.ofThisThread();
    Range own = Range{0, tiles}.part(task / groups, tileBlocks);
    Matrices input(memory.image, own.size, from.channels);
    readInput(from, own.first, 0, input);

    Range group = Range{0, to.channels}.part(task % groups, groups, lanes);
    for (int64_t block = 0, blocks = ceilDiv(group.size, mostChannels); block < blocks; ++block) {
      Range made = group.part(block, blocks, lanes);
      Range all{0, from.channels};
      auto [features, channels] = filter.turned ? std::pair(all, made) : std::pair(made, all);
      Matrices weights(memory.filter, features.size, channels.size);
      readFilter(filter, features.first, channels.first, weights);
      Matrices sums(memory.other, own.size, made.size);
      for (int64_t place = 0; place < places; ++place)
        multiply({own.size, made.size, from.channels, input.operand(place),
                  filter.turned ? weights.operand(place) : weights.operand(place).transpose(),
                  sums.at(place), made.size});
      writeOutput(to, own.first, made.first, sums);
    }
  });
}

/// What some tiles add to a block of the filter's gradient.
void correlateBlock(const Images &input, const Images &output, const Filter &filter, Range tiles,
                    Range features, Range channels, const Memory &memory) {
  Matrices sums(memory.filter, features.size, channels.size);
  for (int64_t block = 0, blocks = ceilDiv(tiles.size, mostTiles); block < blocks; ++block) {
    Range own = tiles.part(block, blocks);
    Matrices x(memory.image, own.size, channels.size);
    Matrices y(memory.other, own.size, features.size);
    readInput(input, own.first, channels.first, x);
    readOutput(output, own.first, features.first, y);
    for (int64_t place = 0; place < places; ++place)
      multiply({features.size, channels.size, own.size, y.operand(place).transpose(),
                x.operand(place), sums.at(place), channels.size, 1, /*accumulate=*/block > 0});
  }
  writeFilter(filter, features.first, channels.first, sums);
}

/// The filter's gradient. If it has too few blocks for the threads, they also share out the tiles.
void correlate(const Images &input, const Images &output, float *filter, int64_t tiles,
               Scratch &scratch) {
  int64_t down = ceilDiv(output.channels, mostChannels);
  int64_t across = ceilDiv(input.channels, mostChannels);
  int64_t shares = std::min(ceilDiv(threadCount(), down * across), ceilDiv(tiles, mostTiles));
  int64_t size = output.channels * 9 * input.channels;
  TeamMemory team(scratch, std::min(tiles, mostTiles), std::min(input.channels, mostChannels),
                  std::min(output.channels, mostChannels), (shares - 1) * size);
  std::span<float> parts = team.shared;
  parallelFor(shares * down * across, [&](int64_t task) {
    int64_t share = task / across / down;
    correlateBlock(
        input, output, {share == 0 ? filter : &parts[(share - 1) * size], input.channels},
        Range{0, tiles}.part(share, shares),
        Range{0, output.channels}.part(task / across % down, down, lanes),
        Range{0, input.channels}.part(task % across, across, lanes), team.ofThisThread());
  });
  for (int64_t start = 0; start < std::ssize(parts); start += size)
    std::transform(filter, filter + size, &parts[start], filter, std::plus());
}

} // namespace

bool suitsWinograd(const Convolution &op) {
  // With fewer channels or tiles, the transforms cost more than the products save.
  auto isWide = [](int64_t channels) { return channels >= 4 * lanes && channels % lanes == 0; };
  const program::Shape ones{1, 1};
  return op.channelsLast && op.groups == 1 && op.strides == ones && op.dilations == ones &&
         op.filterShape[2] == 3 && op.filterShape[3] == 3 && isWide(op.filterShape[0]) &&
         isWide(op.filterShape[1]) && std::min(op.outputShape[2], op.outputShape[3]) > 1 &&
         program::elementCount(op.outputShape) >= 128 * op.filterShape[0];
}

void convolveByWinograd(const Convolution &op, std::byte *arena, Scratch &scratch) {
  bool backwards = op.computed == ConvolutionPart::Input;
  const program::Shape &tiled = backwards ? op.inputShape : op.outputShape;
  int64_t down = ceilDiv(tiled[2], 2);
  int64_t across = ceilDiv(tiled[3], 2);
  auto imagesAt = [&](program::Address address, const program::Shape &shape) {
    return Images{floatsAt(arena, address), shape[2], shape[3], shape[1], down, across};
  };
  Images input = imagesAt(op.input, op.inputShape);
  Images output = imagesAt(op.output, op.outputShape);
  Images &padded = backwards ? output : input;
  padded.top = backwards ? 2 - op.padding[0] : op.padding[0];
  padded.left = backwards ? 2 - op.padding[1] : op.padding[1];

  int64_t tiles = tiled[0] * down * across;
  Filter filter{floatsAt(arena, op.filter), input.channels, backwards};
  if (op.computed == ConvolutionPart::Filter)
    correlate(input, output, filter.data, tiles, scratch);
  else
    slide(padded, filter, backwards ? input : output, tiles, scratch);
}

} // namespace acc::runtime::cpu
