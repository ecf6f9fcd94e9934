#include "pjrt/Client.h"

#include "CompileOptions.pb.h"
#include "acc/Support/Environment.h"
#include "acc/Support/Json.h"
#include "acc/Support/Text.h"

#include <iostream>
#include <numeric>

namespace acc::runtime::pjrt {
namespace {

/// A plugin's machines meet in the job's store. It may wait for a key on one thread while it sets
/// another, so each request has its own connection.
template <typename Request>
abi::Error *useStore(Request *request) {
  auto fail = [&](abi::Code code, std::string_view reason) {
    return (*request->makeError)(code, reason.data(), reason.size());
  };
  try {
    std::unique_ptr<Store> store = static_cast<Store *>(request->context)->forAnotherThread();
    std::string key = "pjrt/plugin/" + stringOf(request->key);
    if constexpr (std::is_same_v<Request, abi::Put>) {
      store->set(key, stringOf(request->value));
      store->get(key); // So that it has arrived.
    } else {
      std::optional<std::string> value =
          std::is_same_v<Request, abi::Get> ? store->get(key) : store->find(key);
      if (!value)
        return fail(abi::Code::NotFound, key);
      char *copy = new char[value->size()];
      std::ranges::copy(*value, copy);
      request->value = {copy, value->size()};
      request->release = [](char *bytes) { delete[] bytes; };
    }
    return nullptr;
  } catch (const std::exception &error) {
    return fail(abi::Code::Unavailable, error.what());
  }
}

Json optionsOfUser() {
  Json options = Json::parse(environment("ACC_PJRT_OPTIONS").value_or("{}"), nullptr,
                             /*allow_exceptions=*/false);
  if (!options.is_object() ||
      std::ranges::any_of(options, [](const Json &x) { return x.is_structured() || x.is_null(); }))
    throw InputError(
        R"(ACC_PJRT_OPTIONS must be a flat JSON object, as in {"memory_fraction": 0.9})");
  return options;
}

/// They point into `given`.
std::vector<abi::Option> encode(const Json &given) {
  using Kind = abi::Option::Kind;
  std::vector<abi::Option> options;
  for (const auto &[name, value] : given.get_ref<const Json::object_t &>()) {
    abi::Option &option = options.emplace_back(abi::Option{.name = textOf(name)});
    if (value.is_string()) {
      const auto &word = value.get_ref<const std::string &>();
      option = {.name = option.name,
                .kind = Kind::Text,
                .value{.text = word.data()},
                .count = word.size()};
    } else if (value.is_boolean()) {
      option.kind = Kind::Flag;
      option.value.flag = value;
    } else if (value.is_number_float()) {
      option.kind = Kind::Real;
      option.value.real = value;
    } else {
      option.value.integer = value;
    }
  }
  return options;
}

abi::Type typeOf(const Tensor &tensor) {
  using D = program::DType;
  using T = abi::Type;
  static const std::map<D, T> types{{D::Bool, T::Bool}, {D::I32, T::I32},   {D::I64, T::I64},
                                    {D::F16, T::F16},   {D::BF16, T::BF16}, {D::F32, T::F32},
                                    {D::F64, T::F64}};
  return types.at(tensor.type);
}

} // namespace

Client::Client(const program::Program &program, const Placement &placement, Store *store) {
  Json options = optionsOfUser();
  int64_t machines = placement.machineOf.empty() ? 1 : std::ranges::max(placement.machineOf) + 1;
  if (machines > 1)
    table = store->forAnotherThread();
  // libtpu finds the other hosts of its slice by itself.
  if (machines > 1 && program.target != "tpu")
    options.update({{"node_id", placement.machineOf[placement.rank]}, {"num_nodes", machines}});
  create(encode(options));
  // Only the CPU's plugin takes this option, and only a client tells which plugin it is.
  if (platform == "cpu" && std::ssize(devices) != placement.localRanks) {
    options["cpu_device_count"] = placement.localRanks;
    create(encode(options));
  }

  if (std::ssize(devices) < placement.localRanks)
    throw InputError(text("this machine has ", placement.localRanks, " ranks, but ", pluginPath(),
                          " finds only ", devices.size(), ' ', platform, " devices; lower -n"));
  if (std::ssize(devices) > placement.localRanks && placement.rank == 0)
    std::cerr << text("note: the run uses ", placement.localRanks, " of this machine's ",
                      devices.size(), ' ', platform, " devices; -n sets the count\n");
  if (machines > 1 && ask<abi::AllDevicesOf>(client.get()).size == devices.size())
    throw InputError(
        text(pluginPath(),
             " does not see the devices of the other machines, so it can train on only one"));
  assignDevices(placement, store);
}

void Client::create(const std::vector<abi::Option> &options) {
  abi::CreateClient request{.options = {options.data(), options.size()}};
  if (table) {
    request.get = useStore<abi::Get>;
    request.put = useStore<abi::Put>;
    request.find = useStore<abi::Find>;
    request.getContext = request.putContext = request.findContext = table.get();
  }
  try {
    client.reset(call(request).client);
  } catch (const PluginError &error) {
    throw InputError(text(pluginPath(), " cannot open its devices: ", error.what()));
  }
  platform = stringOf(ask<abi::PlatformOf>(client.get()));
  auto [first, count] = ask<abi::OwnDevicesOf>(client.get());
  devices = {first, count};
}

void Client::assignDevices(const Placement &placement, Store *store) {
  auto keyOf = [](int64_t rank) { return text("pjrt/device of rank ", rank); };
  std::vector<int64_t> own;
  for (abi::Device *device : devices.first(placement.localRanks))
    own.push_back(ask<abi::IdOf>(ask<abi::DescriptionOf>(device)));
  if (!table) {
    assignment = own;
    return;
  }
  for (int64_t rank = 0, local = 0; rank < placement.ranks; ++rank)
    if (placement.machineOf[rank] == placement.machineOf[placement.rank])
      store->set(keyOf(rank), text(own[local++]));
  for (int64_t rank = 0; rank < placement.ranks; ++rank)
    assignment.push_back(std::stoll(store->get(keyOf(rank))));
}

Executable Client::compile(const program::Computation &computation) const {
  xla::CompileOptions options;
  xla::BuildOptions &build = *options.mutable_build();
  build.set_device(-1);
  build.set_replicas(std::ssize(assignment));
  build.set_partitions(1);
  build.mutable_assignment()->set_replicas(static_cast<int32_t>(assignment.size()));
  build.mutable_assignment()->set_partitions(1);
  build.mutable_assignment()->mutable_of_partition()->mutable_devices()->Add(assignment.begin(),
                                                                             assignment.end());
  // A cast must round, a maximum must pass NaN on, and a run must repeat bit for bit.
  auto set = [&](const char *name) {
    xla::Setting &setting = *options.add_settings();
    setting.set_name(name);
    return setting.mutable_value();
  };
  set("xla_allow_excess_precision")->set_flag(false);
  if (platform == "cpu")
    set("xla_cpu_enable_fast_min_max")->set_flag(false);
  if (platform == "cuda" || platform == "rocm")
    set("xla_gpu_deterministic_ops")->set_flag(true);
  // Otherwise XLA leaves products of bf16 to YNNPACK, which then declines the small ones.
  if (platform == "cpu" && computation.stablehlo.find("xbf16>") != std::string::npos)
    set("xla_cpu_experimental_ynn_fusion_type")->set_text("");
  std::string encoded = options.SerializeAsString();
  abi::Program program{.code = textOf(computation.stablehlo), .format = textOf("mlir")};
  return Executable(
      call(abi::Compile{.client = client.get(), .program = &program, .options = textOf(encoded)})
          .executable);
}

Buffer Client::upload(int64_t localRank, const Tensor &tensor, const std::byte *data) const {
  abi::Upload made = call(abi::Upload{.client = client.get(),
                                      .data = data,
                                      .type = typeOf(tensor),
                                      .shape = {tensor.shape.data(), tensor.shape.size()},
                                      .device = devices[localRank]});
  Event unneeded(made.done);
  return Buffer(made.buffer);
}

Event Client::download(const Buffer &buffer, const Tensor &tensor, std::byte *data) {
  // Without a layout, the host would get the device's.
  std::vector<int64_t> order(tensor.shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  abi::Layout rowMajor{.minorToMajor = {order.data(), order.size()}};
  return Event(call(abi::Download{.buffer = buffer.get(),
                                  .layout = &rowMajor,
                                  .data = data,
                                  .bytes = static_cast<size_t>(tensor.bytes())})
                   .done);
}

} // namespace acc::runtime::pjrt
