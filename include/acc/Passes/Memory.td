// The passes of passes/memory.

def NarrowFrozen : AccPass<"narrow-frozen", "Keep frozen weights in the type that the file has"> {
  let options = [Option<"all", "all", "bool", "false", "No weight is trained">];
}

def MarkBlocks : AccPass<"mark-blocks", "Find the model's repeated blocks, and mark their ops"> {
  let description = [{
    The forward pass is cut where the fewest activations are alive, and the pieces that repeat
    together, such as attention and the layer after it, make one block. It needs no names.
  }];
}

def QuantizeProducts : AccPass<"quantize-products", "Round the operands of large products to fp8"> {
  let description = [{
    Each tensor has one scale, from its largest magnitude over all devices. Gradients take e5m2,
    and the rest e4m3. The products of the logits stay as they are.
  }];
  let options = [PartialOption];
}

def SinkDequantize : AccPass<"sink-dequantize", "Move and gather fp8 tensors as they are">;

def ChunkLogits : AccPass<"chunk-logits", "Make the logits, their loss and their gradient a few rows at a time"> {
  let description = [{ Each chunk goes forward and back before the next, so nothing is made twice. }];
  let options = [Option<"chunks", "chunks", "int64_t", "0", "At most this many; 0 to choose by size">];
}

def RecomputeBlocks : AccPass<"recompute-blocks", "Make a block's activations again for its backward pass"> {
  let description = [{
    It keeps what enters a block, and the results of its reductions, such as a norm's statistics.
    The weights that the backward pass gathers are gathered a little earlier, and serve both.
  }];
  let options = [Option<"count", "count", "int64_t", "-1", "Only this many, the first; -1 for all">];
}

def DropBarriers : AccPass<"drop-barriers", "Remove the barriers, once no pass shares equal ops">;

def Offload : AccPass<"offload", "Keep state in host memory, and copy it around each use"> {
  let description = [{
    It follows scheduling. An upload starts as early as its estimated time needs, and a download as
    soon as its value exists. Each direction may hold one tensor, plus a 32nd of what is offloaded.
    Likewise a narrow frozen weight is widened for each use, and no wide copy is kept.
  }];
  let options = [Option<"what", "what", "std::string", "\"none\"",
                        "optimizer or params; none for the state that is marked already">,
                 HardwareOption];
}
