// A library that launches a kernel, or looks up a device variable, on every GPU.
#include "mini_hip.h"

extern "C" int printf(const char *, ...);
extern "C" int hipGetDeviceCount(int *);
extern "C" int hipSetDevice(int);
extern "C" int hipGetSymbolAddress(void **, const void *);

__device__ int counter;

extern "C" __global__ void count() {
    counter++;
}

template <typename Call> static void on_every_gpu(Call call) {
    int devices = 0;
    hipGetDeviceCount(&devices);
    for (int device = 0; device < devices; device++)
        printf("device %d: %s\n", device, hipSetDevice(device) || call() ? "error" : "ok");
}

extern "C" void launch() {
    dim3 one = {1, 1, 1};
    on_every_gpu(
        [&] { return hipLaunchKernel((const void *)count, one, one, nullptr, 0, nullptr); });
}

extern "C" void look_up() {
    void *address;
    on_every_gpu([&] { return hipGetSymbolAddress(&address, &counter); });
}
