// Compiled twice, with -DNAME=scale and -DNAME=shift, so that there is a link order to differ in.
// The declarations stand in for <hip/hip_runtime.h>: this example needs clang, but no ROCm.
struct dim3 {
    unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" int __hipPopCallConfiguration(dim3 *, dim3 *, unsigned long *, void **);

extern "C" __attribute__((global)) void NAME(float *values, float amount) {
    values[__builtin_amdgcn_workitem_id_x()] OPERATOR amount;
}
