#pragma once

#include <cstddef>

namespace rlcore {

inline constexpr size_t kHugePage = 2 << 20;

// A mapping that has no name, so nothing is left of it once its last holder has gone. Another
// process joins through the descriptor.
class SharedMemory {
 public:
  // Zeroed. Pages are committed as they are touched, so the caller checks that `bytes` will fit.
  static SharedMemory create(size_t bytes);
  // Maps an existing one, or a file, which must be of this size. The caller keeps its descriptor.
  static SharedMemory attach(int descriptor, size_t bytes);

  SharedMemory(SharedMemory&& other) noexcept;
  ~SharedMemory();

  // Backs the huge page that holds `offset` now, in one piece if the kernel will. That spares
  // hundreds of page faults, and most TLB misses afterwards. Only a hint: it changes no contents.
  void commit(size_t offset) const;

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }
  int descriptor() const { return descriptor_; }

 private:
  explicit SharedMemory(int descriptor);
  void map(size_t bytes);

  int descriptor_;
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace rlcore
