// The dialect, its attributes and its interfaces.

#ifndef ACC_IR_BASE_TD
#define ACC_IR_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Step_Dialect : Dialect {
  let name = "step";
  let cppNamespace = "::acc";
  let summary = "One training step, on statically shaped tensors";
  let description = [{
    A module is named state plus functions over it. Elementwise work uses the upstream `arith` and
    `math` ops; this dialect adds the rest. No attribute repeats a size that a type already holds,
    so a pass can shard an op by changing its types alone.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
  let hasConstantMaterializer = 1;
  let useDefaultAttributePrinterParser = 1;
}

def Step_Tensor : StaticShapeTensorOf<[I1, I32, I64, F16, BF16, F32, F64, F8E4M3FN, F8E5M2]>;
def Step_Floats : StaticShapeTensorOf<[F16, BF16, F32, F64]>;
def Step_Fp8 : StaticShapeTensorOf<[F8E4M3FN, F8E5M2]>;
def Step_Matrices : StaticShapeTensorOf<[F16, BF16, F32, F64, F8E4M3FN, F8E5M2]>;
def Step_Integers : StaticShapeTensorOf<[I32, I64]>;
def Step_Numbers : StaticShapeTensorOf<[I32, I64, F32, F64]>;
def Step_Count : 0DTensorOf<[I64]>;

//===--- Attributes ---------------------------------------------------------------------------===//

def Step_Reduction : I32EnumAttr<"Reduction", "how values combine", [
    I32EnumAttrCase<"Sum", 0, "sum">, I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">, I32EnumAttrCase<"Product", 3, "product">]> {
  let cppNamespace = "::acc";
}

def Step_StateKind : I32EnumAttr<"StateKind", "what a state tensor is for", [
    I32EnumAttrCase<"Parameter", 0, "parameter">, I32EnumAttrCase<"Frozen", 1, "frozen">,
    I32EnumAttrCase<"Buffer", 2, "buffer">, I32EnumAttrCase<"Constant", 3, "constant">,
    I32EnumAttrCase<"Moment", 4, "moment">]> {
  let cppNamespace = "::acc";
}

def Step_Space : I32EnumAttr<"Space", "a kind of memory, as in acc/Program/Address.h", [
    I32EnumAttrCase<"Arena", 0, "arena">, I32EnumAttrCase<"Host", 1, "host">,
    I32EnumAttrCase<"State", 2, "state">, I32EnumAttrCase<"Frame", 3, "frame">]> {
  let cppNamespace = "::acc";
}

def Step_ConvolutionPart : I32EnumAttr<"ConvolutionPart", "one of a convolution's tensors", [
    I32EnumAttrCase<"Input", 0, "input">, I32EnumAttrCase<"Filter", 1, "filter">,
    I32EnumAttrCase<"Output", 2, "output">]> {
  let cppNamespace = "::acc";
}

class Step_Attr<string name, string keyword> : AttrDef<Step_Dialect, name> {
  let mnemonic = keyword;
}

def Step_AxisAttr : Step_Attr<"Axis", "axis"> {
  let summary = "A named axis of the device mesh";
  let parameters = (ins "::mlir::StringAttr":$name, "int64_t":$size);
  let assemblyFormat = "`<` $name `,` $size `>`";
}

def Step_WholeAttr : Step_Attr<"Whole", "whole"> {
  let summary = "Every device along the axis holds the whole value";
  let parameters = (ins "::mlir::StringAttr":$axis);
  let assemblyFormat = "`<` $axis `>`";
}

def Step_SplitAttr : Step_Attr<"Split", "split"> {
  let summary = "Device p holds indices [p * tile, (p + 1) * tile) of one dimension";
  let description = [{
    What lies past the end is padding. The tile is explicit so that it survives a reshape: 8 rows
    on 3 devices have tile 3, and their 8 * 32 tokens tile 96.

    A dimension may consist of `runs` runs, of which each is split so. That is what becomes of
    [rows, positions], split along the positions, when a reshape merges the two.
  }];
  let parameters = (ins "::mlir::StringAttr":$axis, "int64_t":$dim, "int64_t":$tile,
                        DefaultValuedParameter<"int64_t", "1">:$runs);
  let builders = [AttrBuilder<(ins "::mlir::StringAttr":$axis, "int64_t":$dim, "int64_t":$tile), [{
    return $_get($_ctxt, axis, dim, tile, 1);
  }]>];
  let assemblyFormat = "`<` $axis `,` `dim` $dim `,` `tile` $tile (`,` `runs` $runs^)? `>`";
}

def Step_RoutedAttr : Step_Attr<"Routed", "routed"> {
  let summary = "Every device has room for all rows, and each row is on the device of its expert";
  let parameters = (ins "::mlir::StringAttr":$axis);
  let assemblyFormat = "`<` $axis `>`";
}

def Step_PendingAttr : Step_Attr<"Pending", "pending"> {
  let summary = "The value is a reduction, not yet done, of what the devices along the axis hold";
  let parameters = (ins "::mlir::StringAttr":$axis, EnumParameter<Step_Reduction>:$kind);
  let assemblyFormat = "`<` $axis `,` $kind `>`";
}

def Step_Layout : AnyAttrOf<[Step_WholeAttr, Step_SplitAttr, Step_PendingAttr]>;

def Step_AddressAttr : Step_Attr<"Address", "address"> {
  let summary = "Where a tensor lies: `#step.address<arena at 256>`, `#step.address<state buffer 3 at 0>`";
  let parameters = (ins EnumParameter<Step_Space>:$space, DefaultValuedParameter<"int64_t", "0">:$buffer,
                        "int64_t":$offset);
  let assemblyFormat = "`<` $space (`buffer` $buffer^)? `at` $offset `>`";
}

def Step_NormalAttr : Step_Attr<"Normal", "normal"> {
  let summary = "Initial values drawn from a normal distribution, seeded by the state's name";
  let parameters = (ins "::mlir::FloatAttr":$deviation);
  let assemblyFormat = "`<` $deviation `>`";
}

//===--- Interfaces ---------------------------------------------------------------------------===//

class Step_Interface<string name, string text, InterfaceMethod method> : OpInterface<name> {
  let cppNamespace = "::acc";
  let description = text;
  let methods = [method];
}

def Differentiable : Step_Interface<"Differentiable",
    "The op has a reverse-mode rule. Only its first result carries a gradient.",
    InterfaceMethod<"The gradient of one operand, given the result's; null if it is zero.",
      "::mlir::Value", "gradient", (ins "::acc::Builder &":$b, "unsigned":$operand, "::acc::Expr":$g)>>;

def Factorable : Step_Interface<"Factorable",
    "The op says how the dimensions of its operands and results relate.",
    InterfaceMethod<"", "::acc::FactorRule", "factors">>;

def Decomposable : Step_Interface<"Decomposable",
    "The op is defined by simpler ops, which are its fallback and its test oracle.",
    InterfaceMethod<"", "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "::acc::Builder &":$b)>>;

def Portable : Step_Interface<"Portable",
    "The op has a form in StableHLO, which may use other ops that have one.",
    InterfaceMethod<"", "::llvm::SmallVector<::mlir::Value>", "stablehlo", (ins "::acc::Builder &":$b)>>;

def Evaluable : Step_Interface<"Evaluable", "The compiler can compute the op's result.",
    InterfaceMethod<"Null if it cannot for these operands.", "::mlir::DenseElementsAttr", "evaluate",
      (ins "::llvm::ArrayRef<::mlir::DenseElementsAttr>":$operands)>>;

def Costed : Step_Interface<"Costed", "The op does much more arithmetic than it has results.",
    InterfaceMethod<"", "int64_t", "flops">>;

def LibraryCall : Step_Interface<"LibraryCall", "A library runs the op, on strided operands.",
    InterfaceMethod<"Whether the library can read the operand in place.", "bool", "acceptsView",
      (ins "unsigned":$operand, "const ::acc::StridedView &":$view)>>;

defvar HasGradient = DeclareOpInterfaceMethods<Differentiable>;
defvar HasFactors = DeclareOpInterfaceMethods<Factorable>;
defvar HasDecomposition = DeclareOpInterfaceMethods<Decomposable>;
defvar HasStablehlo = DeclareOpInterfaceMethods<Portable>;
defvar HasValue = DeclareOpInterfaceMethods<Evaluable>;
defvar HasCost = DeclareOpInterfaceMethods<Costed>;
defvar IsLibraryCall = DeclareOpInterfaceMethods<LibraryCall>;

// The result's elements are the operands', moved about.
def Movement : NativeOpTrait<"Movement"> { let cppNamespace = "::acc"; }

class Step_Op<string mnemonic, list<Trait> traits = []> : Op<Step_Dialect, mnemonic, traits>;

#endif
