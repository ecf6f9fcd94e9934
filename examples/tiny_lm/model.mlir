// A language model over bytes: two pre-norm transformer blocks, with the embedding tied to the head.
// It is only the forward pass, on one device. acc-compile adds the rest:
//
//   acc-compile model.mlir --loss causal-lm --strategy fsdp

!tokens = tensor<16x64xi64>
!hidden = tensor<16x64x64xf32>
!heads = tensor<16x64x4x16xf32>
!inner = tensor<16x64x256xf32>
!rows = tensor<16x64xf32>
!statistics = tensor<16x4x64xf32>
!logits = tensor<16x64x256xf32>

!table = tensor<256x64xf32>
!positions = tensor<64x64xf32>
!projection = tensor<64x4x16xf32>
!dense = tensor<64x256xf32>
#small = #step.normal<0.05>

step.state parameter @embedding : !table {init = #small}
step.state parameter @positions : !positions {init = #small}
step.state parameter @block0.query : !projection {init = #small}
step.state parameter @block0.key : !projection {init = #small}
step.state parameter @block0.value : !projection {init = #small}
step.state parameter @block0.output : !projection {init = #small}
step.state parameter @block0.up : !dense {init = #small}
step.state parameter @block0.down : !dense {init = #small}
step.state parameter @block1.query : !projection {init = #small}
step.state parameter @block1.key : !projection {init = #small}
step.state parameter @block1.value : !projection {init = #small}
step.state parameter @block1.output : !projection {init = #small}
step.state parameter @block1.up : !dense {init = #small}
step.state parameter @block1.down : !dense {init = #small}

func.func @forward(%ids: !tokens {step.name = "input_ids"}) -> (!logits {step.name = "logits"}) {
  %embedding = step.read @embedding : !table
  %index = step.broadcast %ids dims [0, 1] : !tokens -> tensor<16x64x64xi64>
  %words = step.gather %embedding[%index] dims [-1, 2] : (!table, tensor<16x64x64xi64>) -> !hidden
  %positions = step.read @positions : !positions
  %places = step.broadcast %positions dims [1, 2] : !positions -> !hidden
  %x0 = arith.addf %words, %places : !hidden
  %zero = arith.constant dense<0.0> : !inner

  // Block 0: attention.
  %a0:2 = step.normalize %x0 epsilon 1.0e-5 : !hidden, !rows
  %wq0 = step.read @block0.query : !projection
  %q0 = step.dot "bse,ehw->bshw" %a0#0, %wq0 : (!hidden, !projection) -> !heads
  %wk0 = step.read @block0.key : !projection
  %k0 = step.dot "bse,ehw->bshw" %a0#0, %wk0 : (!hidden, !projection) -> !heads
  %wv0 = step.read @block0.value : !projection
  %v0 = step.dot "bse,ehw->bshw" %a0#0, %wv0 : (!hidden, !projection) -> !heads
  %mixed0:2 = step.attention causal %q0, %k0, %v0 {scale = 0.25 : f32}
      : (!heads, !heads, !heads) -> (!heads, !statistics)
  %wo0 = step.read @block0.output : !projection
  %seen0 = step.dot "bshw,ehw->bse" %mixed0#0, %wo0 : (!heads, !projection) -> !hidden
  %y0 = arith.addf %x0, %seen0 : !hidden

  // Block 0: feed-forward.
  %f0:2 = step.normalize %y0 epsilon 1.0e-5 : !hidden, !rows
  %wu0 = step.read @block0.up : !dense
  %up0 = step.dot "bse,ef->bsf" %f0#0, %wu0 : (!hidden, !dense) -> !inner
  %relu0 = arith.maximumf %up0, %zero : !inner
  %wd0 = step.read @block0.down : !dense
  %down0 = step.dot "bsf,ef->bse" %relu0, %wd0 : (!inner, !dense) -> !hidden
  %x1 = arith.addf %y0, %down0 : !hidden

  // Block 1: attention.
  %a1:2 = step.normalize %x1 epsilon 1.0e-5 : !hidden, !rows
  %wq1 = step.read @block1.query : !projection
  %q1 = step.dot "bse,ehw->bshw" %a1#0, %wq1 : (!hidden, !projection) -> !heads
  %wk1 = step.read @block1.key : !projection
  %k1 = step.dot "bse,ehw->bshw" %a1#0, %wk1 : (!hidden, !projection) -> !heads
  %wv1 = step.read @block1.value : !projection
  %v1 = step.dot "bse,ehw->bshw" %a1#0, %wv1 : (!hidden, !projection) -> !heads
  %mixed1:2 = step.attention causal %q1, %k1, %v1 {scale = 0.25 : f32}
      : (!heads, !heads, !heads) -> (!heads, !statistics)
  %wo1 = step.read @block1.output : !projection
  %seen1 = step.dot "bshw,ehw->bse" %mixed1#0, %wo1 : (!heads, !projection) -> !hidden
  %y1 = arith.addf %x1, %seen1 : !hidden

  // Block 1: feed-forward.
  %f1:2 = step.normalize %y1 epsilon 1.0e-5 : !hidden, !rows
  %wu1 = step.read @block1.up : !dense
  %up1 = step.dot "bse,ef->bsf" %f1#0, %wu1 : (!hidden, !dense) -> !inner
  %relu1 = arith.maximumf %up1, %zero : !inner
  %wd1 = step.read @block1.down : !dense
  %down1 = step.dot "bsf,ef->bse" %relu1, %wd1 : (!inner, !dense) -> !hidden
  %x2 = arith.addf %y1, %down1 : !hidden

  %last:2 = step.normalize %x2 epsilon 1.0e-5 : !hidden, !rows
  %logits = step.dot "bse,ve->bsv" %last#0, %embedding : (!hidden, !table) -> !logits
  return %logits : !logits
}
