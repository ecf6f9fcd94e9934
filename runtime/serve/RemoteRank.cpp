#include "serve/RemoteRank.h"

#include <mutex>
#include <thread>

namespace acc::runtime {
namespace {

/// What a relay puts before an answer.
struct Sender {
  int64_t rank = 0;
  uint64_t bytes = 0;
};

std::string receiveAnswer(const Connection &rank) {
  return rank.receiveText(rank.receiveValue<uint64_t>());
}

} // namespace

void RemoteRank::queue(Command command, std::span<const std::byte> payload) const {
  command.bytes = std::ssize(payload);
  command.rank = number;
  if (!route->isRelayed)
    return route->connection.sendValue(command, payload);
  route->unsent.append(reinterpret_cast<const char *>(&command), sizeof command);
  route->unsent.append(reinterpret_cast<const char *>(payload.data()), payload.size());
}

void RemoteRank::flush() const {
  route->connection.send(std::as_bytes(std::span(route->unsent)));
  route->unsent.clear();
}

void RemoteRank::send(Command command, std::span<const std::byte> payload) const {
  queue(command, payload);
  flush();
}

std::string RemoteRank::receive() const {
  if (!route->isRelayed)
    return receiveAnswer(route->connection);
  std::deque<std::string> &own = route->answers[number];
  while (own.empty()) {
    auto [rank, bytes] = route->connection.receiveValue<Sender>();
    route->answers[rank].push_back(route->connection.receiveText(bytes));
  }
  std::string answer = std::move(own.front());
  own.pop_front();
  return answer;
}

void RemoteRank::write(program::Address address, std::span<const std::byte> bytes) {
  send({.kind = Command::Write, .address = address}, bytes);
}

void RemoteRank::read(program::Address address, std::span<std::byte> bytes) {
  send({.kind = Command::Read, .address = address, .count = std::ssize(bytes)});
  receive().copy(reinterpret_cast<char *>(bytes.data()), bytes.size());
}

void relay(Job &job, const Connection &controller, const std::map<int64_t, Connection> &ranks) {
  std::mutex sending;
  std::vector<std::jthread> listeners;
  listeners.reserve(ranks.size());
  for (const auto &[number, rank] : ranks)
    listeners.emplace_back([&] {
      job.reportingFailure([&] {
        for (;;) {
          std::string answer = receiveAnswer(rank);
          std::scoped_lock lock(sending);
          controller.sendValue(Sender{number, answer.size()}, std::as_bytes(std::span(answer)));
        }
      });
    });
  job.reportingFailure([&] {
    for (;;) {
      auto command = controller.receiveValue<Command>();
      std::string payload = controller.receiveText(command.bytes);
      ranks.at(command.rank).sendValue(command, std::as_bytes(std::span(payload)));
    }
  });
}

} // namespace acc::runtime
