// The shared library that drives the devices. A process has one, and never unloads it.
#pragma once

#include "acc/Program/Program.h"
#include "acc/Support/Error.h"
#include "pjrt/Abi.h"

#include <memory>

namespace acc::runtime::pjrt {

class PluginError : public RunError {
public:
  PluginError(const std::string &message, abi::Code code) : RunError(message), code(code) {}
  abi::Code code;
};

/// Loads the one that the program asks for, unless that is done. Throws InputError.
void loadPlugin(const program::Program &program);
const std::string &pluginPath();

abi::Error *callUnchecked(int number, void *arguments);
/// Throws PluginError, unless it is null.
void check(abi::Error *error);

/// Returns the arguments, as the plugin has filled them in. Throws PluginError.
template <typename Arguments>
Arguments call(Arguments arguments) {
  arguments.header.size = sizeof arguments;
  check(callUnchecked(Arguments::number, &arguments));
  return arguments;
}

template <typename Query>
auto ask(auto *subject) {
  return call(Query{.subject = subject}).answer;
}

template <typename Destroy>
struct Destroyer {
  void operator()(auto *handle) const {
    Destroy arguments{{sizeof(Destroy)}, handle};
    callUnchecked(Destroy::number, &arguments);
  }
};
using Event = std::unique_ptr<abi::Event, Destroyer<abi::DestroyEvent>>;
using Buffer = std::unique_ptr<abi::Buffer, Destroyer<abi::DestroyBuffer>>;
using Executable = std::unique_ptr<abi::Executable, Destroyer<abi::DestroyExecutable>>;

inline void await(const Event &event) { call(abi::Await{.event = event.get()}); }

inline abi::Text textOf(std::string_view view) { return {view.data(), view.size()}; }
inline std::string stringOf(abi::Text text) { return {text.data, text.size}; }

} // namespace acc::runtime::pjrt
