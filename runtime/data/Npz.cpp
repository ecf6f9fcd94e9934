// NumPy's .npz: a zip archive of .npy files, stored or deflated.
//
// Read by hand: minizip 1.1 misreads ZIP64, and libarchive hides the CRC that the ranks
// check in parts.
#include "acc/Support/Text.h"
#include "data/Array.h"
#include "data/Cursor.h"

#include <algorithm>
#include <unistd.h>
#include <zlib.h>

namespace acc::runtime {
namespace {

namespace zip {
constexpr std::string_view localHeader = "PK\3\4";
constexpr std::string_view directoryEntry = "PK\1\2";
constexpr std::string_view directoryEnd = "PK\5\6";
constexpr std::string_view directoryEnd64 = "PK\6\6";
constexpr std::string_view locator64 = "PK\6\7";

/// The extra field that holds sizes and offsets of 64 bits.
constexpr uint16_t zip64Tag = 1;

/// Methods of compression.
constexpr uint16_t stored = 0;
constexpr uint16_t deflated = 8;

} // namespace zip

struct Member {
  std::string_view name;
  bool encrypted = false;
  uint16_t method = 0;
  uint32_t checksum = 0;
  uint64_t storedBytes = 0;
  uint64_t bytes = 0;
  uint64_t headerOffset = 0;
};

/// Moves `archive` to the central directory, and returns its count of entries.
uint64_t seekDirectory(Cursor &archive) {
  constexpr size_t endBytes = 22;
  constexpr size_t locatorBytes = 20;
  // Only a comment may follow the end record.
  std::string_view whole = archive.rest();
  size_t tail = whole.size() - std::min(whole.size(), endBytes + UINT16_MAX);
  size_t end = whole.substr(tail).rfind(zip::directoryEnd);
  archive.require(end != std::string_view::npos && tail + end + endBytes <= whole.size());
  end += tail;

  archive.seek(end - std::min(end, locatorBytes));
  if (archive.accept(zip::locator64)) {
    archive.take(4);
    archive.seek(archive.read<uint64_t>());
    archive.require(archive.accept(zip::directoryEnd64));
    archive.take(28);
    auto entries = archive.read<uint64_t>();
    archive.take(8);
    archive.seek(archive.read<uint64_t>());
    return entries;
  }
  archive.seek(end + 10);
  auto entries = archive.read<uint16_t>();
  archive.take(4);
  archive.seek(archive.read<uint32_t>());
  return entries;
}

Member readEntry(Cursor &directory) {
  Member member;
  directory.require(directory.accept(zip::directoryEntry));
  directory.take(4); // Versions.
  member.encrypted = (directory.read<uint16_t>() & 1U) != 0;
  member.method = directory.read<uint16_t>();
  directory.take(4); // Time and date.
  member.checksum = directory.read<uint32_t>();
  member.storedBytes = directory.read<uint32_t>();
  member.bytes = directory.read<uint32_t>();
  auto nameBytes = directory.read<uint16_t>();
  auto extraBytes = directory.read<uint16_t>();
  auto commentBytes = directory.read<uint16_t>();
  directory.take(8); // Disk and attributes.
  member.headerOffset = directory.read<uint32_t>();
  member.name = directory.take(nameBytes);

  for (Cursor extras = directory.split(extraBytes); extras.rest().size() >= 4;) {
    auto tag = extras.read<uint16_t>();
    Cursor extra = extras.split(extras.read<uint16_t>());
    for (uint64_t *field : {&member.bytes, &member.storedBytes, &member.headerOffset})
      if (tag == zip::zip64Tag && *field == UINT32_MAX)
        *field = extra.read<uint64_t>();
  }
  directory.take(commentBytes);
  return member;
}

/// The result grows as the stream delivers it, so a false size cannot claim memory.
std::string inflateMember(std::string_view stored, const Member &member, const Cursor &archive) {
  constexpr size_t piece = 1 << 20;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
  std::unique_ptr<z_stream, decltype(&inflateEnd)> closer(&stream, inflateEnd);

  std::string result;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    std::string_view input = stored.substr(stream.total_in, piece);
    size_t room = std::min(piece, member.bytes - stream.total_out + 1);
    result.resize(stream.total_out + room);
    stream.next_in = reinterpret_cast<Bytef *>(const_cast<char *>(input.data()));
    stream.avail_in = input.size();
    stream.next_out = reinterpret_cast<Bytef *>(&result[stream.total_out]);
    stream.avail_out = room;
    status = inflate(&stream, Z_NO_FLUSH);
    archive.require((status == Z_OK || status == Z_STREAM_END) && stream.total_out <= member.bytes);
  }
  result.resize(stream.total_out);
  archive.require(crc32_z(0, reinterpret_cast<const Bytef *>(result.data()), result.size()) ==
                  member.checksum);
  return result;
}

Bytes readMember(const Bytes &file, const Member &member, const std::string &label) {
  if (member.encrypted || (member.method != zip::stored && member.method != zip::deflated))
    throw InputError(text(label, " is encrypted, or compressed in a way that NumPy does not "
                                 "use; write it with numpy.savez"));
  auto memory = static_cast<uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  if (member.method == zip::deflated && member.bytes > memory / 2)
    throw InputError(text(label, " would unpack to ", member.bytes,
                          " bytes, more than half of this ",
                          "machine's memory; write it with numpy.savez, which needs no unpacking"));
  Cursor archive(file.view(), text(label, " is damaged"));
  archive.seek(member.headerOffset);
  archive.require(archive.accept(zip::localHeader));
  archive.take(22); // What the directory has said already.
  auto nameBytes = archive.read<uint16_t>();
  auto extraBytes = archive.read<uint16_t>();
  archive.take(nameBytes + extraBytes);
  std::string_view bytes = archive.take(member.storedBytes);
  return member.method == zip::stored ? file.part(bytes)
                                      : Bytes(inflateMember(bytes, member, archive));
}

/// A stored array may be too large to check at once, so it is left with its part of the checksum.
Array readArray(const Bytes &file, const Member &member, const std::string &label) {
  Bytes contents = readMember(file, member, label);
  Array array = readNpy(label, contents);
  if (member.method != zip::stored)
    return array;
  std::string_view all = contents.view();
  std::string_view elements = array.bytes.view();
  if (elements.data() + elements.size() == all.data() + all.size()) {
    uint32_t ofHeader = contents.checksumOf(all.substr(0, all.size() - elements.size()));
    array.statedChecksum = member.checksum ^ crc32_combine(ofHeader, 0, std::ssize(elements));
  } else if (contents.checksumOf(all) != member.checksum) {
    throw InputError(text(label, " is damaged: it does not match its CRC"));
  }
  return array;
}

} // namespace

ArrayFile readNpz(const std::filesystem::path &path, const Bytes &file) {
  constexpr std::string_view suffix = ".npy";
  Cursor archive(file.view(), text(path.string(), " is truncated, or not an .npz file"));
  ArrayFile arrays;
  for (uint64_t left = seekDirectory(archive); left > 0; --left) {
    Member member = readEntry(archive);
    if (!member.name.ends_with(suffix))
      continue;
    std::string name(member.name.substr(0, member.name.size() - suffix.size()));
    arrays[name] = [file, member, label = arrayLabel(name, path)] {
      return readArray(file, member, label);
    };
  }
  return arrays;
}

} // namespace acc::runtime
