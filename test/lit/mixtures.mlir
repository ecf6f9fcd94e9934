// RUN: acc-opt %s --raise-routing | FileCheck %s --check-prefix=RAISE --implicit-check-not=step.gather
// RUN: acc-opt %s --raise-routing --simplify --seed-shardings='strategy=fsdp devices=2 axis=ep' \
// RUN:   --propagate-shardings=axis=ep --partition=axis=ep --simplify --group-rows -o %t
// RUN: FileCheck %s --check-prefix=GROUP < %t
// RUN: acc-opt %t --lower-sorts --simplify --form-views --fuse --skip-idle-rows | FileCheck %s --check-prefix=SKIP

// RAISE-COUNT-2: step.routed_dot

// Each device gets all tokens and keeps its two experts. The rows stay sorted between the products.
// GROUP: step.all_gather %arg0 along "ep"
// GROUP: %[[UP:.*]] = step.grouped_matmul {{.*}} tensor<2x16x32xf32>
// GROUP: %[[ACTIVE:.*]] = math.tanh %[[UP]]
// GROUP: step.grouped_matmul %[[ACTIVE]], {{.*}} tensor<2x32x16xf32>
// GROUP: step.all_reduce sum {{.*}} along "ep"

// SKIP: step.grouped_matmul
// SKIP: step.fusion{{.*}} {rows = 8 : i64, share = 2 : i64}
// SKIP: math.tanh

step.state parameter @up : tensor<4x16x32xf32>
step.state parameter @down : tensor<4x32x16xf32>

!tokens = tensor<8x16xf32>
!hidden = tensor<8x32xf32>
func.func @forward(%x: !tokens {step.name = "x"}, %chosen: tensor<8xi64> {step.name = "chosen"})
    -> (!tokens {step.name = "y"}) {
  %up = step.read @up : tensor<4x16x32xf32>
  %i = step.broadcast %chosen dims [0] : tensor<8xi64> -> tensor<8x16x32xi64>
  %ups = step.gather %up[%i] dims [-1, 1, 2] : (tensor<4x16x32xf32>, tensor<8x16x32xi64>) -> tensor<8x16x32xf32>
  %0 = step.dot "bk,bkn->bn" %x, %ups : (!tokens, tensor<8x16x32xf32>) -> !hidden
  %1 = math.tanh %0 : !hidden
  %down = step.read @down : tensor<4x32x16xf32>
  %j = step.broadcast %chosen dims [0] : tensor<8xi64> -> tensor<8x32x16xi64>
  %downs = step.gather %down[%j] dims [-1, 1, 2] : (tensor<4x32x16xf32>, tensor<8x32x16xi64>) -> tensor<8x32x16xf32>
  %2 = step.dot "bk,bkn->bn" %1, %downs : (!hidden, tensor<8x32x16xf32>) -> !tokens
  return %2 : !tokens
}
