// The passes of passes/train.

def Differentiate : AccPass<"differentiate", "Add the backward pass, ending in step.gradient ops"> {
  let options = [Option<"scalesLoss", "scales-loss", "bool", "false", "Start from the loss scale, not from 1">];
}

def Decompose : AccPass<"decompose", "Replace the composites that only had a gradient to offer">;

def MixPrecision : AccPass<"mix-precision", "Run the model's products in 16 bits"> {
  let description = [{
    Dots and attention read that type, and write it if another product follows. All else stays fp32:
    parameters, their gradients, and elementwise work, which costs only its loads and stores.
  }];
  let options = [Option<"fp16", "fp16", "bool", "false", "Instead of bf16">];
}

def AddOptimizer : AccPass<"add-optimizer", "Add gradient clipping, the moments and the update"> {
  let description = [{
    If the loss was scaled, a step whose gradient norm is not finite changes only the scale. That
    norm is global, so all devices decide alike.
  }];
  let options = [Option<"optimizer", "optimizer", "std::string", "\"adamw\"", "sgd, adam or adamw">];
}
