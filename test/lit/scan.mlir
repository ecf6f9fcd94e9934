// RUN: acc-opt %s --simplify | FileCheck %s --check-prefix=TIDY
// RUN: acc-opt %s --simplify --request-gradients --differentiate --simplify | FileCheck %s --check-prefix=GRADIENT
// RUN: acc-opt %s --simplify --request-gradients --differentiate --add-optimizer --simplify \
// RUN:   --seed-shardings='strategy=ddp devices=4' \
// RUN:   --propagate-shardings=axis=dp --partition=axis=dp --simplify | FileCheck %s --check-prefix=SPLIT

// What no turn changes moves out, and a stack that nothing reads goes.
// TIDY: %[[SQUARED:.*]] = arith.mulf
// TIDY: step.scan 9 times from({{.*}}) over({{.*}}) with(%[[SQUARED]]) : {{.*}} -> tensor<8x4xf32> {

// The weight's gradient is one product over all turns, after the backward scan.
// GRADIENT: step.scan 9 times from
// GRADIENT: step.scan 9 times reverse
// GRADIENT-NOT: -> tensor<4x4xf32>
// GRADIENT: step.yield
// GRADIENT: step.dot {{.*}} : (tensor<9x8x4xf32>, tensor<9x8x4xf32>) -> tensor<4x4xf32>

// The batch is a factor of both scans, so only the weight's gradient and the loss travel.
// SPLIT-NOT: all_gather
// SPLIT: step.scan 9 times from
// SPLIT: math.tanh {{.*}} : tensor<2x4xf32>
// SPLIT-NOT: all_gather
// SPLIT: step.all_reduce sum {{.*}} : tensor<4x4xf32>

step.state parameter @w : tensor<4x4xf32>

func.func @train(%x: tensor<8x9x4xf32>) -> tensor<f32> {
  %w = step.read @w : tensor<4x4xf32>
  %zeros = arith.constant dense<0.0> : tensor<8x4xf32>
  %xs = step.transpose %x [1, 0, 2] : tensor<8x9x4xf32> -> tensor<9x8x4xf32>
  %last, %all = step.scan 9 times from(%zeros) over(%xs) with(%w)
      : (tensor<8x4xf32>, tensor<9x8x4xf32>, tensor<4x4xf32>) -> (tensor<8x4xf32>, tensor<9x8x4xf32>) {
  ^bb0(%state: tensor<8x4xf32>, %entry: tensor<8x4xf32>, %weight: tensor<4x4xf32>):
    %squared = arith.mulf %weight, %weight : tensor<4x4xf32>
    %kept = step.dot "ab,cb->ac" %state, %squared : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
    %sum = arith.addf %kept, %entry : tensor<8x4xf32>
    %next = math.tanh %sum : tensor<8x4xf32>
    step.yield %next, %next : tensor<8x4xf32>, tensor<8x4xf32>
  }
  %loss = step.reduce sum %last over [0, 1] : tensor<8x4xf32> -> tensor<f32>
  return %loss : tensor<f32>
}
