// Suiting an executable's program to the machine that it finds itself on.
#pragma once

#include "train/Run.h"
#include "train/RunPlan.h"

namespace acc::runtime {

/// The run's plan, with programs that are specialised for the devices, and that do without the
/// library calls which those refuse. Rank 0 decides for all, before the others start. Throws
/// InputError if the machine cannot run them.
std::unique_ptr<RunPlan> adaptToMachine(Job &job, const Invocation &invocation);

} // namespace acc::runtime
