#include "check.h"

int main() {
  for (const auto& [name, test] : registered_tests) {
    std::printf("%s\n", name);
    std::fflush(stdout);
    test();
  }
  std::printf("core: %zu passed, 0 failed\n", registered_tests.size());
}
