// cp.async. The place that a copy goes to is garbage from its start until the thread waits for it.
#include "machine.hpp"

#include <cstring>

namespace emulator {
namespace {

void land(const Copy &copy) {
    memset(copy.to, 0, copy.bytes);
    memcpy(copy.to, copy.from, copy.bytes_read);
}

} // namespace

void start_copy(void *to, const void *from, int bytes, int bytes_read) {
    check_shared(to, bytes, bytes);
    if (bytes_read > 0) check_global_read(from, bytes_read, bytes);
    memset(to, GARBAGE, bytes);
    self->copies.start({to, from, bytes, bytes_read});
}

// The copies hold the phase open as one byte of TMA's would.
void arrive_after_copies(void *barrier) {
    deliver_through(barrier, {1, [entries = self->copies.entries] {
                                  for (const auto &entry : entries) land(entry.work);
                              }});
    self->copies.entries.clear();
    arrive_at_barrier(barrier, 1);
}

void commit_copies() { self->copies.commit(); }

void wait_for_copies(int pending) {
    const size_t due = self->copies.due(pending);
    for (size_t i = 0; i < due; ++i) land(self->copies.entries[i].work);
    self->copies.remove_first(due);
}

} // namespace emulator
