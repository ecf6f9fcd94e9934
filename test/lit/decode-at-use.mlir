// RUN: acc-opt %s --decode-at-use --simplify | FileCheck %s

// CHECK: step.decode
// CHECK: step.dot
// CHECK: step.barrier
// CHECK: step.decode
// CHECK: step.dot
!x = tensor<4x16xf32>
!w = tensor<16x16xf32>
func.func @forward_and_back(%x: !x, %codes: tensor<16x2xi32>, %scales: tensor<16x1xf32>, %levels: tensor<16xf32>) -> !x {
  %w = step.decode %codes by %scales in %levels : (tensor<16x2xi32>, tensor<16x1xf32>, tensor<16xf32>) -> !w
  %0 = step.dot "bi,oi->bo" %x, %w : (!x, !w) -> !x
  %1 = step.dot "bo,oi->bi" %0, %w : (!x, !w) -> !x
  return %1 : !x
}
