#include "Translation.h"

#include "acc/Support/Error.h"
#include "acc/Support/Text.h"

#include <algorithm>

namespace acc::config {

void Translation::dismiss(const Sources &sources, const std::string &reason) {
  for (Entry *entry : sources)
    if (entry)
      entry->dismissal = reason;
}

void Translation::set(const std::string &flag, const std::string &value, const Sources &sources) {
  auto found = given.find(flag);
  if (found == given.end())
    settings.own.push_back({flag, value, originsOf(sources)});
  else if (found->second != value)
    dismiss(sources, flag + " overrides it");
}

/// Whether a program that was compiled with `had` is what `asked` would give.
static bool amountsTo(const std::string &flag, const std::string &asked, const std::string &had) {
  if (flag == "--strategy" && (asked == "single" || asked == "ddp"))
    return had == "single" || had == "ddp";
  if (flag != "--mesh")
    return asked == had;
  std::istringstream axes(asked);
  for (std::string axis; std::getline(axes, axis, ',');)
    if (text(',', had, ',').find(text(',', axis, ',')) == std::string::npos)
      return false;
  return true;
}

void Translation::compare(const std::string &flag, const std::string &value,
                          const Sources &sources) {
  auto had = compiled.find(flag);
  if (had != compiled.end() && amountsTo(flag, value, had->second))
    return;
  std::string message =
      text(originsOf(sources), " asks for ", Setting{flag, value}.word(),
           ", but the executable was compiled ",
           had == compiled.end() ? "without it" : "with " + Setting{flag, had->second}.word(),
           "; give that to acc-compile");
  // A file also holds what the launcher needs, so it may well differ from the compiler's flags.
  if (std::ranges::any_of(sources, [](Entry *entry) { return entry && entry->isFlag(); }))
    throw InputError(message);
  settings.warnings.push_back(message);
}

void Translation::compileWith(const std::string &flag, const std::string &value,
                              const Sources &sources) {
  if (subject == Subject::Executable)
    compare(flag, value, sources);
  else
    set(flag, value, sources);
}

void Translation::launchWith(const std::string &flag, const std::string &value,
                             const Sources &sources) {
  if (subject == Subject::ModelFile)
    dismiss(sources, "it is for acc-launch, which takes the same files and flags");
  else
    set(flag, value, sources);
}

void Translation::runWith(const std::string &flag, const std::string &value,
                          const Sources &sources) {
  if (valueOf("--inference"))
    dismiss(sources, "an --inference program does not train");
  else
    settings.run.push_back({flag, value, originsOf(sources)});
}

void Translation::setVariable(const std::string &name, const std::string &value,
                              const Sources &sources) {
  settings.variables.push_back({name, value, originsOf(sources)});
}

std::optional<std::string> Translation::valueOf(const std::string &flag) const {
  const FlagValues &fixed = subject == Subject::Executable ? compiled : given;
  if (auto found = fixed.find(flag); found != fixed.end())
    return found->second;
  auto found = std::ranges::find(settings.own, flag, &Setting::name);
  return found == settings.own.end() ? std::nullopt : std::optional(found->value);
}

} // namespace acc::config
