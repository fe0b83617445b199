#!/bin/bash
# One task of a job array. `sweep.py submit` passes the command that carries out the task as the arguments,
# and its options override the #SBATCH lines.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Put your site's set-up, such as `module load`, here.

max_requeues=500  # ends a task that gets nowhere, as under a time limit shorter than its start-up
# Not $SLURM_JOB_ID: for the last task, that names the whole array.
task=${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}

# USR1 warns of the time limit. TERM means pre-emption, scancel or the limit itself. Either way, the runs save.
trap 'kill -TERM "$worker" 2>/dev/null' USR1 TERM
"$@" &
worker=$!
while kill -0 "$worker" 2>/dev/null; do wait "$worker"; done  # a signal cuts `wait` short
wait "$worker"
code=$?

# 75 is "stopped with a checkpoint", and above 128 a signal killed the worker. A crash is 1, and ends here.
if (( (code == 75 || code > 128) && ${SLURM_RESTART_COUNT:-0} < max_requeues )); then
    # A cancelled task no longer counts as running, and nor does a pre-empted one, which SLURM requeues itself.
    case $(squeue --noheader --jobs="$task" --format='%T %r') in
        RUNNING* | *TimeLimit) scontrol requeue "$task" ;;
    esac
fi
exit "$code"
