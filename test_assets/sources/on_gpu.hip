// For scripts/check-on-gpu: run a kernel on every GPU, and check what it computed.
#include <hip/hip_runtime.h>
#include <stdio.h>

constexpr int COUNT = 64;

__global__ void square(int *values) {
    values[threadIdx.x] = threadIdx.x * threadIdx.x;
}

static hipError_t run_on(int device, int *results) {
    int *values;
    hipError_t error = hipSetDevice(device);
    if (error || (error = hipMalloc(&values, COUNT * sizeof *values)))
        return error;
    // HIP 7.2 crashes in the launch of a kernel that has no code, but here it returns an error.
    hipFuncAttributes attributes;
    if ((error = hipFuncGetAttributes(&attributes, (const void *)square)))
        return error;
    void *arguments[] = {&values};
    if ((error = hipLaunchKernel((const void *)square, dim3(1), dim3(COUNT), arguments, 0, 0)))
        return error;
    return hipMemcpy(results, values, COUNT * sizeof *values, hipMemcpyDeviceToHost);
}

int main() {
    int devices = 0;
    if (hipGetDeviceCount(&devices) || devices == 0)
        return puts("HIP sees no GPU"), 2;
    for (int device = 0; device < devices; device++) {
        int results[COUNT] = {};
        if (hipError_t error = run_on(device, results))
            return printf("GPU %d: %s\n", device, hipGetErrorName(error)), 1;
        for (int i = 0; i < COUNT; i++)
            if (results[i] != i * i)
                return printf("GPU %d: wrong results\n", device), 2;
        printf("GPU %d: right results\n", device);
    }
    return 0;
}
