// The compiler of a running script. acc/Program/Requests.h has what it is asked.
#pragma once

namespace acc {

/// Answers on the socket that is standard input. The process ends as soon as the script closes it.
void serveScript();

} // namespace acc
