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
    A weight has one scale, from its largest magnitude over all devices, so that its shards can be
    gathered in fp8. Any other tensor has one on each device, which needs no communication.
    Gradients take e5m2, and the rest e4m3. The products of the logits stay as they are.
  }];
  let options = [PartialOption];
}

def SinkDequantize : AccPass<"sink-dequantize", "Bring the rounding to fp8 next to the products, and gather weights in fp8">;

def DecodeAtUse : AccPass<"decode-at-use", "Decode a 4-bit weight anew for each product"> {
  let description = [{ Only its codes are then kept from the forward pass to the backward one, or gathered. }];
}

def TileAttention : AccPass<"tile-attention", "Take the gradient of long attention a tile of scores at a time"> {
  let description = [{ It is for a library whose backward pass stores the scores of a head. }];
  let options = [Option<"scoreBytes", "score-bytes", "int64_t", "4294967296", "What one call may store">];
}

def ChunkScores : AccPass<"chunk-scores", "Compute attention that no library runs for a few queries at a time"> {
  let description = [{
    That is attention with any change to its scores, such as a cap or a learned bias. The backward
    pass makes each chunk's scores again, so none are kept.
  }];
  let options = [Option<"queries", "queries", "int64_t", "128", "In a chunk">,
                 Option<"shortest", "shortest", "int64_t", "2048", "Fewer queries or keys stay whole">];
}

def ChunkFeedForward : AccPass<"chunk-feed-forward", "Run a wide layer on very many rows a few at a time"> {
  let description = [{
    It follows `recompute-blocks`, which leaves a layer's wide tensors to one pass each.
  }];
  let options = [Option<"mostElements", "most-elements", "int64_t", "536870912", "In a chunk of a wide tensor">];
}

def OffloadActivations : AccPass<"offload-activations", "Keep in host memory what only the backward pass still needs"> {
  let description = [{ With `recompute-blocks`, that is each block's input. }];
  let options = [Option<"leastBytes", "least-bytes", "int64_t", "1048576", "A smaller tensor stays">];
}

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
