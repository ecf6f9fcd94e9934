// The passes of passes/train.

def RequestGradients : AccPass<"request-gradients", "Ask for the loss's gradient by each parameter"> {
  let description = [{ This is what a script does with `loss.backward()`. }];
}

def ScaleLoss : AccPass<"scale-loss", "Multiply the loss by a scale that keeps fp16 gradients in range"> {
  let description = [{
    The scale is state. As under GradScaler, it halves after an overflow, and doubles after a window
    without one. A call that overflows changes no tensor, and says so in its result `skipped`.
  }];
}

def MarkEarlyResults : AccPass<"mark-early-results", "Put first the results that need no backward pass"> {
  let description = [{
    The runtime delivers them as soon as they exist. A script that waits for its loss then records
    its next step while the device runs the backward pass and the update. No result is early unless
    every fault is, since a script must not see a value of a call that fails.

    ```mlir
    func.func @script(...) -> (... "norm", ... "loss")
    // becomes
    func.func @script(...) -> (... "loss", ... "norm") attributes {step.early_results = 1}
    ```
  }];
}

def Differentiate : AccPass<"differentiate", "Replace each step.backward by its backward pass"> {
  let options = [Option<"marksSeeds", "marks-seeds", "bool", "false", "Start each from a step.seed">];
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
