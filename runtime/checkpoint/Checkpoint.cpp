#include "checkpoint/Checkpoint.h"

#include "acc/Support/Text.h"
#include "data/Safetensors.h"
#include "state/Weights.h"

namespace acc::runtime {

using program::Shape;
using program::State;

/// A saved tensor, read as if it were whole.
class Checkpoint::Tensor {
public:
  Tensor(Checkpoint &checkpoint, const State &saved) : checkpoint(checkpoint), saved(saved) {
    const Manifest &manifest = checkpoint.manifest;
    for (int64_t rank = 0; rank < std::ssize(manifest.files); ++rank)
      if (Shard shard(saved, manifest.mesh, rank); program::elementCount(shard.extent) > 0)
        boxes.try_emplace(shard.start, shard).first->second.holders.push_back(rank);
    for (const program::Split &split : saved.splits)
      lastDivided = std::max(lastDivided, split.dim);
  }

  /// Passes on the elements [first, first + count), in as many pieces as they lie in.
  void read(int64_t first, int64_t count, const std::function<void(std::string_view)> &take) {
    while (count > 0) {
      std::string_view piece = adjacentFrom(first, count);
      take(piece);
      int64_t taken = std::ssize(piece) / program::byteSize(saved.type);
      first += taken;
      count -= taken;
    }
  }

  void release() const {
    for (const auto &[corner, box] : boxes)
      if (box.array)
        box.array->bytes.release(box.array->bytes.view());
  }

private:
  struct Box {
    Shard shard;
    std::vector<int64_t> holders;
    std::optional<Array> array;
  };

  std::string_view adjacentFrom(int64_t first, int64_t most) {
    const Shape &whole = saved.dividedShape();
    Shape index(whole.size()), corner(whole.size());
    for (int64_t dim = std::ssize(whole) - 1; dim >= 0; first /= whole[dim--])
      index[dim] = first % whole[dim];
    for (const program::Split &split : saved.splits) {
      corner[split.dim] += index[split.dim] / split.tile * split.tile;
      index[split.dim] %= split.tile;
    }
    const Box &box = open(corner);
    int64_t local = 0, inLine = 0, lineLength = 1;
    for (int64_t dim = 0; dim < std::ssize(whole); ++dim) {
      local = local * box.shard.local[dim] + index[dim];
      if (dim >= lastDivided) {
        inLine = inLine * box.shard.extent[dim] + index[dim];
        lineLength *= box.shard.extent[dim];
      }
    }
    return box.array->elements(local, std::min(most, lineLength - inLine));
  }

  /// Only one of the ranks that held a box has written it.
  const Box &open(const Shape &corner) {
    if (auto found = boxes.find(corner); found != boxes.end()) {
      Box &box = found->second;
      for (auto rank = box.holders.begin(); !box.array && rank != box.holders.end(); ++rank)
        if (const ArrayFile &file = checkpoint.fileOf(*rank); file.contains(saved.name))
          box.array = file.at(saved.name)();
      if (box.array && box.array->shape == box.shard.local &&
          box.array->element == elementOf(saved.type))
        return box;
    }
    throw Damaged(text(checkpoint.folder.string(), " lacks a part of '", saved.name, '\''));
  }

  Checkpoint &checkpoint;
  const State &saved;
  /// By their corners.
  std::map<Shape, Box> boxes;
  int64_t lastDivided = 0;
};

const ArrayFile &Checkpoint::fileOf(int64_t rank) {
  if (!opened.contains(rank))
    opened[rank] = openArrays(folder / Manifest::fileOfRank(rank));
  return opened.at(rank);
}

void Checkpoint::verify(int64_t first, int64_t stride) const {
  for (int64_t rank = first; rank < std::ssize(manifest.files); rank += stride) {
    std::string path = folder / Manifest::fileOfRank(rank);
    if (std::error_code missing; !std::filesystem::exists(path, missing) && !missing)
      throw Damaged(path + " is missing");
    MappedFile file(path);
    if (std::ssize(file.bytes()) != manifest.files[rank].bytes)
      throw Damaged(text(path, " has ", file.bytes().size(), " bytes, and should have ",
                         manifest.files[rank].bytes));
    if (file.checksumOf(file.bytes()) != manifest.files[rank].crc)
      throw Damaged(path + " does not match its checksum");
  }
}

static std::map<std::string_view, const State *> byName(const std::vector<State> &tensors) {
  std::map<std::string_view, const State *> found;
  for (const State &tensor : tensors)
    found[tensor.name] = &tensor;
  return found;
}

std::string Checkpoint::mismatchWith(const program::Program &program) const {
  std::map<std::string_view, const State *> saved = byName(manifest.tensors);
  for (const State &state : program.state) {
    auto found = saved.extract(state.name);
    if (!found)
      return text("it lacks '", state.name, '\'');
    const State &other = *found.mapped();
    bool widens = other.type == program::DType::F32 && state.type == program::DType::F64;
    if (other.shape != state.shape || (other.type != state.type && !widens))
      return text("its '", state.name, "' is ", program::name(other.type), ' ',
                  formatShape(other.shape), ", and not ", program::name(state.type), ' ',
                  formatShape(state.shape));
  }
  return saved.empty() ? "" : text("this program has no '", saved.begin()->first, '\'');
}

void Checkpoint::load(const program::Program &program, int64_t rank, Device &device) {
  std::map<std::string_view, const State *> saved = byName(manifest.tensors);
  for (const State &state : program.state) {
    Tensor source(*this, *saved.at(state.name));
    Element from = elementOf(saved.at(state.name)->type);
    fillShard(
        state, Shard(state, program.mesh, rank), device,
        [&](const Shard::Run &run, std::byte *destination) {
          source.read(run.whole, run.count, [&](std::string_view piece) {
            convert(from, piece, elementOf(state.type), destination);
            destination += std::ssize(piece) / traits(from).bytes * program::byteSize(state.type);
          });
        },
        [&] { source.release(); });
  }
  opened.clear();
}

void Checkpoint::merge(const std::filesystem::path &output) {
  std::map<std::string, const State *> tiedTo;
  for (const State &state : manifest.tensors)
    for (const std::string &name : state.names())
      tiedTo[name] = &state;
  std::vector<State> tensors = modelTensors(manifest.tensors);
  AtomicFile file(output);
  file.append(safetensorsHeader(
      tensors, Stamp::of(manifest.recipe, manifest.step, manifest.inputs).metadata()));
  for (const State &state : tensors) {
    Tensor source(*this, *tiedTo.at(state.name));
    int64_t count = program::elementCount(state.shape);
    int64_t atOnce = weightPieceBytes / program::byteSize(state.type);
    for (int64_t first = 0; first < count; first += atOnce) {
      std::string joined;
      source.read(first, std::min(atOnce, count - first),
                  [&](std::string_view piece) { joined += piece; });
      file.append(joined);
      source.release();
    }
  }
  file.commit();
}

} // namespace acc::runtime
