#include "base/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "base/table.h"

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

SharedMemory SharedMemory::attach(int descriptor, size_t bytes) {
  SharedMemory memory(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  struct stat status;
  if (fstat(memory.descriptor_, &status) != 0) fail("reading the size of shared memory");
  if (static_cast<size_t>(status.st_size) != bytes)
    throw std::invalid_argument("the shared memory is not of the size expected");
  memory.map(bytes);
  return memory;
}

void SharedMemory::map(size_t bytes) {
  // Huge pages need an aligned address, so this maps into a larger reservation and trims that.
  const size_t mapped = round_up(bytes, static_cast<size_t>(getpagesize()));
  void* reserved = mmap(nullptr, mapped + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (reserved == MAP_FAILED) fail("mapping shared memory");
  const auto address = reinterpret_cast<uintptr_t>(reserved);
  const size_t lead = round_up(address, kHugePage) - address;
  data_ = static_cast<std::byte*>(reserved) + lead;
  size_ = bytes;
  if (lead > 0) munmap(reserved, lead);
  munmap(data_ + mapped, kHugePage - lead);
  if (mmap(data_, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor_, 0) ==
      MAP_FAILED) {
    fail("mapping shared memory");
  }
}

void SharedMemory::commit([[maybe_unused]] size_t offset) const {
#if defined(__linux__)
  // Linux 5.14 and 6.1 added these, and older C libraries lack their names.
  constexpr int kPopulateWrite = 23, kCollapse = 25;
  const size_t start = offset / kHugePage * kHugePage;
  if (start + kHugePage > size_) return;
  // A range with no page at all is not collapsed.
  madvise(data_ + start, 1, kPopulateWrite);
  if (madvise(data_ + start, kHugePage, kCollapse) != 0)
    madvise(data_ + start, kHugePage, kPopulateWrite);
#endif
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
