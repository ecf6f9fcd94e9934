// RUN: acc-opt %s --recompute-cheap | FileCheck %s

// The last product's operand is made again, by the kernel that reads its source anyway.
// CHECK: %[[SOURCE:.*]] = step.matmul
// CHECK: math.sin %[[SOURCE]]
// CHECK-COUNT-10: step.matmul
// CHECK: %[[AGAIN:.*]] = math.sin %[[SOURCE]]
// CHECK: step.matmul %[[AGAIN]]

!m = tensor<1x8x8xf32>
func.func @step(%x: !m) -> !m {
  %source = step.matmul %x, %x : (!m, !m) -> !m
  %active = math.sin %source : !m
  %0 = step.matmul %active, %x : (!m, !m) -> !m
  %1 = step.matmul %0, %x : (!m, !m) -> !m
  %2 = step.matmul %1, %x : (!m, !m) -> !m
  %3 = step.matmul %2, %x : (!m, !m) -> !m
  %4 = step.matmul %3, %x : (!m, !m) -> !m
  %5 = step.matmul %4, %x : (!m, !m) -> !m
  %6 = step.matmul %5, %x : (!m, !m) -> !m
  %7 = step.matmul %6, %x : (!m, !m) -> !m
  %8 = step.matmul %7, %x : (!m, !m) -> !m
  %9 = step.matmul %8, %x : (!m, !m) -> !m
  %slope = arith.mulf %9, %source : !m
  %y = step.matmul %active, %slope : (!m, !m) -> !m
  return %y : !m
}
