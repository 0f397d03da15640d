// Finds races and overruns in a twin that runs on the host.
//
// g++ compiles the twins with -fsanitize=thread,bounds,alignment, which calls a hook before every memory access, and
// this file stands in for the sanitizers' runtime. Twins have no barriers, so two conflicting accesses by different
// threads are a race in whichever order they happen to run. Two kinds of conflict are allowed: those in which both
// accesses are atomic or volatile, and those in which both threads leave the same value.
#include <setjmp.h>
#include <stdint.h>
#include <string.h>

#include <vector>

// The thread that made an access of some kind to an element: its number from 1, NOBODY, or SEVERAL.
using Thread = uint32_t;
constexpr Thread NOBODY = 0, SEVERAL = ~0u;
struct History {
    Thread read, write, volatile_read, volatile_write;
};

// These three mirror the definitions in access_checker.py.
struct Buffer {
    uintptr_t start, size, element_shift;
    History* history;  // Null if the twin cannot write to the buffer.
};
enum Kind : int64_t { NO_FAULT, OUTSIDE, RACE, LOCAL_INDEX, MISALIGNED };
struct Fault {
    Kind kind;
    int64_t address, thread, other_thread, is_write, line;
    const char* file;
};

extern char __ehdr_start[], _end[];  // The linker's bounds of this library, which holds the twins' constants.

namespace {

struct Overwrite {
    uintptr_t address;
    uint64_t value, size;
    Thread other;
};

const Buffer *buffers, *buffers_end, *latest;
uintptr_t stack_top;
Thread thread;
Fault* fault;
jmp_buf stop;
std::vector<Overwrite> overwrites;

[[noreturn]] void fail(Kind kind, uintptr_t address, bool is_write, Thread other = NOBODY) {
    fault->kind = kind;
    fault->address = address;
    fault->thread = thread;
    fault->other_thread = other == SEVERAL ? 0 : other;
    fault->is_write = is_write;
    longjmp(stop, 1);
}

inline bool holds(const Buffer* buffer, uintptr_t address, uintptr_t size) {
    return address - buffer->start < buffer->size && address + size <= buffer->start + buffer->size;
}

inline bool is_other(Thread earlier) { return earlier != NOBODY && earlier != thread; }

template <bool IS_WRITE, bool IS_VOLATILE> inline void note(History& history, uintptr_t address, uintptr_t size) {
    const auto refuse = [&](Thread earlier) {
        if (is_other(earlier)) fail(RACE, address, IS_WRITE, earlier);
    };
    if (IS_WRITE) refuse(history.read);
    if (IS_WRITE && !IS_VOLATILE) refuse(history.volatile_read);
    if (!IS_VOLATILE) refuse(history.volatile_write);
    if (!IS_WRITE || IS_VOLATILE) {
        refuse(history.write);
    } else if (is_other(history.write)) {  // The new value is not known yet, so it is compared when the thread ends.
        overwrites.push_back({address, 0, size, history.write});
        memcpy(&overwrites.back().value, reinterpret_cast<void*>(address), size);
    }
    Thread& own = IS_VOLATILE ? (IS_WRITE ? history.volatile_write : history.volatile_read)
                              : (IS_WRITE ? history.write : history.read);
    own = is_other(own) ? SEVERAL : thread;
}

template <bool IS_WRITE, bool IS_VOLATILE> inline void access(uintptr_t address, uintptr_t size) {
    const char here = 0;
    if (address > uintptr_t(&here) && address < stack_top) return;
    if (!holds(latest, address, size)) {
        if (address >= uintptr_t(__ehdr_start) && address < uintptr_t(_end)) return;
        for (latest = buffers; !holds(latest, address, size);) {
            if (++latest == buffers_end) fail(OUTSIDE, address, IS_WRITE);
        }
    }
    if (!latest->history) {
        if (IS_WRITE) fail(OUTSIDE, address, IS_WRITE);
        return;
    }
    const uintptr_t shift = latest->element_shift, offset = address - latest->start;
    for (uintptr_t element = offset >> shift; element <= (offset + size - 1) >> shift; ++element) {
        note<IS_WRITE, IS_VOLATILE>(latest->history[element], latest->start + (element << shift), 1 << shift);
    }
}

// The sanitizer's description of a check begins with its place in the source.
struct Place {
    const char* file;
    uint32_t line;
};

[[noreturn]] void fail_at(Kind kind, const Place* place, uintptr_t value) {
    fault->file = place->file;
    fault->line = place->line;
    fail(kind, value, false);
}

}  // namespace

// Calls `run_thread` for each of `order`, and stops at the first fault.
extern "C" __attribute__((visibility("default"))) void run_checked(
    void (*run_thread)(uint32_t, uint32_t, uint32_t, void**), uint32_t blocks, uint32_t block_size,
    const uint32_t* order, void** arguments, const Buffer* first, uint32_t buffer_count, Fault* result) {
    buffers = latest = first;
    buffers_end = first + buffer_count;
    fault = result;
    stack_top = uintptr_t(__builtin_frame_address(0));
    overwrites.clear();
#ifdef __SSE2__
    // CuPy compiles with -ftz=true, so denormal inputs and results are zero.
    const unsigned int control = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(control | 0x8040);
#endif
    if (!setjmp(stop)) {
        for (uint32_t place = 0; place < blocks * block_size; ++place) {
            thread = order[place] + 1;
            run_thread(order[place], blocks, block_size, arguments);
            for (const Overwrite& each : overwrites) {
                if (memcmp(&each.value, reinterpret_cast<void*>(each.address), each.size)) {
                    fail(RACE, each.address, true, each.other);
                }
            }
            overwrites.clear();
        }
    }
#ifdef __SSE2__
    __builtin_ia32_ldmxcsr(control);
#endif
}

#define HOOKS(SIZE)                                                                        \
    void __tsan_read##SIZE(uintptr_t at) { access<false, false>(at, SIZE); }               \
    void __tsan_write##SIZE(uintptr_t at) { access<true, false>(at, SIZE); }               \
    void __tsan_volatile_read##SIZE(uintptr_t at) { access<false, true>(at, SIZE); }       \
    void __tsan_volatile_write##SIZE(uintptr_t at) { access<true, true>(at, SIZE); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(uintptr_t at, uintptr_t size) { access<false, false>(at, size); }
void __tsan_write_range(uintptr_t at, uintptr_t size) { access<true, false>(at, size); }
void __tsan_init() {}
void __ubsan_handle_out_of_bounds_abort(const Place* place, uintptr_t index) { fail_at(LOCAL_INDEX, place, index); }
void __ubsan_handle_type_mismatch_v1_abort(const Place* place, uintptr_t at) { fail_at(MISALIGNED, place, at); }
}
