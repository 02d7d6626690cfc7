#!/usr/bin/env bash
# From the project's folder, with its environment active:  sbatch configs/cluster/slurm.sh INPUT --out RUN
# A job that is pre-empted is queued again, and resumes the run. See docs/cluster.md.
#SBATCH --job-name=cardiqc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=1
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

port=$((20000 + SLURM_JOB_ID % 10000))
address="$(hostname):$port"
# Other users share this network, and whoever reaches Ray can run code as you.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_ADDRESS=$address
# Without this file in its home, the head asks cloud metadata addresses where it runs.
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
echo '{}' > "$scratch/ray_bootstrap_config.yaml"
# The head's workers inherit that home, and must still find your packages and your settings for S3.
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())')
export PYTHONUSERBASE AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}

node=(--block --num-cpus="$SLURM_CPUS_PER_TASK")
HOME=$scratch ray start --head --port="$port" --include-dashboard=false "${node[@]}" &
head=$!
until ray status > /dev/null 2>&1; do kill -0 "$head"; sleep 2; done
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    # In some releases of Slurm, srun doesn't inherit --cpus-per-task, and would give Ray one core.
    srun --nodes="$others" --ntasks="$others" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        --exclude="$SLURMD_NODENAME" --kill-on-bad-exit=0 ray start --address="$address" "${node[@]}" &
fi

python jobs/curate.py "$@"
