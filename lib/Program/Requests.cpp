#include "acc/Program/Requests.h"

namespace acc::request {

static Attachments receiveParts(const Connection &client) {
  std::vector<uint64_t> sizes(client.receiveValue<uint64_t>());
  client.receive(std::as_writable_bytes(std::span(sizes)));
  Attachments parts;
  for (uint64_t size : sizes)
    parts.push_back(client.receiveText(size));
  return parts;
}

static void sendReply(const Connection &client, const Reply &reply) {
  constexpr size_t longestJoined = 1 << 16;
  std::string body = printJson(reply.body);
  std::vector<uint64_t> sizes{1 + reply.attachments.size(), body.size()};
  for (const std::string &part : reply.attachments)
    sizes.push_back(part.size());
  // Small parts leave together, which wakes the client once.
  std::string joined(reinterpret_cast<const char *>(sizes.data()), std::span(sizes).size_bytes());
  joined += body;
  auto part = reply.attachments.begin();
  for (; part != reply.attachments.end() && part->size() < longestJoined; ++part)
    joined += *part;
  client.send(std::as_bytes(std::span(joined)));
  for (; part != reply.attachments.end(); ++part)
    client.send(std::as_bytes(std::span(*part)));
}

void Server::answerNext(const std::function<void(const Json &)> &before) const {
  Attachments parts = receiveParts(client);
  Reply reply;
  try {
    Json body = Json::parse(parts.at(0));
    parts.erase(parts.begin());
    if (before)
      before(body);
    reply = answers.at(body.at("kind"))(body, parts);
  } catch (const Disconnected &) {
    throw;
  } catch (const OutOfMemory &error) {
    reply.body = {{"error", error.what()}, {"is_out_of_memory", true}};
  } catch (const std::bad_alloc &) {
    reply.body["error"] = "out of memory";
  } catch (const std::exception &error) {
    reply.body["error"] = error.what();
  }
  sendReply(client, reply);
  if (reply.afterwards)
    reply.afterwards();
}

} // namespace acc::request
