#include "serve/Controller.h"

#include "acc/Program/Binding.h"
#include "acc/Program/Isolation.h"
#include "acc/Support/Hash.h"
#include "serve/Inputs.h"

#include <bit>
#include <cmath>

namespace acc::runtime {

using program::Function;
using request::Attachments;
using request::Handle;
using request::Reply;

/// A function stays ready for this many placements of its state.
constexpr size_t keptBindings = 6;
/// Two of this size fit in a socket, with their early results, so rank 0 can leave them and go on.
constexpr int64_t largestWaitingFetch = 24 << 10;

static std::span<const std::byte> bytesOf(std::string_view text) {
  return std::as_bytes(std::span(text));
}

Controller::Controller(std::vector<RemoteRank> given, const std::vector<program::MeshAxis> &mesh,
                       bool profiles)
    : ranks(std::move(given)), mesh(mesh), profiles(profiles), tensors(ranks, mesh) {}

void Controller::serve(const Connection &script) {
  request::Server server(script);
  server.on<request::Load>(
      [&](const auto &asked, auto &parts) { return load(asked.function, parts.at(0)); });
  server.on<request::Write>([&](const auto &asked, auto &parts) { return write(asked, parts); });
  server.on<request::Read>([&](const auto &asked, auto &) {
    awaitAll();
    Reply reply{{{"type", program::name(tensors.typeOf(asked.tensor))}}};
    reply.attachments.push_back(tensors.read(asked.tensor));
    return reply;
  });
  server.on<request::Call>(
      [&](const auto &asked, auto &parts) { return call(asked, std::move(parts)); });
  server.on<request::Finish>([&](const auto &, auto &) { return finishOldest(); });
  server.on<request::Peek>([&](const auto &, auto &) { return peekOldest(); });
  server.on<request::Observe>([&](const auto &asked, auto &) { return observe(asked.starts); });
  server.on<request::Free>([](const auto &, auto &) { return Reply(); });
  server.on<request::Save>([&](const auto &asked, auto &) {
    awaitAll();
    return Reply{.attachments = {tensors.save(asked.snapshot)}};
  });
  server.on<request::Restore>([&](const auto &asked, auto &parts) {
    return tensors.restore(asked.snapshot, parts.at(0)), Reply();
  });
  server.on<request::Log>([&](const auto &asked, auto &) { return log(asked), Reply(); });
  server.on<request::Profile>([&](const auto &asked, auto &) {
    awaitAll();
    tellAll({Command::Profile}, asked.trace);
    Reply reply;
    for (const RemoteRank &rank : ranks)
      reply.body.emplace("report", rank.receive());
    return reply;
  });
  for (;;)
    server.answerNext([&](const Json &body) { beforeRequest(body); });
}

void Controller::beforeRequest(const Json &body) {
  // Nothing may follow a call that might have to be repeated.
  if (!running.empty())
    if (const Function &last = *running.back().loaded->program.train;
        last.skippedSteps || last.fetch.bytes > largestWaitingFetch)
      awaitAll();
  for (Handle handle : body.value("free", std::vector<Handle>())) {
    tensors.free(handle);
    if (functions.contains(handle) && !profiles)
      unload(handle);
  }
}

void Controller::tellAll(const Command &command, std::string_view payload) const {
  for (const RemoteRank &rank : ranks)
    rank.queue(command, bytesOf(payload));
  std::ranges::for_each(ranks, &RemoteRank::flush);
}

//===--- Functions and tensors ----------------------------------------------------------------===//

Reply Controller::load(Handle function, const std::string &bytes) {
  auto loaded = std::make_shared<Loaded>(program::deserialize(bytes));
  const program::Program &all = loaded->program;
  for (int64_t rank = 0; rank < std::ssize(ranks);
       rank += std::ssize(ranks) / program::countStages(mesh)) {
    const program::Program &stage = all.ofRank(rank);
    Functions both{&*stage.train, stage.prepare ? &*stage.prepare : &*stage.train};
    // A GPU first tries each call out by itself, with stand-ins for the script's tensors.
    int64_t ofTrial = all.samples.empty() ? 0 : program::isolationBytes(*stage.train, mesh);
    loaded->work.emplace_back(std::max(arenaBytes(both), ofTrial), hostBytes(both));
    if (stage.prepare)
      loaded->copiedSlots.merge(program::stateUsedBy(*stage.prepare));
  }
  functions[function] = loaded;
  try {
    keepRoomForWork();
  } catch (const InputError &) {
    functions.erase(function);
    keepRoomForWork();
    throw;
  }
  awaitAll();
  prepared.clear();
  tellAll({Command::Load, function}, bytes);
  Json refusals = Json::object();
  for (const RemoteRank &rank : ranks)
    refusals.update(Json::parse(rank.receive()));
  if (!refusals.empty())
    unload(function);
  return {{{"refusals", refusals}}};
}

void Controller::unload(Handle function) {
  for (auto entry = functions.extract(function); const Binding &binding : entry.mapped()->bindings)
    tellAll({.kind = Command::Unbind, .binding = binding.number});
  tellAll({Command::Unload, function});
  keepRoomForWork();
}

void Controller::keepRoomForWork() {
  for (int64_t stage = 0; stage < program::countStages(mesh); ++stage) {
    int64_t arena = 0;
    int64_t host = 0;
    for (const auto &[handle, loaded] : functions) {
      arena = std::max(arena, loaded->work[stage].first);
      host = std::max(host, loaded->work[stage].second);
    }
    tensors.keepForWork(stage, arena, host);
  }
}

Reply Controller::write(const request::Write &request, const Attachments &elements) {
  tensors.create(request.tensor, functions.at(request.function)->program.state.at(request.slot));
  if (!request.file.is_null()) {
    awaitAll();
    return {{{"is_read", tensors.fill(request)}}};
  }
  if (elements.empty())
    tensors.clear(request.tensor);
  else
    tensors.write(request.tensor, elements.front());
  return {};
}

//===--- Calls --------------------------------------------------------------------------------===//

Reply Controller::call(const request::Call &request, Attachments inputs) {
  std::shared_ptr<const Loaded> loaded = functions.at(request.function);
  const Function &first = *loaded->program.train;
  for (size_t index = 0; index < first.inputs.size(); ++index)
    if (std::optional<std::string> fault = findBadIndex(first.inputs[index], inputs.at(index)))
      return {{{"fault", *fault}}};
  std::vector<Handle> state = placeState(*loaded, request.tensors);

  Scalars scalars{{{"loss_scale", usualLossScale}, {"loss_scale_window", usualLossScaleWindow}},
                  request.scalars};
  for (const auto &[name, bits] : request.scalars)
    scalars.reals[name] = std::bit_cast<double>(bits);
  std::vector<Handle> copied{request.function};
  for (int64_t slot : loaded->copiedSlots)
    copied.push_back(state[slot]);
  Command::Kind kind =
      std::exchange(prepared, copied) == copied ? Command::Call : Command::PrepareAndCall;
  running.push_back({loaded, 0, std::move(inputs), std::move(scalars)});
  // The script need not wait for all that grows with the ranks.
  return {.afterwards = [this, function = request.function, state = std::move(state), kind] {
    running.back().binding = bind(function, state);
    start(running.back(), kind);
  }};
}

/// The run's own state, such as the loss scale, has a negative handle that outlives the ranks.
static Handle handleOfRunState(const std::string &name) {
  return -1 - static_cast<Handle>(hashBytes(name) >> 2);
}

std::vector<Handle> Controller::placeState(const Loaded &loaded, std::vector<Handle> given) {
  const std::vector<program::State> &slots = loaded.program.state;
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    const program::State &wanted = slots[slot];
    bool isOfRun = wanted.name.starts_with(program::runStatePrefix);
    if (isOfRun)
      given.at(slot) = handleOfRunState(wanted.name);
    if (tensors.liesAs(given.at(slot), wanted))
      continue;
    if (tensors.contains(given[slot])) {
      awaitAll();
      tensors.reshard(given[slot], wanted);
      continue;
    }
    tensors.create(given[slot], wanted);
    if (isOfRun)
      tensors.clear(given[slot]);
  }
  return given;
}

