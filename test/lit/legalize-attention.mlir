// RUN: acc-opt %s --legalize-attention=widest=16 | FileCheck %s --check-prefix=KEPT
// RUN: acc-opt %s --legalize-attention=widest=8 | FileCheck %s --implicit-check-not=step.attention

// KEPT: step.attention

// CHECK-COUNT-2: step.dot
!heads = tensor<2x4x3x16xf32>
func.func @forward(%x: !heads) -> !heads {
  %y:2 = step.attention %x, %x, %x {scale = 0.25 : f32} : (!heads, !heads, !heads) -> (!heads, tensor<2x3x4xf32>)
  return %y#0 : !heads
}
