#include "Encoding.h"
#include "Fields.h"
#include "acc/Support/Error.h"
#include "acc/Support/Hash.h"
#include "acc/Support/Version.h"

namespace acc::program {

static std::string sealOf(std::string_view bytes, std::string_view context) {
  return encode(hashBytes(bytes) ^ hashBytes(context));
}

std::string seal(std::string_view bytes, std::string_view context) {
  return sealOf(bytes, context).append(bytes);
}

std::optional<std::string_view> unseal(std::string_view sealed, std::string_view context) {
  std::string_view bytes = sealed.substr(std::min(sealed.size(), sizeof(uint64_t)));
  return sealed.starts_with(sealOf(bytes, context)) ? std::optional(bytes) : std::nullopt;
}

std::string serialize(const Program &program) { return seal(encode(program), buildId()); }

Program deserialize(std::string_view bytes) {
  std::optional<std::string_view> body = unseal(bytes, buildId());
  if (!body)
    throw InputError("the compiled program is damaged, or from another build of acc");
  Program program;
  decode(*body, program);
  return program;
}

} // namespace acc::program
