// Generated code is vectorised, and equal layers share their kernels.
// RUN: rm -rf %t && acc-compile %s --inference --target cpu --arch x86-64-v3 -o %t.exe --dump-passes %t
// RUN: ls %t/kernels | FileCheck %s --check-prefix FILES
// RUN: llvm-objdump -d %t/kernels/map_0.o | FileCheck %s --check-prefix AVX2 --implicit-check-not call

// FILES: map_0.mlir
// FILES-NEXT: map_0.o
// FILES-NOT: map
// AVX2: vfmadd{{[0-9]+}}ps {{.*}}%ymm

!matrix = tensor<64x64xf32>
step.state parameter @w : !matrix {init = #step.normal<0.1>}

func.func @forward(%x: !matrix {step.name = "x"}) -> (!matrix {step.name = "y"}) {
  %w = step.read @w : !matrix
  %0 = step.dot "ik,kj->ij" %x, %w : (!matrix, !matrix) -> !matrix
  %1 = math.tanh %0 : !matrix
  %2 = step.dot "ik,kj->ij" %1, %w : (!matrix, !matrix) -> !matrix
  %3 = math.tanh %2 : !matrix
  %4 = step.dot "ik,kj->ij" %3, %w : (!matrix, !matrix) -> !matrix
  return %4 : !matrix
}
