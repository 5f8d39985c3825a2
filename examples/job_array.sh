#!/usr/bin/env bash
# No engine: each job saves a state for its shard, and a last job merges them.
set -euo pipefail
cd "$(mktemp -d)"
trap 'rm -r "$PWD"' EXIT

mkdir shards states
for shard in 0 1 2; do
    printf 'price,predicted\n%s,%s\n%s,%s\n' "1$shard" "1$((shard + 2))" "5$shard" "5$((shard + 2))" >"shards/$shard.csv"
done

# Under Slurm, the body of this loop is the job, and $shard is $SLURM_ARRAY_TASK_ID. A retry does no harm.
for shard in 0 1 2; do
    streammetrics evaluate "shards/$shard.csv" --y-true price --y-pred predicted \
        --part "shard-$shard" --save "states/$shard.state" >/dev/null &
done
wait

# --expect-parts fails if a job never finished.
streammetrics merge states --expect-parts 3 --output all.state
streammetrics show all.state
