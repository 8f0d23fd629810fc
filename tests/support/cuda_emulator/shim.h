// Lets g++ compile the CUDA sources, and runs a launch one block after another, or all blocks at once if the launch
// is cooperative.
//
// As a library, a block's threads are fibres that yield at each barrier. With PROGRAM defined, the launch is read
// from standard input and each array is allocated separately, for the sanitizers. With REAL_THREADS as well, the
// threads are POSIX threads.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include <type_traits>
#include <utility>

#define __device__
#define __global__
#define __shared__ thread_local
#define __forceinline__ inline
#define __align__(bytes)
#define __launch_bounds__(threads)
#define __syncthreads() shim::wait_at_barrier(__LINE__)
#define __NV_ATOMIC_ACQUIRE __ATOMIC_ACQUIRE
#define __NV_ATOMIC_RELEASE __ATOMIC_RELEASE
#define __nv_atomic_fetch_add(address, value, order, scope) __atomic_fetch_add(address, value, order)
#define __nv_atomic_load_n(address, order, scope) (usleep(100), __atomic_load_n(address, order))
#define shared_memory (*shared_address)

struct Index {
    unsigned x;
};
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;
thread_local unsigned char (*shared_address)[];

namespace shim {

const int MAX_THREADS = 512, MAX_CONCURRENT_BLOCKS = 8, STACK_BYTES = 1 << 16;
static void (*body)(void**);
static void** arguments;
static bool diverged, is_cooperative;

// Calls function(index) for each index below `count`, on a POSIX thread each.
template <class F> void run_concurrently(unsigned count, F function) {
    struct Call {
        F* function;
        unsigned index;
        pthread_t thread;
    } calls[MAX_THREADS];
    auto start = [](void* call) -> void* { return (*((Call*)call)->function)(((Call*)call)->index), nullptr; };
    for (unsigned k = 0; k < count; k++) calls[k] = {&function, k}, pthread_create(&calls[k].thread, 0, start, calls + k);
    for (unsigned k = 0; k < count; k++) pthread_join(calls[k].thread, nullptr);
}

#ifdef REAL_THREADS
// Two barriers alternate. With one, ThreadSanitizer would order a thread that wakes late after all those that have
// already reached the next barrier, and would miss their races.
static thread_local pthread_barrier_t* barriers;
static thread_local int barrier_index;

static void wait_at_barrier(int) { pthread_barrier_wait(&barriers[barrier_index ^= 1]); }

static void run_block() {
    pthread_barrier_t handles[2];
    for (auto& handle : handles) pthread_barrier_init(&handle, nullptr, blockDim.x);
    run_concurrently(blockDim.x, [&handles, block = blockIdx, memory = shared_address](unsigned t) {
        threadIdx.x = t, blockIdx = block, shared_address = memory, barriers = handles;
        body(arguments);
    });
    for (auto& handle : handles) pthread_barrier_destroy(&handle);
}
#else
static thread_local ucontext_t scheduler;
static thread_local int barrier_line;   // the source line of the barrier reached, or 0 at the kernel's end
static thread_local bool barrier_free;  // the first thread reached no barrier, so the others run without fibres
static struct Fibre {
    ucontext_t context;
    char stack[STACK_BYTES];
} all_fibres[MAX_CONCURRENT_BLOCKS][MAX_THREADS];
static thread_local Fibre* fibres;

static void wait_at_barrier(int line) {
    barrier_line = line;
    if (barrier_free) diverged = true;
    else swapcontext(&fibres[threadIdx.x].context, &scheduler);
}

static void run_block() {
    fibres = all_fibres[is_cooperative ? blockIdx.x : 0];
    for (int round = 0, line = -1; line && !diverged; round++) {
        barrier_free = false;
        for (unsigned position = 0; position < blockDim.x; position++) {
            const unsigned t = threadIdx.x = round % 3 == 1 ? blockDim.x - 1 - position : position;
            if (barrier_free) {
                body(arguments);
                continue;
            }
            ucontext_t* context = &fibres[t].context;
            if (round == 0) {
                getcontext(context);
                context->uc_stack = {fibres[t].stack, 0, STACK_BYTES}, context->uc_link = &scheduler;
                makecontext(context, [] { body(arguments), barrier_line = 0; }, 0);
            }
            swapcontext(&scheduler, context);
            if (position == 0) line = barrier_line, barrier_free = round == 0 && line == 0;
            if (barrier_line != line) diverged = true;
        }
    }
}
#endif

// Returns whether all threads of each block reached the same barriers.
static bool launch(void (*kernel)(void**), unsigned blocks, unsigned threads, size_t shared_bytes, bool cooperative,
                   void** values) {
    body = kernel, arguments = values, gridDim.x = blocks, blockDim.x = threads, diverged = false;
    is_cooperative = cooperative;
    auto start_block = [=](unsigned index) {
        void* memory = memset(malloc(shared_bytes), 0xFF, shared_bytes);  // NaN, or -1
        blockIdx.x = index, shared_address = decltype(shared_address)(memory);
        run_block();
        free(memory);
    };
    if (cooperative) run_concurrently(blocks, start_block);
    else for (unsigned index = 0; index < blocks; index++) start_block(index);
    return !diverged;
}

template <class... A, size_t... K> void unpack(void (*kernel)(A...), void** values, std::index_sequence<K...>) {
    kernel(*static_cast<A*>(values[K])...);
}
template <class... A> void call(void (*kernel)(A...), void** values) {
    unpack(kernel, values, std::index_sequence_for<A...>());
}

// Writes a parameter's NumPy type code, such as "i4" or "*f8". A struct must consist of 64-bit integers.
template <class A> int write_type_code(char* text) {
    typedef std::remove_pointer_t<A> T;
    const int size = std::is_class_v<T> ? 8 : sizeof(T);
    return sprintf(text, "%s%c%d ", std::is_pointer_v<A> ? "*" : "", std::is_floating_point_v<T> ? 'f' : 'i', size);
}
template <class... A> void write_signature(void (*)(A...), char* text) { ((text += write_type_code<A>(text)), ...); }

#ifdef PROGRAM
static long long read_int64() {
    long long value;
    if (fread(&value, 8, 1, stdin) != 1) abort();
    return value;
}

// Reads blocks, threads, shared bytes, the cooperative flag and the count of arguments; then -1 and a value, or a size
// and an array's bytes, for each. Writes the arrays back.
static int replay(void (*kernel)(void**)) {
    const long long blocks = read_int64(), threads = read_int64(), shared_bytes = read_int64();
    const long long cooperative = read_int64(), count = read_int64();
    long long sizes[32], values[32];
    void* pointers[32];
    for (int k = 0; k < count; k++) {
        pointers[k] = &values[k];
        values[k] = (sizes[k] = read_int64()) < 0 ? read_int64() : (long long)malloc(sizes[k]);
        if (sizes[k] > 0 && fread((void*)values[k], sizes[k], 1, stdin) != 1) abort();
    }
    const bool barriers_match = launch(kernel, blocks, threads, shared_bytes, cooperative, pointers);
    for (int k = 0; k < count; k++)
        if (sizes[k] >= 0) fwrite((void*)values[k], 1, sizes[k], stdout), free((void*)values[k]);
    return !barriers_match;
}
#endif

}  // namespace shim

#define BODY(name) [](void** values) { shim::call(name, values); }
#define EXPORT(name)                                                                                     \
    extern "C" void signature_##name(char* text) { shim::write_signature(name, text); }                  \
    extern "C" bool launch_##name(int blocks, int threads, int shared, int cooperative, void** values) { \
        return shim::launch(BODY(name), blocks, threads, shared, cooperative, values);                   \
    }
