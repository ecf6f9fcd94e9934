// The launcher's store on a thread, for tests whose ranks are threads too.
#pragma once

#include "job/StoreClient.h"
#include "job/StoreServer.h"

#include <thread>

namespace acc::test {

class ServedStore {
public:
  uint16_t port() const { return server.port(); }

  runtime::StoreClient connect(int64_t rank,
                               std::chrono::seconds timeout = std::chrono::minutes(1)) const {
    return {server.port(), server.token(), rank, timeout};
  }

private:
  runtime::StoreServer server;
  std::jthread thread{[this](const std::stop_token &stop) {
    while (!stop.stop_requested())
      server.serve(std::chrono::milliseconds(10));
  }};
};

} // namespace acc::test
