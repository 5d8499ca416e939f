// A minimal harness for the tests that run under sanitizers.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

inline std::vector<std::pair<const char*, void (*)()>> registered_tests;

#define TEST(name)                                                                         \
  static void name();                                                                      \
  static const bool name##_registered = (registered_tests.push_back({#name, name}), true); \
  static void name()

#define CHECK(condition)                                                         \
  do {                                                                           \
    if (condition) break;                                                        \
    std::fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
    std::abort();                                                                \
  } while (false)
