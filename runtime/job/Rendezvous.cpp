#include "job/Rendezvous.h"

#include "acc/Support/Environment.h"
#include "acc/Support/Error.h"
#include "acc/Support/Flags.h"
#include "acc/Support/Text.h"
#include "job/Process.h"

#include <csignal>

namespace acc::runtime {

Outcome Outcome::failure(std::string cause) {
  return {.status = exitRunError, .message = "error: " + std::move(cause), .mayRestart = true};
}

Outcome Outcome::badInput(std::string cause) {
  return {.status = exitInputError, .message = "error: " + std::move(cause)};
}

Outcome Outcome::interruption(int signal) {
  return {.status = 128 + signal,
          .message = "ended the job on " + signalName(signal),
          .signal = signal == SIGTERM ? 0 : signal};
}

std::string Rendezvous::nameOf(int64_t launcher) const {
  return text(site.empty() ? "machine " : "rank ", launcher);
}

Rendezvous rendezvousFor(const JobRequest &request, std::string fingerprint) {
  constexpr size_t longestToken = 256;
  std::string token = environment(variable::token).value_or("");
  if (token.size() > longestToken)
    throw InputError(text(variable::token, " is longer than ", longestToken, " bytes"));
  bool makesSecret = token.empty() && request.machines > 1 && request.mainPort;
  if (token.empty() && request.machine == 0)
    token = newToken();
  return {.fingerprint = std::move(fingerprint),
          .invitation = {{request.machines > 1 ? request.mainHost : loopback,
                          request.mainPort.value_or(0)},
                         token},
          .secretFiles = makesSecret ? secretFilesOf(request) : SecretFiles(),
          .patience = request.timeout};
}

Note::Note(const Message &message) : verb(message.key) {
  std::istringstream stream(message.value);
  for (std::string word; std::getline(stream, word, '\0');)
    words.push_back(word);
}

Message Note::message(MessageKind kind) const {
  std::string value;
  for (const std::string &word : words)
    value.append(word, 0, word.find('\0')).push_back('\0');
  return {kind, verb, value};
}

int64_t Note::number(size_t index) const { return parseInteger(words.at(index), 0); }

Clock::duration longestSilence(const JobRequest &request) {
  // A launcher is silent for up to 3 s while it ends its ranks.
  return std::max(request.timeout, std::chrono::seconds(5));
}

} // namespace acc::runtime
