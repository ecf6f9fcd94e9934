// RUN: acc-opt %s --mix-precision | FileCheck %s

!matrix = tensor<4x4xf32>
step.state parameter @w : !matrix

// A marked product stays wide, its mark goes, and the next one is narrowed as usual.
// CHECK-NOT: step.full_precision
// CHECK: step.dot {{.*}} : (tensor<4x4xf32>, tensor<4x4xf32>)
// CHECK: step.dot {{.*}} : (tensor<4x4xbf16>, tensor<4x4xbf16>)
func.func @main(%x: !matrix) -> !matrix {
  %w = step.read @w : !matrix
  %marked = step.full_precision %w : !matrix
  %0 = step.dot "bi,io->bo" %x, %marked : (!matrix, !matrix) -> !matrix
  %1 = step.dot "bi,io->bo" %0, %w : (!matrix, !matrix) -> !matrix
  return %1 : !matrix
}
