#!/bin/bash
# A job array in a container, for those who write their own script. `gnnpipe submit --dry-run` prints one without.
#
#     sbatch deploy/job.sbatch CONFIG EVENTS OUT
#     sbatch --array=3,7 deploy/job.sbatch CONFIG EVENTS OUT    # only the shards that `gnnpipe status OUT` names
#
# Add your --partition and --account. Folders outside your home may need APPTAINER_BIND.

#SBATCH --job-name=gnnpipe
#SBATCH --array=0-15
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=02:00:00
#SBATCH --requeue
#SBATCH --output=gnnpipe-%A-%a.log
#SBATCH --open-mode=append

set -euo pipefail
config=$1 events=$2 out=$3
shards=16 # The size of the whole array, which Slurm does not know when only some shards are sent again.

# With exec, Slurm's SIGTERM reaches gnnpipe. Never --overwrite here: a requeued task would start afresh.
exec apptainer exec --nv "${GNNPIPE_IMAGE:-gnnpipe.sif}" \
    gnnpipe run "$config" --input "$events" --output "$out" --device cuda --group 16 \
    --shard "$SLURM_ARRAY_TASK_ID/$shards"
