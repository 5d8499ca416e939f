// The threads that all kernels share.
#pragma once

#include <cstddef>
#include <functional>

namespace rlcore {

// The most threads that a kernel may use, the caller included: the process's default, and the
// calling thread's own limit, for which 0 is none. The exchange gives the limit that it replaced.
void set_kernel_threads(size_t threads);
size_t exchange_own_kernel_threads(size_t threads);
size_t kernel_threads();

// Calls job(j) for each j below `jobs`, on several threads if `multiply_adds`, the work in all, is
// enough to gain from that. Results must not depend on which thread runs a job. If another thread
// is using the kernels' threads, the caller does all the jobs itself.
void for_each_job(size_t jobs, size_t multiply_adds, const std::function<void(size_t)>& job);

}  // namespace rlcore
