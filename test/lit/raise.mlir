// RUN: acc-opt %s --split-input-file --simplify --raise-composites --raise-attention | FileCheck %s

// CHECK-LABEL: @rms_norm
// CHECK-NEXT: step.normalize %arg0 epsilon
// CHECK-NEXT: return
func.func @rms_norm(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %count = arith.constant dense<8.0> : tensor<4xf32>
  %epsilon = arith.constant dense<1.0e-6> : tensor<4xf32>
  %0 = arith.mulf %x, %x : tensor<4x8xf32>
  %1 = step.reduce sum %0 over [1] : tensor<4x8xf32> -> tensor<4xf32>
  %2 = arith.divf %1, %count : tensor<4xf32>
  %3 = arith.addf %2, %epsilon : tensor<4xf32>
  %4 = math.rsqrt %3 : tensor<4xf32>
  %5 = step.broadcast %4 dims [0] : tensor<4xf32> -> tensor<4x8xf32>
  %6 = arith.mulf %x, %5 : tensor<4x8xf32>
  return %6 : tensor<4x8xf32>
}

// -----

// CHECK-LABEL: @picked_log_softmax
// CHECK-NEXT: step.cross_entropy %arg0, %arg1
// CHECK-NEXT: arith.negf
func.func @picked_log_softmax(%x: tensor<4x8xf32>, %labels: tensor<4xi64>) -> tensor<4xf32> {
  %0 = step.log_softmax %x dim 1 : tensor<4x8xf32>
  %1 = step.gather %0[%labels] dims [0, -1] : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

!heads = tensor<2x4x8x16xf32>
!shared = tensor<2x2x8x16xf32>
!scores = tensor<2x4x8x8xf32>

// CHECK-LABEL: @causal_with_grouped_heads
// CHECK-NOT: step.softmax
// CHECK: step.attention causal %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} {scale = 2.5{{0*}}e-01 : f32}
// CHECK-SAME: (tensor<2x8x4x16xf32>, tensor<2x8x2x16xf32>, tensor<2x8x2x16xf32>)
func.func @causal_with_grouped_heads(%q: !heads, %k: !shared, %v: !shared) -> !heads {
  %k5 = step.broadcast %k dims [0, 1, 3, 4] : !shared -> tensor<2x2x2x8x16xf32>
  %k4 = step.reshape %k5 : tensor<2x2x2x8x16xf32> -> !heads
  %v5 = step.broadcast %v dims [0, 1, 3, 4] : !shared -> tensor<2x2x2x8x16xf32>
  %v4 = step.reshape %v5 : tensor<2x2x2x8x16xf32> -> !heads
  %scale = arith.constant dense<0.25> : !scores
  %zero = arith.constant dense<0.0> : !scores
  %lowest = arith.constant dense<-3.0e38> : !scores
  %query = step.iota dim 2 : tensor<2x4x8x8xi64>
  %key = step.iota dim 3 : tensor<2x4x8x8xi64>
  %seen = arith.cmpi sle, %key, %query : tensor<2x4x8x8xi64>
  %mask = arith.select %seen, %zero, %lowest : tensor<2x4x8x8xi1>, !scores
  %0 = step.dot "bhiw,bhjw->bhij" %q, %k4 : (!heads, !heads) -> !scores
  %1 = arith.mulf %0, %scale : !scores
  %2 = arith.addf %1, %mask : !scores
  %3 = step.softmax %2 dim 3 : !scores
  %4 = step.dot "bhij,bhjw->bhiw" %3, %v4 : (!scores, !heads) -> !heads
  return %4 : !heads
}

// -----

!heads = tensor<2x4x3x16xf32>
!scores = tensor<2x4x3x3xf32>

// The second mask lets one query see ahead, and stays a bias.
// CHECK-LABEL: @triangle_that_is_written_out
// CHECK: step.attention causal %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} {
// CHECK: step.attention %{{.*}} bias
func.func @triangle_that_is_written_out(%q: !heads, %k: !heads) -> !heads {
  %lowest = arith.constant dense<-3.0e38> : !scores
  %triangle = arith.constant dense<[[1, 0, 0], [1, 1, 0], [1, 1, 1]]> : tensor<3x3xi1>
  %almost = arith.constant dense<[[1, 0, 0], [1, 1, 1], [1, 1, 1]]> : tensor<3x3xi1>
  %0 = step.broadcast %triangle dims [2, 3] : tensor<3x3xi1> -> tensor<2x4x3x3xi1>
  %1 = step.dot "bhiw,bhjw->bhij" %q, %k : (!heads, !heads) -> !scores
  %2 = arith.select %0, %1, %lowest : tensor<2x4x3x3xi1>, !scores
  %3 = step.softmax %2 dim 3 : !scores
  %4 = step.dot "bhij,bhjw->bhiw" %3, %k : (!scores, !heads) -> !heads
  %5 = step.broadcast %almost dims [2, 3] : tensor<3x3xi1> -> tensor<2x4x3x3xi1>
  %6 = step.dot "bhiw,bhjw->bhij" %4, %k : (!heads, !heads) -> !scores
  %7 = arith.select %5, %6, %lowest : tensor<2x4x3x3xi1>, !scores
  %8 = step.softmax %7 dim 3 : !scores
  %9 = step.dot "bhij,bhjw->bhiw" %8, %k : (!scores, !heads) -> !heads
  return %9 : !heads
}
