#!/usr/bin/env bash
# Runs a command where a kubelet can change nothing that outlasts it. machine.py starts this in new namespaces.
# Usage: confine.sh STATE_FOLDER LOG_FOLDER COMMAND...
set -euo pipefail

[[ $$ -eq 1 && $(ip -oneline link show up) == "" ]] || {
  echo "confine.sh: not in new namespaces; run make test-cluster" >&2
  exit 1
}

mount --bind "$2" /var/log
mount --bind "$1" /var/lib
mount -t tmpfs tmpfs /run
mount -o remount,bind,ro /
chmod 755 /var/lib
install -d -m 1777 /var/lib/tmp

# Mounted afresh, each hierarchy begins at the cgroup that was made for this run.
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
  [[ $controllers ]] || continue
  folder=/sys/fs/cgroup/${controllers#name=}
  mkdir "$folder"
  mount -t cgroup -o "$controllers" cgroup "$folder"
done </proc/self/cgroup

hostname node
# Only the network's settings belong to a namespace, so only they stay writable.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
# The kubelet does not start unless it reads these values. It reads them from plain files.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
[[ ! -w /proc/sys/vm/swappiness ]]

# The namespace has no link to the machine's network, and is given none.
ip link set lo up
echo "nameserver 127.0.0.1" >/run/resolv.conf
mount --bind /run/resolv.conf /etc/resolv.conf

export TOOLWAY_CONFINED=1 TMPDIR=/var/lib/tmp
exec catatonit -- "${@:3}"
