#!/bin/bash
# Trains under Slurm, and goes on in a new job when the time is up.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 --time 4:00:00 train.sbatch \
#     ./model --data train.npz --epochs 3 --checkpoint-every 1000 --keep-checkpoints 2 --out run
#
# For a script, put `acc-launch --strategy hsdp train.py` in the executable's place. Its handler of
# SIGTERM should save, and exit with 143.
#
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@120

# Slurm signals the ranks two minutes before the limit. They save, and exit with 143.
srun "$@"
status=$?
if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
