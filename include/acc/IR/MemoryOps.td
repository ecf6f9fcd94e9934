// Ops that trade memory for arithmetic, precision or copies.

include "acc/IR/Base.td"

def BarrierOp : Step_Op<"barrier", [Pure, HasStablehlo, Elementwise, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, as another value";
  let description = [{
    What is computed again from it is then not shared with its original. `number` keeps two
    barriers apart when they have one input.
  }];
  let arguments = (ins Step_Tensor:$input, DefaultValuedAttr<I64Attr, "0">:$number);
  let results = (outs Step_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def QuantizeOp : Step_Op<"quantize", [Pure, HasFactors, AllTypesMatch<["input", "result"]>]> {
  let summary = "The input, rounded to an fp8 `format` under a scale that each device chooses for its part";
  let description = [{
    The scale is a power of two, so it changes only which of the smallest elements are lost.
  }];
  let arguments = (ins Step_Floats:$input, TypeAttr:$format);
  let results = (outs Step_Floats:$result);
  let assemblyFormat = "$input `to` $format attr-dict `:` type($input)";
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

def DecodeOp : Step_Op<"decode", [Pure, HasFactors, HasDecomposition]> {
  let summary = "The matrix that 4-bit codes stand for";
  let description = [{
    Each word of `codes` holds 8 elements of a row: two in each byte, the first in the high half.
    An element is the one of the 16 `levels` that its code names, times the scale of its block.
    A row has as many blocks as `scales` has columns.
  }];
  let arguments = (ins 2DTensorOf<[I32]>:$codes, 2DTensorOf<[F32]>:$scales, 1DTensorOf<[F32]>:$levels);
  let results = (outs 2DTensorOf<[F32]>:$result);
  let assemblyFormat = "$codes `by` $scales `in` $levels attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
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
