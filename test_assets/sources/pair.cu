// Two kernels, and a device function that is not one.
__device__ __noinline__ float twice(float value) { return value + value; }

extern "C" __global__ void fill(float *values, float value) { values[threadIdx.x] = value; }

extern "C" __global__ void doubled(float *values) {
    values[threadIdx.x] = twice(values[threadIdx.x]);
}
