#include "SaveModel.h"

#include "Shard.h"
#include "SharedFile.h"
#include "Weights.h"
#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Safetensors.h"

namespace fs = std::filesystem;

namespace acc::runtime {

using program::State;

namespace {

/// Writes tensors that lie in the arena or in the bundle, a piece at a time.
class TensorWriter {
public:
  TensorWriter(const program::Program &program, Device &device, Job &job, const fs::path &path)
      : file(job, path), program(program), device(device), job(job) {}

  void write(const State &state, Element element, int64_t position) {
    Shard shard(state, program.mesh, job.placement().rank);
    int64_t size = program::byteSize(state.type);
    int64_t count = shard.owner ? program::elementCount(shard.local) : 0;
    std::string piece;
    for (int64_t begin = 0; begin < count; begin += weightPieceBytes / size) {
      int64_t end = std::min(count, begin + weightPieceBytes / size);
      piece.resize((end - begin) * size);
      device.read(state.offset + begin * size, std::as_writable_bytes(std::span(piece)));
      SharedFile::Turn turn(file);
      shard.forEachRun(begin, end, [&](const Shard::Run &run) {
        writeAs(element, position + run.whole * traits(element).bytes, state.name,
                elementOf(state.type),
                std::string_view(piece).substr((run.local - begin) * size, run.count * size));
      });
    }
  }

  void write(const Bytes &bytes, int64_t position) const {
    for (size_t begin = 0; job.leads() && begin < bytes.view().size(); begin += weightPieceBytes) {
      std::string_view piece = bytes.view().substr(begin, weightPieceBytes);
      file.write(position + begin, piece);
      bytes.release(piece);
    }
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
                     const fs::path &path, const Metadata &metadata) {
  std::vector<State> tensors = modelTensors(program.state);
  Bytes header(safetensorsHeader(tensors, metadata));
  TensorWriter writer(program, device, job, path);
  writer.write(header, 0);
  // The metadata is that of rank 0.
  int64_t position = std::stoll(job.broadcast(text(header.view().size())));
  for (const State &state : tensors) {
    writer.write(state, elementOf(state.type), position);
    position += program::elementCount(state.shape) * program::byteSize(state.type);
  }
  writer.commit();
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
