// RUN: acc-opt %s --select-parameters='train=head freeze=bias' | FileCheck %s --check-prefix=SELECT
// RUN: acc-opt %s --select-parameters=freeze=body --narrow-frozen | FileCheck %s --check-prefix=NARROW
// RUN: acc-opt %s --pin-shardings='pins=bias=fsdp axes=fsdp' | FileCheck %s --check-prefix=PIN
// RUN: acc-opt %s --mask-rows --select-outputs | FileCheck %s --check-prefix=OUTPUTS

// SELECT: step.state frozen @body
// SELECT: step.state parameter @head
// SELECT: step.state frozen @head.bias

// NARROW: step.state frozen @body : tensor<4x4xbf16>
// NARROW: step.state parameter @head : tensor<4x4xf32>
// NARROW: %[[BODY:.*]] = step.read @body : tensor<4x4xbf16>
// NARROW: arith.extf %[[BODY]]

// PIN-NOT: step.pin
// PIN: @head.bias : tensor<4xf32> {step.pin = ["fsdp"]}

// The total goes, and with it the input that only it needs.
// OUTPUTS: func.func @predict(%arg0: tensor<8x4xf32> {step.name = "x"}) -> (tensor<8x4xf32> {step.name = "y", step.per_row = true})

!rows = tensor<8x4xf32>
step.state parameter @body : tensor<4x4xf32> {step.stored = bf16}
step.state parameter @head : tensor<4x4xf32> {step.stored = bf16}
step.state parameter @head.bias : tensor<4xf32>

func.func @forward(%x: !rows {step.name = "x"}, %target: !rows {step.name = "target"})
    -> (!rows {step.name = "y"}, tensor<f32> {step.name = "total"}) attributes {step.rows = 8 : i64} {
  %body = step.read @body : tensor<4x4xf32>
  %y = step.dot "bi,io->bo" %x, %body : (!rows, tensor<4x4xf32>) -> !rows
  %error = arith.subf %y, %target : !rows
  %total = step.reduce sum %error over [0, 1] : !rows -> tensor<f32>
  return %y, %total : !rows, tensor<f32>
}
