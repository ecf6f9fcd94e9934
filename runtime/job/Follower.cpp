#include "job/Follower.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"
#include "acc/Support/Version.h"
#include "job/Children.h"

#include <csignal>
#include <iostream>
#include <set>

namespace acc::runtime {
namespace {

using namespace std::chrono_literals;

class Follower {
public:
  Follower(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals,
           const CommandMaker &commandFor)
      : request(request), rendezvous(rendezvous), signals(signals), commandFor(commandFor) {}

  Outcome run() {
    for (int64_t restarts = 0;; ++restarts) {
      std::optional<Outcome> outcome = join();
      if (!outcome)
        outcome = obey();
      leader.reset();
      children.end();
      say(outcome->message);
      // The leader's own restarts pass within `obey`. These are for a leader that was lost.
      if (!outcome->mayRestart || wasSignalled || restarts == request.maxRestarts)
        return *outcome;
      say(text("restart ", restarts + 1, " of ", request.maxRestarts));
    }
  }

private:
  /// Returns nothing once the leader has let us in.
  std::optional<Outcome> join() {
    bool announced = false;
    firstMiss.reset();
    std::string obstacle;
    for (Clock::time_point start = Clock::now();;) {
      try {
        if (!leader)
          knock();
        std::optional<Note> answer = awaitAnswer();
        if (answer && !rendezvous.secretFiles.empty() &&
            answer->words == std::vector<std::string>{wrongToken}) {
          staleSecrets.insert(invitation.token);
          throw RunError("the secret that was found is another job's");
        }
        if (answer)
          return answer->verb == verb::welcome ? std::nullopt : std::optional(refusal(*answer));
        obstacle = text(invitation.endpoint.describe(), " does not answer");
      } catch (const RunError &error) {
        obstacle = error.what();
        leader.reset();
        waitForAny({signals.watched()}, Clock::now() - start < 1s ? tick / 10 : 2 * tick);
      }
      if (std::vector<Signals::Signal> arrived = signals.take(); !arrived.empty())
        return Outcome::interruption(arrived[0].number);
      Clock::duration waited = Clock::now() - start;
      if (waited > rendezvous.patience) {
        Outcome outcome = Outcome::failure(text("could not join ", rendezvous.nameOf(0), " within ",
                                                rendezvous.patience.count(), " s: ", obstacle));
        outcome.mayRestart = false;
        return outcome;
      }
      if (waited > 2s && !std::exchange(announced, true))
        say(text("waiting for ", rendezvous.nameOf(0), ": ", obstacle));
    }
  }

  void knock() {
    invitation = rendezvous.lookUp ? rendezvous.lookUp() : rendezvous.invitation;
    try {
      leader.emplace(connectTo(invitation.endpoint, 2s));
    } catch (const RunError &error) {
      throw RunError(text("cannot reach ", invitation.endpoint.describe(), ": ", error.what()));
    }
    if (!rendezvous.secretFiles.empty())
      invitation.token = findSecret();
    Note hello(invitation.token, {text(buildId()), rendezvous.fingerprint, text(request.machines),
                                  text(request.ranks), text(request.machine), rendezvous.site});
    leader->send(hello.message(MessageKind::Hello));
  }

  /// Once the leader listens. "" if none shows in time, which the leader then refuses.
  std::string findSecret() {
    for (const std::string &token : findSecrets(rendezvous.secretFiles))
      if (!staleSecrets.contains(token))
        return token;
    firstMiss = firstMiss.value_or(Clock::now());
    if (Clock::now() - *firstMiss < std::min<Clock::duration>(5s, rendezvous.patience / 2))
      throw RunError("its secret has not shown in any folder yet");
    return "";
  }

  std::optional<Note> awaitAnswer() {
    waitForAny({signals.watched(), leader->watched()}, tick);
    if (std::optional<Message> answer = leader->receive())
      return Note(*answer);
    if (leader->isBroken())
      throw RunError(text(invitation.endpoint.describe(), " does not answer as acc would"));
    return std::nullopt;
  }

  Outcome refusal(const Note &answer) const {
    return Outcome::badInput(text("the job at ", invitation.endpoint.describe(), " refused ",
                                  rendezvous.nameOf(request.machine), ": ",
                                  answer.words.empty() ? answer.verb : answer.words[0]));
  }

  Outcome obey() {
    for (;; waitForAny({signals.watched(), leader->watched()}, tick)) {
      for (auto [signal, isFromTerminal] : signals.take()) {
        wasSignalled = true;
        leader->send(Note(verb::signal, {text(signal)}).message());
        if (signal == SIGINT)
          return Outcome::interruption(signal);
      }
      for (auto [number, status] : children.changes())
        leader->send(Note(verb::change, {text(number), text(status)}).message());
      leader->beat();
      while (std::optional<Message> order = leader->receive())
        if (std::optional<Outcome> outcome = carryOut(Note(*order)))
          return *outcome;

      std::string name = text(rendezvous.nameOf(0), " (", invitation.endpoint.host, ')');
      if (leader->isBroken())
        return Outcome::failure("lost the connection to " + name);
      if (leader->silence() > longestSilence(request))
        return Outcome::failure(text(name,
                                     " has been silent for longer than --timeout: it is down ",
                                     "or stopped, or the link to it is cut"));
    }
  }

  std::optional<Outcome> carryOut(const Note &order) {
    if (order.verb == verb::start) {
      start(order);
    } else if (order.verb == verb::stop) {
      children.signal(SIGTERM);
    } else if (order.verb == verb::end) {
      // Where all launchers print to one place, the leader has said it.
      Outcome outcome{static_cast<int>(order.number(0)),
                      rendezvous.site.empty() ? order.words.at(1) : ""};
      if (order.number(2) == 0)
        return outcome;
      children.end();
      say(outcome.message);
      say("restarting");
    }
    return std::nullopt;
  }

  void start(const Note &order) {
    std::map<std::string, std::string> variables;
    for (size_t name = 2; name + 1 < order.words.size(); name += 2)
      if (std::ranges::count(variable::all, order.words[name]) > 0)
        variables[order.words[name]] = order.words[name + 1];
    try {
      children.start(order.number(0), commandFor(order.words.at(1)), variables);
    } catch (const std::runtime_error &error) {
      leader->send(Note(verb::unstarted, {order.words.at(0), error.what()}).message());
    }
  }

  void say(const std::string &message) const {
    if (!message.empty() && !rendezvous.isQuiet)
      std::cerr << text(rendezvous.tool, ": ", message, '\n');
  }

  const JobRequest &request;
  const Rendezvous &rendezvous;
  Signals &signals;
  const CommandMaker &commandFor;
  Invitation invitation;
  std::set<std::string> staleSecrets;
  std::optional<Clock::time_point> firstMiss;
  std::optional<Link> leader;
  Children children;
  bool wasSignalled = false;
};

} // namespace

Outcome follow(const JobRequest &request, const Rendezvous &rendezvous, Signals &signals,
               const CommandMaker &commandFor) {
  return Follower(request, rendezvous, signals, commandFor).run();
}

} // namespace acc::runtime
