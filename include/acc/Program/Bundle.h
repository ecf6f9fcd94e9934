// An executable is a copy of acc-start followed by named sections: its bundle.
#pragma once

#include "acc/Support/Error.h"
#include "acc/Support/Files.h"

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace acc::program {

namespace section {
/// The `buildId` of the compiler and the runtime. Of an executable with another or none, a launcher
/// runs its own runtime, on a program made from `source` and `flags`. So those two, the weights,
/// `model` and the ONNX sections keep their meaning from release to release.
inline constexpr std::string_view build = "build";
/// A serialized Program.
inline constexpr std::string_view program = "program";
/// The source graph without its weights, and the flags it was compiled with: what acc-compile
/// needs to specialise it again. Only the compiler reads the first.
inline constexpr std::string_view source = "source";
inline constexpr std::string_view flags = "flags";
/// The executable's own flags that a config file set, which come before those of a run.
inline constexpr std::string_view runFlags = "run-flags";
/// Where acc-compile was when it wrote the bundle.
inline constexpr std::string_view compiler = "compiler";
/// The `stampOf` that acc-compile, by which acc-start knows that its installation is still there.
inline constexpr std::string_view compilerStamp = "compiler-stamp";
/// Followed by a file's name: the runtime or one of its libraries, compressed by Zstandard.
inline constexpr std::string_view carriedPrefix = "carried:";
/// A hash of `source`, `flags` and `program`, in hexadecimal: it keys the cache.
inline constexpr std::string_view fingerprint = "fingerprint";
/// Checksums of the model's file and of its weights, in words. Checkpoints keep it, so it depends
/// on neither the flags nor the release.
inline constexpr std::string_view model = "model";
/// Followed by a state's name: the whole tensor, row-major, in the state's type.
inline constexpr std::string_view weightPrefix = "weight:";
/// The same for an fp32 master whose first value the model's file has in 16 bits, and in that type.
inline constexpr std::string_view float16WeightPrefix = "float16-weight:";
inline constexpr std::string_view bfloat16WeightPrefix = "bfloat16-weight:";
/// For a model that came from ONNX: its ModelProto without the initializers that are state; and,
/// followed by a state's name, that initializer's TensorProto without its data.
inline constexpr std::string_view onnxModel = "onnx";
inline constexpr std::string_view onnxTensorPrefix = "onnx-tensor:";
/// The CRC-32 of every other section by its name, and under "" that of acc-start.
inline constexpr std::string_view checksums = "checksums";
} // namespace section

/// How `section::model` starts.
std::string describeModelFile(uint32_t checksum);

class BundleWriter {
public:
  BundleWriter(const std::filesystem::path &output, const std::filesystem::path &start);

  void add(std::string_view name, std::string_view bytes);
  /// Adds a section that `produce` appends piece by piece, so that it need not fit in memory.
  void add(std::string_view name, const std::function<void(AtomicFile &)> &produce);
  void commit();

private:
  AtomicFile file;
  std::map<std::string, std::pair<int64_t, int64_t>> index;
  std::map<std::string, uint32_t> checksums;
};

class DamagedBundle : public InputError {
public:
  using InputError::InputError;
};

class Bundle {
public:
  /// Throws InputError if the file was not written by acc-compile, or is damaged anywhere but in
  /// its weights and what it carries.
  explicit Bundle(const std::filesystem::path &path);

  std::optional<std::string_view> find(std::string_view name) const;
  /// The sections whose names start with `prefix`, by the rest of their names.
  std::map<std::string, std::string_view> findAll(std::string_view prefix) const;
  /// Throws InputError if the section is missing.
  std::string_view get(std::string_view name) const;
  /// The parts of a section between its NUL bytes. None if it is missing.
  std::vector<std::string> words(std::string_view name) const;
  /// Checks every `stride`th weight, from `first` on. Throws InputError.
  void verifyWeights(int64_t first, int64_t stride) const;
  /// The value of one of `section::flags`. Every build states its target and its devices there.
  std::string compiledWith(const std::string &flag) const;
  bool isOfThisBuild() const;
  const MappedFile &mapping() const { return file; }

private:
  void verify(const std::string &name, std::string_view bytes) const;

  std::filesystem::path path;
  MappedFile file;
  std::map<std::string, uint32_t> checksums;
  std::map<std::string, std::string_view, std::less<>> sections;
};

} // namespace acc::program
