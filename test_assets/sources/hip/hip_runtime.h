// What on_gpu.hip uses of HIP's header, so that the tests can build it without hipcc.
#pragma once

#define __global__ __attribute__((global))
#define threadIdx dim3(__builtin_amdgcn_workitem_id_x())

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x) : x(x), y(1), z(1) {}
};

struct hipFuncAttributes {
    char fields[256];
};

typedef int hipError_t;
enum hipMemcpyKind { hipMemcpyDeviceToHost = 2 };

extern "C" {
hipError_t hipGetDeviceCount(int *count);
hipError_t hipSetDevice(int device);
hipError_t hipMalloc(void *pointer, unsigned long size);
hipError_t hipMemcpy(void *to, const void *from, unsigned long size, hipMemcpyKind kind);
hipError_t hipFuncGetAttributes(hipFuncAttributes *attributes, const void *kernel);
hipError_t hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
hipError_t __hipPopCallConfiguration(dim3 *, dim3 *, unsigned long *, void **);
const char *hipGetErrorName(hipError_t error);
}
