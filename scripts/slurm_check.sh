#!/usr/bin/env bash
# Runs a campaign through a real one-node Slurm on loopback, with FEFF and training in separate jobs.
# Needs Debian's slurm-wlm and munge, and root. Everything lives in a temporary folder and stops on exit.
set -euo pipefail
root=$(mktemp -d /tmp/alxas-slurm-XXXXXX)
chmod 755 "$root"
mkdir "$root/state" "$root/spool"
export SLURM_CONF=$root/slurm.conf
trap 'scancel --me || true; sleep 2; kill $(jobs -p) 2>/dev/null; wait; rm -rf "$root"' EXIT

mungekey --create --keyfile "$root/munge.key"
munged --foreground --force --key-file "$root/munge.key" --socket "$root/munge.socket" \
    --pid-file "$root/munge.pid" --seed-file "$root/munge.seed" 2>"$root/munge.log" &

# The node claims four CPUs, so that the training job fits beside the FEFF job on a small machine.
cat >"$SLURM_CONF" <<CONF
ClusterName=alxas
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$root/munge.socket
SlurmUser=root
StateSaveLocation=$root/state
SlurmdSpoolDir=$root/spool
SlurmctldPidFile=$root/slurmctld.pid
SlurmdPidFile=$root/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=main Nodes=localhost Default=YES
CONF

# Slurm binds to whatever its host name resolves to, so the daemons get `localhost` for a name.
as_localhost() { exec unshare --uts sh -c 'hostname localhost && exec "$@"' sh "$@"; }
sleep 1
as_localhost slurmctld -D 2>"$root/slurmctld.log" &
as_localhost slurmd -D 2>"$root/slurmd.log" &
for _ in $(seq 30); do [ "$(sinfo -h -o %T 2>/dev/null)" = idle ] && break || sleep 1; done
[ "$(sinfo -h -o %T)" = idle ] || { tail "$root"/*.log; exit 1; }
ss -ltnp | grep slurm

cat >"$root/campaign.yaml" <<YAML
experiment: distortion
absorber: C
recipe: direct
distortion: {candidates: 20}
loop: {budget: 4, batch: 4}
resources:
  scheduler: slurm
  partition: main
  workers: 2
  address: 127.0.0.1
  shared_folder: $root/parsl
  training: {scheduler: slurm, workers: 1, address: 127.0.0.1}
YAML
alxas campaign run "$root/campaign.yaml" --out "$root/run"
grep -q '"feff_runs": [45]' "$root/run/summary.json"
scontrol --oneliner show jobs | grep -o 'JobName=[^ ]*\|JobState=[^ ]*'
