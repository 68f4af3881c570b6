#!/bin/sh
# isolate.sh NODE_IP SERVICE_RANGE NODE_NAME: process 1 of a sandbox's network, mount, pid and UTS namespaces.
# What it sets up ends with those namespaces, except for the cgroup. That is named after the working directory, so that
# reap.sh can find and remove it.

# The node's programs write to fixed paths, which must not be the machine's.
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /var/log
mkdir /run/changes /run/overlay
mount -t overlay -o lowerdir=/var/lib,upperdir=/run/changes,workdir=/run/overlay overlay /var/lib
mount --make-rshared /

# The kubelet would change these settings for the whole machine, so each is hidden by a file with the value it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp -p /run)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done

# Under cgroup v2 a cgroup has only the controllers that its parent enables. The kubelet demands each of these that the
# kernel has, and systemd enables only those that its own units use, which never include hugetlb.
create_v2_cgroup() {
  controllers=$(grep -owE 'cpu|cpuset|hugetlb|memory|pids' /sys/fs/cgroup/cgroup.controllers | sed 's/^/+/' | xargs)
  if ! echo "$controllers" >/sys/fs/cgroup/cgroup.subtree_control; then
    echo "cannot enable $controllers in /sys/fs/cgroup: in a container, first move its processes to a child cgroup" >&2
    exit 1
  fi
  mkdir "/sys/fs/cgroup/$1"
  # systemd disables the controllers that it does not use, but the kernel refuses that while a child passes them on.
  echo "$controllers" >"/sys/fs/cgroup/$1/cgroup.subtree_control"
}

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  create_v2_cgroup "${PWD##*/}"
else
  for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy${PWD##*/}"; done
fi

# The node and its pods share one bridge, with no route out. A bridge is down while it has no port, so it gets an unused
# veth pair. Its MAC address is fixed, because it would otherwise follow those of the pods as they come and go.
ip link set lo up
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip link add plug master cni0 type veth peer name socket
for link in plug socket cni0; do ip link set "$link" up; done
ip address add "$1/16" dev cni0
ip route add "$2" dev cni0

hostname "$3"
touch isolated
# Waiting also reaps the orphans that process 1 inherits.
sleep infinity &
wait
