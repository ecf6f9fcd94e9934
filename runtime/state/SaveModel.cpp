#include "state/SaveModel.h"

#include "acc/Support/Checksum.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Safetensors.h"
#include "state/Shard.h"
#include "state/SharedFile.h"

#include <iomanip>

namespace fs = std::filesystem;

namespace acc::runtime {

using program::State;

namespace {

constexpr const char *checksumKey = "acc_checksum";

/// Of one length, so that the header keeps its size.
std::string inWords(uint64_t checksum) {
  return text(std::hex, std::setfill('0'), std::setw(16), checksum);
}

/// Every `stride`th piece's CRC-32, times an odd number for its place. Ranks can add theirs up.
uint64_t sumOfPieces(int64_t bytes, int64_t first, int64_t stride, const auto &checksumOf) {
  constexpr int64_t pieceBytes = 1 << 20;
  uint64_t sum = 0;
  for (int64_t piece = first; piece * pieceBytes < bytes; piece += stride)
    sum += static_cast<uint64_t>(2 * piece + 1) *
           checksumOf(piece * pieceBytes, std::min(pieceBytes, bytes - piece * pieceBytes));
  return sum;
}

/// Writes tensors that lie in the arena or in the bundle, a piece at a time.
class TensorWriter {
public:
  TensorWriter(const program::Program &program, Device &device, Job &job, const fs::path &path)
      : file(job, path), program(program), device(device), job(job) {}

  void write(const State &state, Element element, int64_t position) {
    auto take = [&](const Shard::Run &run, std::string_view values) {
      writeAs(element, position + run.whole * traits(element).bytes, state.name,
              elementOf(state.type), values);
    };
    readShard(state, {state, program.mesh, job.placement().rank}, device, take,
              [&](const auto &writeRuns) {
                SharedFile::Turn turn(file);
                writeRuns();
              });
  }

  void write(const Bytes &bytes, int64_t position) const {
    for (size_t begin = 0; job.leads() && begin < bytes.view().size(); begin += weightPieceBytes) {
      std::string_view piece = bytes.view().substr(begin, weightPieceBytes);
      file.write(position + begin, piece);
      bytes.release(piece);
    }
  }

  /// Of what all ranks have written between the two positions. They call it together, and share the
  /// reading. Only rank 0 gets it.
  uint64_t checksum(int64_t begin, int64_t end) {
    job.barrier();
    std::string piece;
    uint64_t own = sumOfPieces(end - begin, job.placement().rank, job.placement().ranks,
                               [&](int64_t start, int64_t bytes) {
                                 piece.resize(bytes);
                                 file.read(begin + start, std::as_writable_bytes(std::span(piece)));
                                 return extendChecksum(0, piece);
                               });
    uint64_t total = 0;
    for (const std::string &part : job.gather(text(own)))
      total += std::stoull(part);
    return total;
  }

  void commit() { file.commit(); }

private:
  void writeAs(Element to, int64_t position, const std::string &name, Element from,
               std::string_view values) {
    if (from == to)
      return file.write(position, values);
    converted.resize(values.size() / traits(from).bytes * traits(to).bytes);
    if (auto value = convert(from, values, to, converted.data()))
      throw RunError(text('\'', name, "' holds ", *value, ", which does not fit its type in the ",
                          "model's file, ", traits(to).name));
    file.write(position, converted);
  }

  SharedFile file;
  const program::Program &program;
  Device &device;
  Job &job;
  std::vector<std::byte> converted;
};

} // namespace

void saveSafetensors(const program::Program &program, Device &device, Job &job,
                     const fs::path &path, Metadata metadata) {
  std::vector<State> tensors = modelTensors(program.state);
  TensorWriter writer(program, device, job, path);
  // The metadata is that of rank 0.
  metadata[checksumKey] = inWords(0);
  int64_t start = std::stoll(job.broadcast(text(safetensorsHeader(tensors, metadata).size())));
  int64_t position = start;
  for (const State &state : tensors) {
    writer.write(state, elementOf(state.type), position);
    position += program::elementCount(state.shape) * program::byteSize(state.type);
  }
  metadata[checksumKey] = inWords(writer.checksum(start, position));
  writer.write(Bytes(safetensorsHeader(tensors, metadata)), 0);
  writer.commit();
}

bool isAsSaved(const fs::path &path) {
  Metadata metadata = readMetadata(path);
  if (!metadata.contains(checksumKey))
    return true;
  MappedFile file(path);
  uint64_t headerBytes = 0;
  file.bytes().copy(reinterpret_cast<char *>(&headerBytes), sizeof headerBytes);
  std::string_view tensors = file.bytes().substr(sizeof headerBytes + headerBytes);
  return metadata[checksumKey] ==
         inWords(sumOfPieces(std::ssize(tensors), 0, 1, [&](int64_t start, int64_t bytes) {
           return file.checksumOf(tensors.substr(start, bytes));
         }));
}

void saveOnnx(const OnnxModel &model, const program::Program &program, Device &device, Job &job,
              const fs::path &path) {
  for (const OnnxModel::File &file : model.layOut(path.filename())) {
    TensorWriter writer(program, device, job, path.parent_path() / file.name);
    for (const auto &[position, part] : file.parts) {
      if (const auto *held = std::get_if<OnnxModel::Held>(&part))
        writer.write(*held->state, held->element, position);
      else
        writer.write(std::get<Bytes>(part), position);
    }
    writer.commit();
  }
}

} // namespace acc::runtime