int64_t Controller::bind(Handle function, std::span<const Handle> state) {
  std::vector<program::Address> addresses;
  for (int64_t stage = 0; stage < program::countStages(mesh); ++stage)
    for (Handle handle : state)
      addresses.push_back(tensors.addressOf(handle, stage));
  const Loaded &loaded = *functions.at(function);
  std::list<Binding> &bindings = functions.at(function)->bindings;
  if (auto found = std::ranges::find(bindings, addresses, &Binding::addresses);
      found != bindings.end()) {
    bindings.splice(bindings.begin(), bindings, found);
    return found->number;
  }
  if (bindings.size() == keptBindings && !profiles) {
    tellAll({.kind = Command::Unbind, .binding = bindings.back().number});
    bindings.pop_back();
  }
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank)
    ranks[rank].queue({Command::Bind, function, bindingsMade},
                      std::as_bytes(std::span(addresses).subspan(
                          loaded.program.stageOf(rank) * state.size(), state.size())));
  return bindings.emplace_front(bindingsMade++, std::move(addresses)).number;
}

void Controller::start(const RunningCall &call, Command::Kind kind) const {
  Scalars scalars = call.scalars;
  std::string feed;
  for (int64_t rank = 0; rank < std::ssize(ranks); ++rank) {
    const Function &function = *call.loaded->program.ofRank(rank).train;
    feed.assign(function.feed.bytes, '\0');
    for (auto elements = call.inputs.begin(); const program::Input &input : function.inputs)
      copyOwnRows(input, function.batch.microBatches, *elements++, mesh, rank,
                  &feed[input.offset - function.feed.offset]);
    scalars.writeTo(std::as_writable_bytes(std::span(feed)), function, mesh, rank);
    ranks[rank].queue({.kind = kind, .binding = call.binding}, bytesOf(feed));
  }
  std::ranges::for_each(ranks, &RemoteRank::flush);
}

