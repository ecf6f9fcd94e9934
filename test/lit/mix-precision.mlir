// RUN: acc-opt %s --mix-precision | FileCheck %s -DTYPE=bf16 -DLOW=-9.99999968E+37
// RUN: acc-opt %s --mix-precision=fp16 | FileCheck %s -DTYPE=f16 -DLOW=-6.550400e+04

!heads = tensor<2x8x4x16xf32>
!bias = tensor<2x1x8x8xf32>

// A low mask stays finite, and an infinite one infinite.
// CHECK-DAG: %[[LOWEST:.*]] = arith.constant dense<[[LOW]]> : tensor<2x
// CHECK-DAG: %[[INFINITY:.*]] = arith.constant dense<0xFF800000> : tensor<2x
// CHECK-DAG: %[[RAISED:.*]] = arith.maximumf %arg1, %[[LOWEST]]
// CHECK-DAG: %[[HIDDEN:.*]] = arith.cmpf oeq, %arg1, %[[INFINITY]]
// CHECK: %[[BIAS:.*]] = arith.select %[[HIDDEN]], %arg1, %[[RAISED]]
// CHECK: %[[NARROW:.*]] = arith.truncf %[[BIAS]] {{.*}} to tensor<2x1x8x8x[[TYPE]]>
// CHECK: step.attention {{.*}} bias %[[NARROW]]
func.func @main(%q: !heads, %bias: !bias) -> !heads {
  %0:2 = step.attention %q, %q, %q bias %bias {scale = 0.25 : f32}
      : (!heads, !heads, !heads, !bias) -> (!heads, tensor<2x4x8xf32>)
  return %0#0 : !heads
}
