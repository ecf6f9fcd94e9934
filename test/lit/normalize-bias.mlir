// RUN: acc-opt %s --normalize-bias --simplify | FileCheck %s

// A boolean mask can leave a query no key, but never hides its scores.
// CHECK-DAG: %[[FLOOR:.*]] = arith.constant dense<-6.550400e+04>
// CHECK: step.reduce max {{.*}} over [3]
// CHECK: arith.maximumf {{.*}}, %[[FLOOR]]
// CHECK: %[[RESULT:.*]], %{{.*}} = step.attention %arg0, %arg0, %arg0 bias
// CHECK: %[[ZEROED:.*]] = arith.select {{.*}}, %[[RESULT]]
// A finite mask does the opposite.
// CHECK: %[[LINEARISED:.*]] = step.dot "abcd,acde->abce"
// CHECK: arith.select {{.*}}, %arg0
// CHECK: %[[OWN:.*]] = step.variation %arg0
// CHECK: %[[QUERY:.*]] = arith.addf {{.*}}, %[[OWN]]
// CHECK: %[[ATTENDED:.*]], %{{.*}} = step.attention %[[QUERY]], %arg0, %arg0 bias
// CHECK: %[[OF_KEYS:.*]] = step.variation %[[LINEARISED]]
// CHECK: %[[FINITE:.*]] = arith.addf %[[ATTENDED]], %[[OF_KEYS]]
// CHECK: return %[[ZEROED]], %[[FINITE]]
!x = tensor<2x8x4x16xf32>
!bias = tensor<2x1x8x8xf32>
func.func @main(%x: !x, %keep: tensor<2x1x8x8xi1>) -> (!x, !x) {
  %zero = arith.constant dense<0.0> : !bias
  %infinite = arith.constant dense<0xFF800000> : !bias
  %finite = arith.constant dense<-1.0e38> : !bias
  %0 = arith.select %keep, %zero, %infinite : tensor<2x1x8x8xi1>, !bias
  %1:2 = step.attention %x, %x, %x bias %0 {scale = 0.25 : f32}
      : (!x, !x, !x, !bias) -> (!x, tensor<2x4x8xf32>)
  %2 = arith.select %keep, %zero, %finite : tensor<2x1x8x8xi1>, !bias
  %3:2 = step.attention %x, %x, %x bias %2 {scale = 0.25 : f32}
      : (!x, !x, !x, !bias) -> (!x, tensor<2x4x8xf32>)
  return %1#0, %3#0 : !x, !x
}
