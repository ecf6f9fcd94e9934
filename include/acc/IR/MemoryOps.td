// Ops that trade memory for arithmetic, precision or copies.

include "acc/IR/Base.td"

def BarrierOp : Step_Op<"barrier", [Pure, Elementwise, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, as another value";
  let description = [{ What is computed again from it is then not shared with its original. }];
  let arguments = (ins Step_Tensor:$input);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def DequantizeOp : Step_Op<"dequantize", [Pure, HasFactors, AllShapesMatch<["input", "result"]>]> {
  let summary = "The numbers that an fp8 tensor and its scale stand for";
  let description = [{
    The scale is a power of two, so the result is exact. A product of two such results can
    therefore read the fp8 tensors instead.
  }];
  let arguments = (ins Step_Fp8:$input, 0DTensorOf<[F32]>:$scale);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input `by` $scale attr-dict `:` functional-type(operands, results)";
}

def UploadOp : Step_Op<"upload"> {
  let summary = "Starts to copy an offloaded state from host memory; `step.await` ends it";
  let arguments = (ins FlatSymbolRefAttr:$state);
  let results = (outs Res<Step_Tensor, "", [MemAlloc<DefaultResource, 0, FullEffect>]>:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}

def DownloadOp : Step_Op<"download", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Starts to copy an offloaded state's new value to host memory";
  let description = [{ The result is the input, which stays in place until `step.await`. }];
  let arguments = (ins FlatSymbolRefAttr:$state, Step_Tensor:$input);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$state `,` $input attr-dict `:` type($input)";
}
