// The headers that nearly every file of the compiler includes.
#pragma once

#include "acc/IR/Step.h"

#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <filesystem>
#include <map>
#include <sstream>
