#!/usr/bin/env bash
# Runs a command beside a one-node Slurm that lasts as long as the command, to try
# `mmdet-diou ablate --launcher slurm` without a cluster:
#
#   sudo apt-get install slurm-wlm munge iproute2
#   sudo tools/with_slurm.sh .venv/bin/mmdet-diou ablate yolov3_mini --data DIR \
#       --launcher slurm --gpus-per-run 0
#
# The daemons and the command share namespaces of their own. So loopback is the only network that
# they have, nothing outside can reach them, and none of them outlives the command.
set -euo pipefail

if [[ $# -eq 0 || $EUID -ne 0 ]]; then
    echo "usage, as root: $0 COMMAND [ARGUMENT ...]" >&2
    exit 2
fi
if [[ $$ -ne 1 ]]; then
    exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi

ip link set lo up
# Slurm resolves names only for address families that have an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname localhost

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=3
# A job in "urgent" pre-empts those in "main", which are requeued.
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(env -u OMP_NUM_THREADS nproc)
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF

mungekey --create --keyfile="$state/munge.key"
munged --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munge.pid" \
    --log-file="$state/munge.log" --seed-file="$state/munge.seed"
slurmctld
slurmd

for _ in $(seq 60); do
    if [[ $(sinfo --noheader --partition=main --format=%t 2>/dev/null) == idle ]]; then
        "$@"
        exit
    fi
    sleep 0.5
done
echo "Slurm did not start:" >&2
tail "$state"/*.log >&2
exit 1
