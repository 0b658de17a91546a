// Runs a grid on one CPU thread: block after block, each CUDA thread as a fiber.

#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

struct Position {
    unsigned x;
};

extern "C" {
Position threadIdx, blockIdx;
}

namespace {

constexpr int MOST_THREADS = 1024, STACK_BYTES = 64 << 10, FINISHED = 0, DIVERGED = -1;
constexpr int FAULTS[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};

struct Fiber {
    // Jumps make no system call, as swapping contexts would.
    jmp_buf start, parked;
    bool made;
    unsigned thread;
    int waits_at;  // the line of a barrier, or FINISHED
    alignas(64) char stack[STACK_BYTES];
} fibers[MOST_THREADS], *running;

jmp_buf scheduler;
sigjmp_buf rescue;
void (*kernel)(void**);
void** arguments;
int threads, started;
bool reversed;

// A fiber takes on thread after thread until one waits, so a kernel without barriers needs one.
void work() {
    _setjmp(running->start);
    while (started < threads) {
        threadIdx.x = running->thread = reversed ? threads - 1 - started : started;
        started++;
        kernel(arguments);
    }
    running->waits_at = FINISHED;
    _longjmp(scheduler, 1);
}

void begin(Fiber& fiber) {
    running = &fiber;
    if (_setjmp(scheduler)) return;
    if (fiber.made) _longjmp(fiber.start, 1);
    fiber.made = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = fiber.stack, context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, work, 0);
    setcontext(&context);
}

void resume(Fiber& fiber) {
    running = &fiber;
    threadIdx.x = fiber.thread;
    if (!_setjmp(scheduler)) _longjmp(fiber.parked, 1);
}

// False unless all threads pass the same barriers.
bool run_block() {
    int used = 0;
    for (started = 0; started < threads; used++) begin(fibers[used]);
    while (true) {
        const int line = fibers[0].waits_at;
        for (int i = 0; i < used; i++) {
            if (fibers[i].waits_at != line) return false;
        }
        if (line == FINISHED) return true;
        if (used < threads) return false;
        for (int i = 0; i < used; i++) resume(fibers[i]);
    }
}

int run_blocks(unsigned blocks, char* shared, char* shared_end) {
    if (const int signal = sigsetjmp(rescue, 1)) return signal;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = reversed ? blocks - 1 - block : block;
        memset(shared, 0xff, shared_end - shared);  // NaN, to show a read of what nobody wrote
        if (!run_block()) return DIVERGED;
    }
    return 0;
}

}  // namespace

extern "C" void barrier(int line) {
    running->waits_at = line;
    if (!_setjmp(running->parked)) _longjmp(scheduler, 1);
}

// 0, DIVERGED, or the signal that a guard page or a sanitizer raised.
extern "C" int run_grid(void (*run_thread)(void**), void** values, unsigned blocks, int block_size,
                        bool reverse, char* shared, char* shared_end) {
    kernel = run_thread, arguments = values, threads = block_size, reversed = reverse;
    struct sigaction ours = {}, theirs[NSIG];
    ours.sa_handler = [](int signal) { siglongjmp(rescue, signal); };
    for (int signal : FAULTS) sigaction(signal, &ours, &theirs[signal]);
    const int outcome = run_blocks(blocks, shared, shared_end);
    for (int signal : FAULTS) sigaction(signal, &theirs[signal], nullptr);
    return outcome;
}
