// RUN: acc-opt %s --offload-activations=least-bytes=0 | FileCheck %s

// The first product leaves while the next two run, and starts back two before its use.
// CHECK: %[[KEPT:.*]] = step.matmul
// CHECK-NEXT: step.download @[[PLACE:.*]], %[[KEPT]]
// CHECK-NOT: step.download
// CHECK: %[[COPY:.*]] = step.upload @[[PLACE]]
// CHECK-COUNT-2: step.matmul
// CHECK-NEXT: %[[BACK:.*]] = step.await %[[COPY]]
// CHECK-NEXT: step.matmul %{{.*}}, %[[BACK]]
!m = tensor<1x8x8xf32>
func.func @long_wait(%x: !m) -> !m {
  %0 = step.matmul %x, %x : (!m, !m) -> !m
  %1 = step.matmul %0, %x : (!m, !m) -> !m
  %2 = step.matmul %1, %x : (!m, !m) -> !m
  %3 = step.matmul %2, %x : (!m, !m) -> !m
  %4 = step.matmul %3, %x : (!m, !m) -> !m
  %5 = step.matmul %4, %x : (!m, !m) -> !m
  %6 = step.matmul %5, %x : (!m, !m) -> !m
  %7 = step.matmul %6, %x : (!m, !m) -> !m
  %8 = step.matmul %7, %x : (!m, !m) -> !m
  %9 = step.matmul %8, %x : (!m, !m) -> !m
  %10 = step.matmul %9, %x : (!m, !m) -> !m
  %11 = step.matmul %10, %x : (!m, !m) -> !m
  %12 = step.matmul %11, %x : (!m, !m) -> !m
  %13 = step.matmul %12, %x : (!m, !m) -> !m
  %14 = step.matmul %13, %x : (!m, !m) -> !m
  %15 = step.matmul %14, %x : (!m, !m) -> !m
  %16 = step.matmul %15, %x : (!m, !m) -> !m
  %17 = step.matmul %16, %x : (!m, !m) -> !m
  %18 = step.matmul %17, %x : (!m, !m) -> !m
  %19 = step.matmul %18, %0 : (!m, !m) -> !m
  return %19 : !m
}
