// RUN: acc-opt %s --split-input-file --chunk-scores='queries=16 shortest=64' \
// RUN:   --chunk-feed-forward=most-elements=1024 | FileCheck %s

// CHECK-LABEL: @capped_scores
// CHECK-NOT: 64x64
// CHECK: step.loop 4 times
// CHECK: math.tanh {{.*}} tensor<2x16x64xf32>
// CHECK-NOT: 64x64
// CHECK: return
!x = tensor<2x64x8xf32>
!scores = tensor<2x64x64xf32>
func.func @capped_scores(%q: !x, %k: !x) -> !x {
  %0 = step.dot "bqd,bkd->bqk" %q, %k : (!x, !x) -> !scores
  %1 = math.tanh %0 : !scores
  %2 = step.dot "bqk,bkd->bqd" %1, %k : (!scores, !x) -> !x
  return %2 : !x
}

// -----

// CHECK-LABEL: @gated_layer
// CHECK-NOT: 64x32
// CHECK-COUNT-2: arith.mulf {{.*}} tensor<32x32xf32>
// CHECK-NOT: 64x32
// CHECK: step.concat
!x = tensor<64x8xf32>
!w = tensor<8x32xf32>
!wide = tensor<64x32xf32>
func.func @gated_layer(%x: !x, %gate: !w, %up: !w, %down: !w) -> !x {
  %0 = step.dot "bi,io->bo" %x, %gate : (!x, !w) -> !wide
  %1 = step.dot "bi,io->bo" %x, %up : (!x, !w) -> !wide
  %2 = arith.mulf %0, %1 : !wide
  %3 = step.dot "bo,io->bi" %2, %down : (!wide, !w) -> !x
  return %3 : !x
}
