#include "acc/Support/Error.h"

#include "acc/Support/Text.h"

#include <iostream>
#include <new>

namespace acc {

int runTool(std::string_view tool, const std::function<int()> &body) {
  auto fail = [&](std::string_view message, int status) {
    // One write, so that the line stays whole when several processes share the stream.
    std::cerr << text(tool, ": error: ", message, '\n');
    return status;
  };
  try {
    return body();
  } catch (const InputError &error) {
    return fail(error.what(), exitInputError);
  } catch (const std::bad_alloc &) {
    return fail("out of memory", exitRunError);
  } catch (const std::exception &error) {
    return fail(error.what(), exitRunError);
  }
}

} // namespace acc
