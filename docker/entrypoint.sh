#!/bin/sh
# A cached kernel is for one processor model. The image holds kernels for two whole families instead; this picks one.
if [ -z "$NUMBA_CPU_NAME" ]; then
    level=v3
    for flag in avx avx2 bmi1 bmi2 f16c fma abm movbe xsave; do # every extension that x86-64-v3 adds
        grep -qw $flag /proc/cpuinfo || level=generic
    done
    if [ $level = v3 ]; then
        export NUMBA_CPU_NAME=x86-64-v3 NUMBA_CPU_FEATURES=+avx2,+fma
    else
        export NUMBA_CPU_NAME=generic
    fi
fi
exec "$@"