void Controller::awaitEarly(RunningCall &call) const {
  if (call.loaded->program.train->early && !call.early)
    call.early = ranks.front().receive();
}

/// A script does not expect a step to be skipped, so one that overflows runs again, at the smaller
/// scale that it has left.
void Controller::await(RunningCall &call) const {
  while (!call.fetched) {
    awaitEarly(call);
    std::string fetched = ranks.front().receive();
    if (Fetched(*call.loaded->program.train, bytesOf(fetched)).result("skipped") == 0) {
      call.fetched = std::move(fetched);
    } else {
      call.early.reset();
      start(call, Command::Call);
    }
  }
}

void Controller::awaitAll() {
  for (RunningCall &call : running)
    await(call);
}

static Reply replyWith(const Function &function, size_t results, const std::string &fetched) {
  Reply reply;
  if (std::optional<std::string_view> fault = Fetched(function, bytesOf(fetched)).fault())
    reply.body["fault"] = *fault;
  for (const program::Scalar &result : std::span(function.results).first(results))
    reply.attachments.push_back(fetched.substr(result.offset - function.fetch.offset,
                                               result.count * program::byteSize(result.type)));
  return reply;
}

Reply Controller::peekOldest() {
  RunningCall &call = running.at(0);
  awaitEarly(call);
  const Function &function = *call.loaded->program.train;
  return replyWith(function, function.early.value().count, call.early.value());
}

Reply Controller::finishOldest() {
  RunningCall call = std::move(running.at(0));
  running.pop_front();
  await(call);
  const Function &function = *call.loaded->program.train;
  return replyWith(function, function.results.size(), *call.fetched);
}

Reply Controller::observe(bool starts) {
  awaitAll();
  tellAll({starts ? Command::StartObserving : Command::StopObserving});
  Reply reply;
  if (!starts)
    for (const RemoteRank &rank : ranks)
      reply.attachments.push_back(rank.receive());
  return reply;
}

void Controller::log(const request::Log &request) {
  bool isNew = metricsFolder != request.folder;
  if (isNew) {
    metrics.emplace(request.folder);
    metricsFolder = request.folder;
  }
  if (request.step == 1)
    keepEarlierLog(request.folder);
  if (request.step == 1 || isNew) // The ranks before these may have logged the step, and then died.
    metrics->keepUpTo(request.step - 1);
  auto number = [](const Json &value) { return value.is_null() ? NAN : value.get<double>(); };
  metrics->add({request.step, static_cast<float>(number(request.loss)),
                static_cast<float>(number(request.grad_norm)),
                std::chrono::duration<double>(request.seconds)},
               number(request.lr));
}

} // namespace acc::runtime
