// One translation unit of device code. -DUNIT names it; -DBALLAST sets its size.
#include "mini_hip.h"

#ifndef UNIT
#define UNIT one
#endif
#ifndef BALLAST
#define BALLAST 20000
#endif
#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)

__device__ int JOIN(ballast, UNIT)[BALLAST / 4] = {7, 11, 13};

extern "C" __global__ void JOIN(scale, UNIT)(float *values, float factor, int index) {
    static __shared__ volatile float staging[64];
    staging[index & 63] = values[index];
    values[index] = staging[(index + 1) & 63] * factor + JOIN(ballast, UNIT)[index];
}
