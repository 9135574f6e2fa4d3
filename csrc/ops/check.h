// Errors for bad arguments, which reach Python as RuntimeError, like torch's. Their text is built
// only when they happen.
#pragma once

#include <sstream>
#include <stdexcept>

namespace catfast {

template <class Error = std::runtime_error, class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace catfast

#define CATFAST_REQUIRE(condition, ...)             \
  do {                                              \
    if (!(condition)) ::catfast::fail(__VA_ARGS__); \
  } while (false)
