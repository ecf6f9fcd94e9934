#include "job/Protocol.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <cstring>
#include <iomanip>
#include <random>

namespace acc::runtime {
namespace {

struct Header {
  uint32_t kind;
  uint32_t keyBytes;
  uint32_t valueBytes;
};

} // namespace

std::string newToken() {
  std::random_device entropy;
  std::string token;
  for (int part = 0; part < 4; ++part)
    token += text(std::hex, std::setfill('0'), std::setw(8), entropy());
  return token;
}

bool isSameToken(std::string_view shown, std::string_view secret) {
  size_t differences = shown.size() ^ secret.size();
  for (size_t i = 0; i < std::min(shown.size(), secret.size()); ++i)
    differences += shown[i] != secret[i] ? 1 : 0;
  return differences == 0;
}

std::string encode(const Message &message) {
  Header header{static_cast<uint32_t>(message.kind), static_cast<uint32_t>(message.key.size()),
                static_cast<uint32_t>(message.value.size())};
  return std::string(reinterpret_cast<const char *>(&header), sizeof header) + message.key +
         message.value;
}

std::optional<Message> takeMessage(std::string &received, size_t longest) {
  Header header{};
  if (received.size() < sizeof header)
    return std::nullopt;
  std::memcpy(&header, received.data(), sizeof header);
  size_t length = sizeof header + size_t{header.keyBytes} + header.valueBytes;
  if (length > longest || header.kind > static_cast<uint32_t>(MessageKind::Failure))
    throw RunError("a malformed message arrived on the job's connection");
  if (received.size() < length)
    return std::nullopt;

  Message message{static_cast<MessageKind>(header.kind),
                  received.substr(sizeof header, header.keyBytes),
                  received.substr(sizeof header + header.keyBytes, header.valueBytes)};
  received.erase(0, length);
  return message;
}

} // namespace acc::runtime
