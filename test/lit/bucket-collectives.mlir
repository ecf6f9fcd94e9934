// RUN: acc-opt %s --split-input-file --bucket-collectives | FileCheck %s

step.state parameter @a : tensor<2x2xf32>
step.state parameter @b : tensor<3xf32>

// Small sums wait for the last of them, with what reads them. Others are left alone.
// CHECK-LABEL: @sums
// CHECK: step.all_reduce sum %arg0
// CHECK: step.all_reduce max
// CHECK: %[[JOINED:.*]] = step.concat
// CHECK: %[[SUM:.*]] = step.all_reduce sum %[[JOINED]] {{.*}} -> tensor<1x7xf32>
// CHECK-COUNT-2: step.slice %[[SUM]]
// CHECK: math.tanh
// CHECK-NOT: step.all_reduce
func.func @sums(%large: tensor<999xf32>)
    -> (tensor<2x2xf32>, tensor<999xf32>, tensor<3xf32>, tensor<3xf32>) {
  %a = step.read @a : tensor<2x2xf32>
  %b = step.read @b : tensor<3xf32>
  %0 = step.all_reduce sum %a along "dp" : tensor<2x2xf32> -> tensor<2x2xf32>
  %1 = math.tanh %0 : tensor<2x2xf32>
  %2 = step.all_reduce sum %large along "dp" : tensor<999xf32> -> tensor<999xf32>
  %3 = step.all_reduce max %b along "dp" : tensor<3xf32> -> tensor<3xf32>
  %4 = step.all_reduce sum %b along "dp" : tensor<3xf32> -> tensor<3xf32>
  return %1, %2, %3, %4 : tensor<2x2xf32>, tensor<999xf32>, tensor<3xf32>, tensor<3xf32>
}

// -----

step.state parameter @a : tensor<2x2xf32>

// CHECK-LABEL: @no_product_or_collective_is_held_back
// CHECK-NOT: step.concat
func.func @no_product_or_collective_is_held_back() -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %a = step.read @a : tensor<2x2xf32>
  %0 = step.all_reduce sum %a along "dp" : tensor<2x2xf32> -> tensor<2x2xf32>
  %1 = step.dot "ik,kj->ij" %0, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = step.all_reduce sum %a along "dp" : tensor<2x2xf32> -> tensor<2x2xf32>
  %3 = math.tanh %2 : tensor<2x2xf32>
  %4 = step.all_reduce sum %3 along "dp" : tensor<2x2xf32> -> tensor<2x2xf32>
  return %1, %4 : tensor<2x2xf32>, tensor<2x2xf32>
}

// -----

// A sum of the inputs alone goes first, and does not wait for one that follows a product.
// CHECK-LABEL: @an_early_sum_does_not_wait
// CHECK-NEXT: step.all_reduce sum %arg0
// CHECK-NOT: step.concat
func.func @an_early_sum_does_not_wait(%a: tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2x2xf32>) {
  %0 = step.dot "ik,kj->ij" %a, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %1 = step.all_reduce sum %a along "dp" : tensor<2x2xf32> -> tensor<2x2xf32>
  %2 = step.all_reduce sum %0 along "dp" : tensor<2x2xf32> -> tensor<2x2xf32>
  %3 = step.dot "ik,kj->ij" %1, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %2, %3 : tensor<2x2xf32>, tensor<2x2xf32>
}

// -----

// CHECK-LABEL: @each_device_gets_a_row
// CHECK: step.reduce_scatter {{.*}} : tensor<2x5xf32> -> tensor<1x5xf32>
// CHECK-NOT: step.reduce_scatter
func.func @each_device_gets_a_row(%a: tensor<2x2xf32>, %b: tensor<6xf32>)
    -> (tensor<1x2xf32>, tensor<3xf32>) {
  %0 = step.reduce_scatter sum %a along "dp" : tensor<2x2xf32> -> tensor<1x2xf32>
  %1 = step.reduce_scatter sum %b along "dp" : tensor<6xf32> -> tensor<3xf32>
  return %0, %1 : tensor<1x2xf32>, tensor<3xf32>
}

// -----

step.state parameter @a : tensor<1x2xf32>
step.state parameter @b : tensor<1x2xf32>

// CHECK-LABEL: @weights_travel_with_the_first
// CHECK: step.all_gather {{.*}} : tensor<1x4xf32> -> tensor<2x4xf32>
// CHECK-NOT: step.all_gather
// CHECK-COUNT-2: step.dot
func.func @weights_travel_with_the_first(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %a = step.read @a : tensor<1x2xf32>
  %0 = step.all_gather %a along "dp" : tensor<1x2xf32> -> tensor<2x2xf32>
  %1 = step.dot "ik,kj->ij" %x, %0 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %b = step.read @b : tensor<1x2xf32>
  %2 = step.all_gather %b along "dp" : tensor<1x2xf32> -> tensor<2x2xf32>
  %3 = step.dot "ik,kj->ij" %1, %2 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %3 : tensor<2x2xf32>
}
