#!/bin/sh
# Rebuild the CUDA and Windows fixtures from ../sources. Needs nvcc 13, clang and lld.
set -eu
cd "$(dirname "$0")"
llvm=${KPACK_LLVM_BIN:-/usr/lib/llvm-19/bin}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cuda() { nvcc ../sources/pair.cu "$@"; }
several="-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90a,code=sm_90a
         -gencode arch=compute_100f,code=sm_100f -gencode arch=compute_80,code=compute_80"
cuda -arch=sm_80 --cubin -o sm_80.cubin
cuda -arch=sm_80 --ptx -o sm_80.ptx
cuda $several --fatbin --compress-mode=none -o plain.fatbin
cuda $several --fatbin --compress-mode=speed -Xfatbin=-compress-all -o lz4.fatbin
cuda $several --fatbin --compress-mode=size -Xfatbin=-compress-all -o zstd.fatbin
cuda -arch=sm_80 -c -o pair.o

windows="--target=x86_64-pc-windows-msvc -c"
"$llvm/clang" $windows -x hip -nogpuinc -nogpulib -fhip-new-launch-api -O1 -DBALLAST=16 \
    --offload-arch=gfx90a,gfx1100 --offload-compress ../sources/unit.hip -o "$work/hip.obj"
printf '.section .nv_fatb,"dr"\n.incbin "zstd.fatbin"\n' |
    "$llvm/clang" $windows -x assembler - -o "$work/cuda.obj"
"$llvm/lld-link" /dll /noentry /nodefaultlib /force:unresolved /opt:noref /Brepro \
    "$work/hip.obj" "$work/cuda.obj" /implib:"$work/both.lib" /out:both.dll 2>/dev/null
chmod 644 both.dll

sha256sum ./*.cubin ./*.ptx ./*.fatbin ./*.o ./*.dll ./*.kpack $(find release-* -type f | sort) > SHA256SUMS
