#include "base/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <string>
#include <system_error>
#include <utility>

namespace rlcore {
namespace {

[[noreturn]] void fail(const char* action) {
  throw std::system_error(errno, std::generic_category(), action);
}

int open_unnamed() {
#if defined(__linux__)
  return memfd_create("rlcore", MFD_CLOEXEC);
#else
  const std::string name = "/rlcore" + std::to_string(std::random_device{}());
  const int descriptor = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (descriptor >= 0) shm_unlink(name.c_str());
  return descriptor;
#endif
}

}  // namespace

SharedMemory::SharedMemory(int descriptor) : descriptor_(descriptor) {
  if (descriptor < 0) fail("opening shared memory");
}

SharedMemory SharedMemory::create(size_t bytes) {
  SharedMemory memory(open_unnamed());
  if (ftruncate(memory.descriptor_, static_cast<off_t>(bytes)) != 0) fail("sizing shared memory");
  memory.map(bytes);
  return memory;
}

SharedMemory SharedMemory::attach(int descriptor) {
  SharedMemory memory(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  struct stat status;
  if (fstat(memory.descriptor_, &status) != 0) fail("reading the size of shared memory");
  memory.map(static_cast<size_t>(status.st_size));
  return memory;
}

void SharedMemory::map(size_t bytes) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (address == MAP_FAILED) fail("mapping shared memory");
  data_ = static_cast<std::byte*>(address);
  size_ = bytes;
}

SharedMemory::SharedMemory(SharedMemory&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)),
      data_(std::exchange(other.data_, nullptr)),
      size_(other.size_) {}

SharedMemory::~SharedMemory() {
  if (data_) munmap(data_, size_);
  if (descriptor_ >= 0) close(descriptor_);
}

}  // namespace rlcore
