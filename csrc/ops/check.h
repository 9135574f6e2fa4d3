// Errors for bad arguments. Their text is built only when they happen.
#pragma once

#include <sstream>
#include <stdexcept>

namespace catfast {

template <class... Parts>
[[noreturn]] __attribute__((noinline, cold)) void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

}  // namespace catfast

#define CATFAST_REQUIRE(condition, ...)             \
  do {                                              \
    if (!(condition)) ::catfast::fail(__VA_ARGS__); \
  } while (false)
