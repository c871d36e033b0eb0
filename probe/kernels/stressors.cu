// The stressors. `scripts/build-kernels` makes stressors.ptx of this; src/stressors.rs sizes them.
//
// Each warp repeats a round of a few microseconds until its time is up, then adds the rounds that
// it did to a counter. So a launch is as short on a slow or crowded GPU as on a fast one, and
// contention shows as fewer rounds. Blocks are whole warps.

typedef unsigned int u32;
typedef unsigned long long u64;

// The same for every kernel. `size` is explained where it is used, and is otherwise 0.
#define PARAMETERS u64 *counter, const uint4 *data, u32 duration_ns, u32 size, u32 serial

// Ends a launch even if the timer stands still. A millisecond holds some hundreds of rounds.
constexpr u32 MOST_ROUNDS = 4096;
constexpr u32 WHOLE_WARP = 0xffffffff;

__device__ __forceinline__ u64 now_ns() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// `round` returns a value that depends on all the work so far.
template <typename Round>
__device__ __forceinline__ void repeat(u64 *counter, u32 duration_ns, Round round) {
    const u64 start_ns = now_ns();
    u32 rounds = 0, result;
    // The vote keeps a warp together, which mma.sync needs.
#pragma unroll 1
    do {
        result = round();
    } while (__all_sync(WHOLE_WARP, ++rounds < MOST_ROUNDS && now_ns() - start_ns < duration_ns));
    // No result has this value. The compiler cannot know that, so it has to keep the work.
    if (threadIdx.x % 32 == 0 || result == 0xfffffffe) atomicAdd(counter, (u64)rounds);
}

// Unrolled enough to hide the loop's own instructions, and not so far as to fill their cache.
template <int TIMES, typename Step>
__device__ __forceinline__ void unrolled(Step step) {
#pragma unroll 1
    for (int done = 0; done < TIMES; done += 64) {
#pragma unroll
        for (int i = 0; i < 64; i++) step();
    }
}

// Holds its threads' places on an SM and does nothing with them.
extern "C" __global__ void hold_threads(PARAMETERS) {
    repeat(counter, duration_ns, [] {
        __nanosleep(8000);
        return 0u;
    });
}

// Alternates between the FP32 and integer pipelines, so that issue slots run out no later than
// either does. Here and below, chains start from the thread's index, to stay off the uniform path.
extern "C" __global__ void issue_instructions(PARAMETERS) {
    float x = threadIdx.x, y = threadIdx.x + 0.5f;
    repeat(counter, duration_ns, [&] {
        unrolled<1024>([&] {
            x = __uint_as_float(__float_as_uint(fmaf(x, x, -1.5f)) & (size | 0xbfffffff));
            y = __uint_as_float(__float_as_uint(fmaf(y, y, -1.5f)) & (size | 0xbfffffff));
        });
        return __float_as_uint(x + y);
    });
}

// One chain, so that a warp fills about a quarter of the pipeline. The value wanders within ±1.5.
extern "C" __global__ void multiply_fp32(PARAMETERS) {
    float x = threadIdx.x / 1024.0f;
    repeat(counter, duration_ns, [&] {
        unrolled<2048>([&] { x = fmaf(x, x, -1.5f); });
        return __float_as_uint(x);
    });
}

// A shorter round, since most GPUs have 32 or 64 times fewer of these units.
extern "C" __global__ void multiply_fp64(PARAMETERS) {
    double x = threadIdx.x / 1024.0;
    repeat(counter, duration_ns, [&] {
        unrolled<512>([&] { x = fma(x, x, -1.5); });
        return (u32)__double2hiint(x);
    });
}

// The one FP16 shape that every GPU from Turing on has.
__device__ __forceinline__ void accumulate(float4 &sum, u32 a, u32 b) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5}, {%5}, {%0, %1, %2, %3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a), "r"(b));
}

extern "C" __global__ void multiply_matrices(PARAMETERS) {
    // Pairs of halves near 1/16.
    const u32 a = 0x2c002c00 + threadIdx.x, b = 0x2c00ac00 + threadIdx.x;
    float4 first = {0, 0, 0, 0}, second = {1, 1, 1, 1};
    repeat(counter, duration_ns, [&] {
        unrolled<512>([&] {
            accumulate(first, a, b);
            accumulate(second, a, b);
        });
        return __float_as_uint(first.x + second.x);
    });
}

// Lanes read words that are `size` apart, a power of two up to 32, so that many share each bank.
extern "C" __global__ void conflict_banks(PARAMETERS) {
    __shared__ volatile u32 words[32 * 32];
    for (u32 i = threadIdx.x; i < 32 * 32; i += blockDim.x) words[i] = i;
    __syncthreads();
    u32 at = threadIdx.x % 32 * size % (32 * 32);
    repeat(counter, duration_ns, [&] {
        unrolled<256>([&] { at = words[at]; });
        return at;
    });
}

template <bool THROUGH_L1>
__device__ __forceinline__ uint4 load(const uint4 *place) {
    return THROUGH_L1 ? __ldca(place) : __ldcg(place);
}

// What a warp reads at once: four loads from one address, so that little goes on arithmetic.
constexpr u32 TILE_VECTORS = 4 * 32;

// Each block reads its own `size` vectors of `data`, which are whole tiles, again and again.
template <bool THROUGH_L1>
__device__ __forceinline__ void reread(PARAMETERS) {
    const uint4 *own = data + (u64)blockIdx.x * size;
    const u32 tiles = size / TILE_VECTORS, step = blockDim.x / 32 % tiles * TILE_VECTORS;
    // Each launch starts elsewhere, or a short one would find its start still cached.
    const u32 first_tile = (serial * 2654435761u % tiles + threadIdx.x / 32) % tiles;
    u32 at = first_tile * TILE_VECTORS + threadIdx.x % 32, sum = 0;
    repeat(counter, duration_ns, [&] {
#pragma unroll 1
        for (int done = 0; done < 32; done++) {
            const uint4 *tile = own + at;
            uint4 got[4];
#pragma unroll
            for (int i = 0; i < 4; i++) got[i] = load<THROUGH_L1>(tile + i * 32);
#pragma unroll
            for (int i = 0; i < 4; i++) sum ^= got[i].x ^ got[i].y ^ got[i].z ^ got[i].w;
            at += step;
            if (at >= size) at -= size;
        }
        return sum;
    });
}

extern "C" __global__ void read_through_l1(PARAMETERS) {
    reread<true>(counter, data, duration_ns, size, serial);
}

// Loads L2 if the data fits there, and memory if it does not.
extern "C" __global__ void read_past_l1(PARAMETERS) {
    reread<false>(counter, data, duration_ns, size, serial);
}
