#!/bin/bash
# Tracks every task of a Slurm job, and prints the tasks' reports as one. Add your site's options, such as --gpus.
#
#     sbatch examples/slurm.sbatch python examples/ranks.py
#
#SBATCH --ntasks=2

srun gpualloc run --quiet -o 'run-%j-%h-%r.json' -- "$@"
status=$?
gpualloc report run-"$SLURM_JOB_ID"-*.json
exit $status
