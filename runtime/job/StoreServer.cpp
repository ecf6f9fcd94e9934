#include "job/StoreServer.h"

#include "acc/Support/Flags.h"

namespace acc::runtime {

void StoreServer::serve(std::chrono::milliseconds patience, Watchlist also) {
  listener.addTo(also);
  for (const Connection &connection : connections)
    also.push_back(connection.link.watched());
  waitForAny(std::move(also), patience);

  for (Listener::Caller &caller : listener.callers())
    admit(std::move(caller));
  for (Connection &connection : connections)
    while (std::optional<Message> message = connection.link.receive())
      handle(connection, std::move(*message));
  connections.remove_if([](const Connection &connection) { return connection.link.isBroken(); });

  for (Connection &connection : connections) {
    if (connection.awaitedKey && table.contains(*connection.awaitedKey)) {
      connection.link.send({MessageKind::Set, "", table.at(*connection.awaitedKey)});
      connection.awaitedKey.reset();
    }
  }
}

std::optional<std::string> StoreServer::find(const std::string &key) const {
  auto found = table.find(key);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

void StoreServer::admit(Listener::Caller caller) {
  if (isSameToken(caller.hello.key, secret))
    connections.push_back(
        {std::move(caller.link), parseInteger(caller.hello.value, 0, mostRanks - 1)});
}

void StoreServer::handle(Connection &connection, Message message) {
  switch (message.kind) {
  case MessageKind::Set:
    if (message.key == forgetKey)
      table.erase(message.value);
    else
      table[message.key] = std::move(message.value);
    break;
  case MessageKind::Get:
    connection.awaitedKey = std::move(message.key);
    break;
  case MessageKind::Find:
    connection.link.send({MessageKind::Set, table.contains(message.key) ? message.key : "",
                          find(message.key).value_or("")});
    break;
  case MessageKind::BadInput:
  case MessageKind::TimedOut:
  case MessageKind::Failure:
    reports.push_back({connection.rank, message.kind, std::move(message.value)});
    break;
  case MessageKind::Hello:
    break;
  }
}

} // namespace acc::runtime
