#pragma once

namespace rlcore {

// Starts a thread that kills this process's group once `parent` is no longer its parent, whatever
// the other threads are stuck in. The caller leads a process group of its own.
void die_with_parent(int parent);

}  // namespace rlcore
