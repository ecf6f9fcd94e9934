include "acc/IR/StateOps.td"
include "acc/IR/MovementOps.td"
include "acc/IR/ComputeOps.td"
include "acc/IR/DeviceOps.td"
