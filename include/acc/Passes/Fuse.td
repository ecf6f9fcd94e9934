// The passes of passes/fuse.

def MergeProducts : AccPass<"merge-products", "Run products that share an operand as one">;

def LowerProducts : AccPass<"lower-products", "Bring dots and attention into the libraries' forms"> {
  let options = [Option<"widen", "widen", "bool", "false", "The libraries take fp32 only">];
}

def SplitReductions : AccPass<"split-reductions", "Reduce in stages where one has too little parallelism"> {
  let options = [Option<"fewRows", "few-rows", "int64_t", "8", "Up to this many long rows are split">];
}

def FormViews : AccPass<"form-views", "Fold reshapes, transposes and slices into strides">;

def Fuse : AccPass<"fuse", "Choose what is stored, and group the rest into kernels">;
