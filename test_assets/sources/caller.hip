// A library that launches a kernel, or looks up a device variable, on every GPU.
#include "mini_hip.h"

extern "C" int printf(const char *, ...);
extern "C" int hipGetDeviceCount(int *);
extern "C" int hipSetDevice(int);
extern "C" int hipDeviceSynchronize();
extern "C" int hipGetSymbolAddress(void **, const void *);

#ifndef STEP
#define STEP 1
#endif
// Code for different features can have the same instructions, so it also says what it is for.
#ifndef __amdgcn_target_id__
#define __amdgcn_target_id__ "the host"
#endif

#ifdef MANAGED
__attribute__((managed))
#endif
__device__ int counter;
__device__ char target[64] = __amdgcn_target_id__;

extern "C" __global__ void count() {
    counter += STEP;
}

template <typename Call> static void on_every_gpu(Call call) {
    int devices = 0;
    hipGetDeviceCount(&devices);
    for (int device = 0; device < devices; device++)
        printf("device %d: %s\n", device, hipSetDevice(device) || call() ? "error" : "ok");
}

extern "C" void launch() {
    dim3 one = {1, 1, 1};
    on_every_gpu([&] {
        return hipLaunchKernel((const void *)count, one, one, nullptr, 0, nullptr) ||
               hipDeviceSynchronize();
    });
}

// Only a made-up GPU's memory can be read like this.
extern "C" void look_up() {
    on_every_gpu([] {
        void *address;
        int error = hipGetSymbolAddress(&address, target);
        if (!error)
            printf("code for %s\n", (const char *)address);
        return error;
    });
}
