// Wraps the plugin $REAL_PLUGIN, and does what $PLUGIN_FAULT says, which a CPU's never would:
//   old     it has an old version
//   full    its devices have no room to run anything
//   later   they have room for one call only
//   hosts   it exchanges a greeting with the other machine
#include "pjrt/Abi.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <string>

namespace {

namespace pjrt = acc::runtime::pjrt::abi;

using Entry = pjrt::Error *(*)(void *);

struct Table {
  pjrt::Api api;
  std::array<Entry, pjrt::Download::number + 1> entries;
};
Table real, own;

struct Failure {
  pjrt::Code code;
  std::string message;
} failure;

pjrt::Error *fail(pjrt::Code code, const char *message, size_t size) {
  failure = {code, {message, size}};
  return reinterpret_cast<pjrt::Error *>(&failure);
}

template <typename Arguments, pjrt::Error *(*Replacement)(Arguments &)>
void replace() {
  own.entries[Arguments::number] = [](void *given) {
    return Replacement(*static_cast<Arguments *>(given));
  };
}

pjrt::Error *keep(pjrt::DestroyError &) { return nullptr; }

pjrt::Error *giveMessage(pjrt::MessageOf &query) {
  query.answer = {failure.message.data(), failure.message.size()};
  return nullptr;
}

pjrt::Error *giveCode(pjrt::CodeOf &query) {
  query.answer = failure.code;
  return nullptr;
}

pjrt::Error *runOut(pjrt::Execute &) {
  std::string message = "Used 20G of 16G hbm";
  return fail(pjrt::Code::ResourceExhausted, message.data(), message.size());
}

pjrt::Error *runOutLater(pjrt::Execute &request) {
  static int calls = 0;
  return ++calls > 1 ? runOut(request) : real.entries[pjrt::Execute::number](&request);
}

pjrt::Error *meet(pjrt::CreateClient &request) {
  std::string node;
  for (size_t index = 0; index < request.options.size; ++index)
    if (const pjrt::Option &option = request.options.data[index];
        std::string(option.name.data, option.name.size) == "node_id")
      node = std::to_string(option.value.integer);
  pjrt::MakeError makeError = fail;
  pjrt::Put put{{}, {node.data(), 1}, {node.data(), 1}, &makeError, request.putContext};
  pjrt::Get get{{}, {node == "0" ? "1" : "0", 1}, 0, &makeError, request.getContext};
  pjrt::Find find{{}, {"2", 1}, &makeError, request.findContext};
  if (request.put(&put) || request.get(&get) || !request.find(&find) ||
      failure.code != pjrt::Code::NotFound)
    std::abort();
  std::fprintf(stderr, "node %s has met node %c\n", node.c_str(), get.value.data[0]);
  get.release(const_cast<char *>(get.value.data));
  return real.entries[pjrt::CreateClient::number](&request);
}

} // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" __attribute__((visibility("default"))) const void *GetPjrtApi() {
  void *library = ::dlopen(std::getenv("REAL_PLUGIN"), RTLD_NOW);
  own = real = *reinterpret_cast<const Table *(*)()>(::dlsym(library, "GetPjrtApi"))();
  std::string fault = std::getenv("PLUGIN_FAULT");
  replace<pjrt::DestroyError, keep>();
  replace<pjrt::MessageOf, giveMessage>();
  replace<pjrt::CodeOf, giveCode>();
  if (fault == "old")
    own.api.minor = 40;
  if (fault == "full")
    replace<pjrt::Execute, runOut>();
  if (fault == "later")
    replace<pjrt::Execute, runOutLater>();
  if (fault == "hosts")
    replace<pjrt::CreateClient, meet>();
  return &own;
}
