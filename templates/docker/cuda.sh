#!/bin/sh
# Usage: cuda.sh [GCC]
# Make nvcc use that major version of gcc, and check that it compiles here, before hours go into a build that cannot.
set -eu
bin=${CUDA_HOME:?}/bin
if [ $# -gt 0 ]; then # that folder is first on PATH
    for name in gcc cc; do ln -sf "$(command -v "gcc-$1")" "$bin/$name"; done
    for name in g++ c++; do ln -sf "$(command -v "g++-$1")" "$bin/$name"; done
fi
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
printf '#include <cmath>\n__global__ void twice(float *x) { x[threadIdx.x] *= 2; }\n' >"$scratch/kernel.cu"
if ! "$bin/nvcc" -c "$scratch/kernel.cu" -o "$scratch/kernel.o"; then
    echo "unfit base image: nvcc does not accept its compiler or its headers [envforge:unfit-base]" >&2
    exit 1
fi
