#include "job/Followers.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"

#include <iostream>

namespace acc::runtime {

using namespace std::chrono_literals;

/// A follower that has missed some beats.
static bool isSuspect(const Link &link) { return link.silence() > 3s; }

Followers::Followers(const JobRequest &request, const Rendezvous &rendezvous)
    : request(request), rendezvous(rendezvous) {
  Invitation invitation = rendezvous.invitation;
  if (request.machines == 1 && invitation.endpoint.port == 0)
    return;
  invitation.endpoint.port = listener.emplace(invitation.endpoint).endpoint().port;
  leaveSecret(rendezvous.secretFiles, invitation.token);
  if (rendezvous.publish)
    rendezvous.publish(invitation);
}

Followers::~Followers() {
  withdrawSecret(rendezvous.secretFiles);
  if (rendezvous.publish)
    rendezvous.publish(std::nullopt);
  listener.reset();
  // Closing a connection that has unread beats would reset it, and could discard the note.
  for (auto deadline = Clock::now() + 2s; !members.empty() && Clock::now() < deadline; listen())
    ::poll(nullptr, 0, 2);
}

void Followers::addTo(Watchlist &watched) const {
  if (listener)
    listener->addTo(watched);
  for (const auto &[number, follower] : members)
    watched.push_back(follower.link.watched());
}

std::vector<std::pair<int64_t, Note>> Followers::listen() {
  std::vector<std::pair<int64_t, Note>> notes;
  for (auto entry = members.begin(); entry != members.end();) {
    auto &[number, follower] = *entry;
    follower.link.beat();
    while (std::optional<Message> message = follower.link.receive())
      notes.emplace_back(number, *message);
    bool broken = follower.link.isBroken();
    bool lost = broken || follower.link.silence() > longestSilence(request);
    if (lost && !loss)
      loss = broken ? "lost the connection to " + describe(number) : describeSilence(number);
    entry = lost ? members.erase(entry) : std::next(entry);
  }
  if (listener)
    for (Listener::Caller &caller : listener->callers())
      answer(std::move(caller));
  return notes;
}

std::string Followers::objectionTo(const Note &hello) const {
  if (hello.verb.empty())
    return text("it does not have the job's secret; start every machine in a folder that they "
                "share, or set ",
                variable::token, " to the same secret on each");
  if (!isSameToken(hello.verb, rendezvous.invitation.token))
    return wrongToken;
  if (hello.words.size() != 6 || hello.words[0] != buildId())
    return "it runs another build of acc";
  if (hello.words[1] != rendezvous.fingerprint)
    return "it runs another program; every machine needs a copy of the same file";
  if (hello.number(2) != request.machines)
    return text("it has --num_machines ", hello.number(2), ", and the job has ", request.machines);
  if (hello.number(3) != request.ranks)
    return text("it has --num_processes ", hello.number(3), ", and the job has ", request.ranks);
  int64_t number = hello.number(4);
  // A machine that has come back may call before its old connection is known to be dead.
  bool isTaken = members.contains(number) && !isSuspect(members.at(number).link);
  if (number == 0 || number >= request.machines || isTaken)
    return text("the job has no free place for ", rendezvous.nameOf(number));
  return "";
}

void Followers::answer(Listener::Caller caller) {
  constexpr int64_t mostWarnings = 10;
  Note hello(caller.hello);
  std::string objection;
  Endpoint own;
  Endpoint its;
  try {
    objection = objectionTo(hello);
    own = localEnd(caller.link.socket());
    its = remoteEnd(caller.link.socket());
  } catch (const std::runtime_error &) {
    return; // It has hung up, or talks nonsense.
  }
  if (!objection.empty()) {
    caller.link.send(Note(verb::refused, {objection}).message());
    if (++refusals <= mostWarnings)
      std::cerr << text(rendezvous.tool, ": warning: refused a caller from ", its.host, ": ",
                        objection, '\n');
    return;
  }
  caller.link.send(Note(verb::welcome).message());
  int64_t number = hello.number(4);
  if (members.contains(number) && !loss)
    loss = "lost the connection to " + describe(number);
  members.insert_or_assign(number,
                           Follower{std::move(caller.link), hello.words[5], own.host, its.host});
  if (rendezvous.publish && absent().empty())
    rendezvous.publish(std::nullopt);
}

void Followers::tell(int64_t launcher, const Note &note) {
  if (auto found = members.find(launcher); found != members.end())
    found->second.link.send(note.message());
}

void Followers::tellAll(const Note &note) {
  for (auto &[number, follower] : members)
    follower.link.send(note.message());
}

bool Followers::isOnLoopback() const { return listener && isLoopback(listener->endpoint().host); }

std::vector<int64_t> Followers::absent() const {
  std::vector<int64_t> numbers;
  for (int64_t number = 1; number < request.machines; ++number)
    if (!members.contains(number))
      numbers.push_back(number);
  return numbers;
}

std::optional<std::string> Followers::suspect() const {
  for (const auto &[number, follower] : members)
    if (isSuspect(follower.link))
      return describeSilence(number);
  return std::nullopt;
}

std::vector<int64_t> Followers::machines() const {
  std::vector<int64_t> machineOf{0};
  std::map<std::string, int64_t> sites{{rendezvous.site, 0}};
  for (const auto &[number, follower] : members)
    machineOf.push_back(rendezvous.site.empty()
                            ? number
                            : sites.emplace(follower.site, sites.size()).first->second);
  return machineOf;
}

std::string Followers::address() const {
  std::string found = loopback;
  for (const auto &[number, follower] : members) {
    bool isElsewhere = rendezvous.site.empty() || follower.site != rendezvous.site;
    if (isElsewhere && isLoopback(found))
      found = follower.ownHost;
  }
  return found;
}

std::string Followers::describe(int64_t launcher) const {
  std::string name = text(rendezvous.nameOf(launcher), " (", members.at(launcher).itsHost);
  int64_t each = request.ranks / request.machines;
  if (rendezvous.site.empty() && each == 1)
    name += text(", rank ", launcher);
  else if (rendezvous.site.empty() && each > 1)
    name += text(", ranks ", launcher * each, " to ", (launcher + 1) * each - 1);
  return name + ')';
}

std::string Followers::describeSilence(int64_t launcher) const {
  auto silence = std::chrono::floor<std::chrono::seconds>(members.at(launcher).link.silence());
  return text(describe(launcher), " has been silent for ", silence.count(),
              " s: it is down or stopped, or the link to it is cut");
}

} // namespace acc::runtime
