// The archive is stored, and always in zip64's form, so that small and huge ones take one path.
#include "data/NpzLayout.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "data/Zip.h"

#include <nlohmann/json.hpp>
#include <zlib.h>

namespace acc::runtime {
namespace {

constexpr uint16_t zipVersion = 45;
/// Stands for a number that is in the zip64 fields.
constexpr uint32_t elsewhere = UINT32_MAX;

/// Little-endian numbers, one after the other.
template <std::unsigned_integral... Numbers>
std::string packed(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char *>(&numbers), sizeof numbers), ...);
  return bytes;
}

template <std::same_as<uint64_t>... Numbers>
std::string zip64Extra(Numbers... numbers) {
  return packed(zip::zip64Tag, uint16_t{sizeof(uint64_t) * sizeof...(numbers)}, numbers...);
}

/// What a local header and a directory entry have in common.
std::string commonFields(const std::string &name, uint32_t checksum, const std::string &extra) {
  constexpr uint16_t utf8Name = 1U << 11U;
  constexpr uint32_t firstDayOf1980 = 0x21U << 16U; // A fixed time keeps the file reproducible.
  return packed(zipVersion, utf8Name, zip::stored, firstDayOf1980, checksum, elsewhere, elsewhere,
                static_cast<uint16_t>(name.size()), static_cast<uint16_t>(extra.size()));
}

std::string localHeader(const std::string &name, uint32_t checksum, uint64_t bytes) {
  std::string extra = zip64Extra(bytes, bytes);
  return text(zip::localHeader, commonFields(name, checksum, extra), name, extra);
}

std::string directoryEntry(const std::string &name, uint32_t checksum, uint64_t bytes,
                           uint64_t start) {
  std::string extra = zip64Extra(bytes, bytes, start);
  std::string noCommentOrAttributes(10, 0);
  return text(zip::directoryEntry, packed(zipVersion), commonFields(name, checksum, extra),
              noCommentOrAttributes, packed(elsewhere), name, extra);
}

std::string directoryEnd(uint64_t entries, uint64_t start, uint64_t bytes) {
  constexpr uint32_t disk = 0;
  constexpr uint32_t disks = 1;
  constexpr uint16_t noComment = 0;
  std::string record = packed(zipVersion, zipVersion, disk, disk, entries, entries, bytes, start);
  return text(zip::directoryEnd64, packed(uint64_t{record.size()}), record, zip::locator64,
              packed(disk, start + bytes, disks), zip::directoryEnd,
              packed(disk, elsewhere, elsewhere, elsewhere, noComment));
}

std::string npyHeader(Element element, const program::Shape &shape) {
  constexpr std::string_view magic{"\x93NUMPY\1\0", 8};
  constexpr size_t prefixBytes = magic.size() + sizeof(uint16_t);
  constexpr size_t alignment = 64;
  std::string sizes;
  for (int64_t size : shape)
    sizes += text(size, ',');
  std::string fields =
      text("{'descr': '", traits(element).bytes == 1 ? '|' : '<', traits(element).numpyCode,
           "', 'fortran_order': False, 'shape': (", sizes, "), }");
  fields.resize((prefixBytes + fields.size() + alignment) / alignment * alignment - prefixBytes,
                ' ');
  fields.back() = '\n';
  return text(magic, packed(static_cast<uint16_t>(fields.size())), fields);
}

bool isUtf8(const std::string &name) {
  using nlohmann::json;
  return json(name).dump(-1, ' ', false, json::error_handler_t::replace) ==
         json(name).dump(-1, ' ', false, json::error_handler_t::ignore);
}

uint32_t checksumOf(const SharedFile &file, int64_t start, int64_t end) {
  constexpr int64_t pieceBytes = 1 << 20;
  std::vector<std::byte> piece;
  uLong checksum = 0;
  for (; start < end; start += pieceBytes) {
    piece.resize(std::min(pieceBytes, end - start));
    file.read(start, piece);
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef *>(piece.data()), piece.size());
  }
  return checksum;
}

} // namespace

void NpzLayout::add(const std::string &name, Element element, const program::Shape &shape) {
  Member member{name + ".npy", npyHeader(element, shape), end()};
  if (member.name.size() > UINT16_MAX || name.find('\0') != std::string::npos || !isUtf8(name))
    throw InputError(text("the name '", name.substr(0, 80), "' cannot be stored in an .npz file: ",
                          "it must be UTF-8 without a zero byte, and shorter than 64 KiB"));
  member.elementsAt =
      member.start + std::ssize(localHeader(member.name, 0, 0)) + std::ssize(member.npyHeader);
  member.end = member.elementsAt + program::elementCount(shape) * traits(element).bytes;
  members.push_back(std::move(member));
}

void NpzLayout::complete(const SharedFile &file) const {
  std::string directory;
  for (const Member &member : members) {
    int64_t contents = member.elementsAt - std::ssize(member.npyHeader);
    file.write(contents, member.npyHeader);
    uint32_t checksum = checksumOf(file, contents, member.end);
    file.write(member.start, localHeader(member.name, checksum, member.end - contents));
    directory += directoryEntry(member.name, checksum, member.end - contents, member.start);
  }
  file.write(end(), directory + directoryEnd(members.size(), end(), directory.size()));
}

} // namespace acc::runtime
