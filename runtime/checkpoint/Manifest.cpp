#include "checkpoint/Manifest.h"

#include "acc/Support/Text.h"

#include <iomanip>
#include <nlohmann/json.hpp>

namespace acc::runtime {

using Json = nlohmann::ordered_json;

constexpr std::string_view formatName = "acc-checkpoint";

/// The end of the file, which vouches for all before it.
static std::string sealOf(std::string_view body) {
  Digest digest;
  digest.add(body);
  return text(" \"checksum\": \"", std::hex, std::setfill('0'), std::setw(8), digest.crc,
              "\"\n}\n");
}

std::string Manifest::fileOfRank(int64_t rank) {
  return text("rank-", std::setfill('0'), std::setw(5), rank, ".safetensors");
}

static Json describe(const program::State &tensor) {
  Json splits = Json::array();
  for (const program::Split &split : tensor.splits)
    splits.push_back({{"axis", split.axis}, {"dim", split.dim}, {"tile", split.tile}});
  return {{"name", tensor.name},      {"dtype", program::name(tensor.type)},
          {"shape", tensor.shape},    {"view", tensor.dividedShape()},
          {"splits", splits},         {"stage", tensor.stage ? Json(*tensor.stage) : Json()},
          {"in_model", tensor.saved}, {"aliases", tensor.aliases}};
}

std::string Manifest::serialize() const {
  Json axes = Json::array(), described = Json::array(), listed = Json::array();
  for (const program::MeshAxis &axis : mesh)
    axes.push_back({{"name", axis.name}, {"size", axis.size}});
  for (const program::State &tensor : tensors)
    described.push_back(describe(tensor));
  for (const Digest &file : files)
    listed.push_back(
        {{"name", fileOfRank(std::ssize(listed))}, {"bytes", file.bytes}, {"crc32", file.crc}});
  Json identified = Json::object();
  for (const auto &[flag, identity] : inputs)
    identified[flag] = {{"checksum", identity.checksum}, {"files", identity.files}};
  Json all{{"format", formatName}, {"version", version},
           {"step", step},         {"data_position", {{"epochs", epochs}, {"rows", rows}}},
           {"recipe", recipe},     {"inputs", identified},
           {"mesh", axes},         {"files", listed},
           {"tensors", described}, {"library_choices", choices}};
  std::string body = all.dump(1, ' ', false, Json::error_handler_t::replace);
  body.replace(body.size() - 2, 2, ",\n");
  return body + sealOf(body);
}

static void require(bool holds, std::string_view what) {
  if (!holds)
    throw std::invalid_argument(text("bad ", what));
}

static program::State readTensor(const Json &entry, const std::vector<program::MeshAxis> &mesh) {
  using program::DType;
  constexpr std::array types{DType::Bool, DType::I32, DType::I64, DType::F16,
                             DType::BF16, DType::F32, DType::F64};
  const auto *type = std::ranges::find(types, entry.at("dtype").get<std::string>(), program::name);
  require(type != types.end(), "dtype");
  program::State tensor{.name = entry.at("name"),
                        .type = *type,
                        .shape = entry.at("shape").get<program::Shape>(),
                        .saved = entry.at("in_model"),
                        .aliases = entry.at("aliases").get<std::vector<std::string>>(),
                        .view = entry.at("view").get<program::Shape>()};
  for (const program::Shape &shape : {tensor.shape, tensor.view})
    for (int64_t count = 8; int64_t size : shape)
      require(size >= 0 && !__builtin_mul_overflow(count, size, &count), "shape");
  require(program::elementCount(tensor.view) == program::elementCount(tensor.shape), "view");
  for (const Json &item : entry.at("splits")) {
    program::Split split{item.at("axis"), item.at("dim"), item.at("tile")};
    require(split.axis >= 0 && split.axis < std::ssize(mesh) && split.dim >= 0 &&
                split.dim < std::ssize(tensor.view) && split.tile > 0 &&
                split.tile < INT32_MAX * 256L,
            "split");
    tensor.splits.push_back(split);
  }
  if (!entry.at("stage").is_null())
    tensor.stage = entry.at("stage").get<int64_t>();
  require(!tensor.stage || !mesh.empty(), "stage");
  return tensor;
}

static Manifest readVersion1(const Json &all) {
  Manifest manifest{.step = all.at("step"),
                    .epochs = all.at("data_position").at("epochs"),
                    .rows = all.at("data_position").at("rows"),
                    .recipe = all.at("recipe").get<Recipe>(),
                    .choices = all.at("library_choices").get<LibraryChoices>()};
  require(manifest.step >= 0, "step");
  Json identified = all.value("inputs", Json::object());
  for (const auto &[flag, identity] : identified.items())
    manifest.inputs[flag] = {identity.at("checksum"), identity.at("files")};
  for (const Json &file : all.at("files"))
    manifest.files.push_back({file.at("bytes"), file.at("crc32")});
  int64_t ranks = 1;
  for (const Json &axis : all.at("mesh")) {
    int64_t size = manifest.mesh.emplace_back(axis.at("name"), axis.at("size")).size;
    require(size > 0 && !__builtin_mul_overflow(ranks, size, &ranks), "mesh");
  }
  require(ranks == std::ssize(manifest.files), "files");
  for (const Json &entry : all.at("tensors"))
    manifest.tensors.push_back(readTensor(entry, manifest.mesh));
  return manifest;
}

Manifest Manifest::read(const std::filesystem::path &folder) {
  std::string path = folder / fileName;
  if (std::error_code missing; !std::filesystem::exists(path, missing) && !missing)
    throw Damaged(path + " is missing");
  MappedFile file(path);
  std::string_view bytes = file.bytes();
  size_t sealBytes = sealOf("").size();
  if (bytes.size() < sealBytes ||
      !bytes.ends_with(sealOf(bytes.substr(0, bytes.size() - sealBytes))))
    throw Damaged(path + " does not match its checksum");
  try {
    Json all = Json::parse(bytes);
    require(all.at("format").get<std::string>() == formatName, "format");
    if (all.at("version").get<int64_t>() > version)
      throw InputError(text(path, " has the format's version ", all.at("version"),
                            ", and this release reads up to ", version,
                            "; compile the model with a later acc"));
    return readVersion1(all);
  } catch (const Json::exception &error) {
    throw Damaged(text(path, " is malformed: ", error.what()));
  } catch (const std::invalid_argument &error) {
    throw Damaged(text(path, " is malformed: ", error.what()));
  }
}

} // namespace acc::runtime
