// The passes of passes/train.

def Differentiate : AccPass<"differentiate", "Add the backward pass, ending in step.gradient ops">;

def Decompose : AccPass<"decompose", "Replace the composites that only had a gradient to offer">;

def MixPrecision : AccPass<"mix-precision", "Run the model's products in bf16"> {
  let description = [{
    Dots and attention read bf16, and write it if another product follows. All else stays fp32:
    parameters, their gradients, and elementwise work, which costs only its loads and stores.
  }];
}

def AddOptimizer : AccPass<"add-optimizer", "Add gradient clipping, the moments and the update"> {
  let options = [Option<"optimizer", "optimizer", "std::string", "\"adamw\"", "sgd, adam or adamw">];
}
