// The model that docs/architecture.md follows through the compiler.

step.state parameter @w : tensor<4x2xf32> {init = #step.normal<0.1 : f32>}

func.func @forward(%x: tensor<8x4xf32> {step.name = "x"}) -> (tensor<f32> {step.name = "loss"}) {
  %w = step.read @w : tensor<4x2xf32>
  %y = step.dot "bi,io->bo" %x, %w : (tensor<8x4xf32>, tensor<4x2xf32>) -> tensor<8x2xf32>
  %squares = arith.mulf %y, %y : tensor<8x2xf32>
  %loss = step.reduce sum %squares over [0, 1] : tensor<8x2xf32> -> tensor<f32>
  return %loss : tensor<f32>
}
