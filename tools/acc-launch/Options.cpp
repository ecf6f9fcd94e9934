#include "Options.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

namespace acc::launch {

using Word = const std::string &;
using runtime::longestTimeout;
using runtime::mostRanks;

/// As in Accelerate and torchrun.
constexpr uint16_t defaultPort = 29500;

static void declareMachineFlags(FlagParser &parser, JobRequest &request) {
  parser.group("For several machines, each of which runs acc-launch");
  parser.add({{"--num_machines"}, "N", "machines in the job (default: 1)", [&](Word word) {
                request.machines = parseInteger(word, 1, mostRanks);
              }});
  parser.add(
      {{"--machine_rank"}, "K", "which of them this is, from 0 (default: 0)", [&](Word word) {
         request.machine = parseInteger(word, 0, mostRanks - 1);
       }});
  parser.add({{"--main_process_ip"}, "HOST", "the address or name of machine 0", [&](Word word) {
                request.mainHost = word;
              }});
  parser.add(
      {{"--main_process_port"},
       "PORT",
       text("where machine 0 listens (default: ", defaultPort, "; on one machine, any free port)"),
       [&](Word word) { request.mainPort = parseInteger(word, 0, UINT16_MAX); }});
}

void declareJobFlags(FlagParser &parser, JobRequest &request) {
  parser.add({{"-n", "--num_processes"},
              "N",
              "ranks over all machines (default: as compiled)",
              [&](Word word) { request.ranks = parseInteger(word, 1, mostRanks); }});
  parser.add({{"--timeout"},
              "SECONDS",
              text("how long a rank or a machine may wait for another (default: ",
                   request.timeout.count(), ')'),
              [&](Word word) {
                request.timeout = std::chrono::seconds(parseInteger(word, 1, longestTimeout));
              }});
  parser.add({{"--max_restarts"},
              "N",
              "after a failure, start again up to N times: an executable from its last "
              "checkpoint, a script's ranks where they were, a script that fails from its top "
              "(default: 0)",
              [&](Word word) { request.maxRestarts = parseInteger(word, 0); }});
  parser.add({{"--share-gpu"}, "", "allow more ranks than GPUs, for testing", [&](Word) {
                request.shareGpu = true;
              }});
  declareMachineFlags(parser, request);
}

void settleJobFlags(JobRequest &request) {
  if (request.machine >= request.machines)
    throw InputError(text("--machine_rank ", request.machine, " must be below --num_machines ",
                          request.machines));
  if (request.machines == 1)
    return;
  if (request.mainHost.empty())
    throw InputError(text("--num_machines ", request.machines,
                          " needs --main_process_ip, the address of machine 0"));
  if (request.mainPort == 0)
    throw InputError("--main_process_port 0 picks a port that the other machines cannot know");
  request.mainPort = request.mainPort.value_or(defaultPort);
  requireEvenShares(request);
}

void requireEvenShares(const JobRequest &request) {
  if (request.ranks % request.machines != 0)
    throw InputError(text("--num_processes counts the ranks of all machines, and ", request.ranks,
                          " cannot be divided among --num_machines ", request.machines));
}

} // namespace acc::launch
