#include "job/StoreClient.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <array>
#include <sys/socket.h>
#include <thread>

namespace acc::runtime {

StoreClient::StoreClient(uint16_t port, const std::string &token, int64_t rank,
                         std::chrono::seconds timeout, const std::string &host)
    : launcher{host, port}, token(token), rank(rank), timeout(timeout) {
  try {
    socket = connectTo(launcher, timeout);
  } catch (const RunError &error) {
    throw RunError(text("cannot reach acc-launch on ", launcher.describe(), ": ", error.what()));
  }
  timeval limit{.tv_sec = timeout.count()};
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  send({MessageKind::Hello, token, std::to_string(rank)});
}

void StoreClient::send(const Message &message) {
  std::scoped_lock lock(sending);
  std::string bytes = encode(message);
  for (std::string_view rest = bytes; !rest.empty();) {
    ssize_t count = ::send(socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count >= 0)
      rest.remove_prefix(count);
    else if (errno != EINTR)
      throw RunError(text("lost the connection to acc-launch: ", systemError()));
  }
}

void StoreClient::set(const std::string &key, const std::string &value) {
  send({MessageKind::Set, key, value});
}

std::string StoreClient::get(const std::string &key) { return ask(MessageKind::Get, key).value; }

std::optional<std::string> StoreClient::find(const std::string &key) {
  Message answer = ask(MessageKind::Find, key);
  return answer.key.empty() ? std::nullopt : std::optional(answer.value);
}

Message StoreClient::ask(MessageKind kind, const std::string &key) {
  send({kind, key, ""});
  for (std::array<char, 4096> buffer{};;) {
    if (std::optional<Message> answer = takeMessage(received))
      return *answer;
    ssize_t count = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (count > 0)
      received.append(buffer.data(), count);
    else if (count < 0 && errno == EAGAIN)
      throw TimedOut(text("timed out after ", timeout.count(), " s waiting for another rank (", key,
                          "); acc-launch --timeout sets the limit"));
    else if (count == 0 || errno != EINTR)
      throw RunError("lost the connection to acc-launch");
  }
}

std::string StoreClient::take(const std::string &key) {
  std::string value = get(key);
  set(forgetKey, key);
  return value;
}

void StoreClient::abandon(const std::exception &error) {
  MessageKind kind = dynamic_cast<const InputError *>(&error) ? MessageKind::BadInput
                     : dynamic_cast<const TimedOut *>(&error) ? MessageKind::TimedOut
                                                              : MessageKind::Failure;
  std::string_view cause =
      dynamic_cast<const std::bad_alloc *>(&error) ? "out of memory" : error.what();
  try {
    send({kind, "", std::string(cause.substr(0, longestMessage / 2))});
  } catch (const RunError &) {
    // Most likely the job is over, and this machine's launcher is about to end us and say why.
    std::this_thread::sleep_for(std::chrono::seconds(5));
    return;
  }
  // Leaving now would break the peers' connections, and their errors would race with the cause.
  for (;;)
    ::pause();
}

} // namespace acc::runtime
