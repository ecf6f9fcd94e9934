// RUN: acc-opt %s --plan-memory | FileCheck %s

// CHECK: step.read @w {step.addresses = [#step.address<state at 0>]}
// CHECK: step.matmul {{.*}}#step.address<arena at 256>

!m = tensor<1x8x8xf32>
step.state parameter @w : !m

func.func @step(%x: !m) -> !m {
  %w = step.read @w : !m
  %y = step.matmul %x, %w : (!m, !m) -> !m
  return %y : !m
}
