#!/bin/sh
# Process 1 of a node's network, mount, pid and UTS namespaces, started in the node's directory. What it sets up ends
# with those namespaces, except for the cgroup, which reap.sh removes.
: "${NAME:?}" "${CGROUP:?}" "${IP:?}" "${MAC:?}" "${POD_GATEWAY:?}"
: "${HUB_NAMESPACE:?}" "${HUB_IP:?}" "${CLUSTER_RANGE:?}" "${SERVICE_RANGE:?}"

# The node's one link leads to the hub's bridge, and it has no default route.
ip link add eth0 address "$MAC" type veth peer name "$NAME" netns "$HUB_NAMESPACE"
nsenter --net="$HUB_NAMESPACE" ip link set "$NAME" master lan up
# The MAC address of the pods' bridge is fixed, because it would otherwise follow theirs as they come and go.
ip link add cni0 address 02:00:00:00:00:02 type bridge
for link in lo eth0 cni0; do ip link set "$link" up; done
ip address add "$IP/24" dev eth0
ip address add "$POD_GATEWAY/24" dev cni0
for range in "$CLUSTER_RANGE" "$SERVICE_RANGE"; do ip route add "$range" via "$HUB_IP"; done
hostname "$NAME"

# Until the node mounts its own /proc, the machine's tells it the id by which it can be killed from outside.
read -r outer_pid _ </proc/self/stat
mount -t proc proc /proc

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

# The kubelet reports this id, which tells one boot of the node from the next.
cat /proc/sys/kernel/random/uuid >boot-id
mount --bind boot-id /proc/sys/kernel/random/boot_id

# Under cgroup v2 a cgroup has only the controllers that its parent enables. The kubelet demands each of these that the
# kernel has, and systemd enables only those that its own units use, which never include hugetlb.
create_v2_cgroup() {
  controllers=$(grep -owE 'cpu|cpuset|hugetlb|memory|pids' /sys/fs/cgroup/cgroup.controllers | sed 's/^/+/' | xargs)
  if ! echo "$controllers" >/sys/fs/cgroup/cgroup.subtree_control; then
    echo "cannot enable $controllers in /sys/fs/cgroup: in a container, first move its processes to a child cgroup" >&2
    exit 1
  fi
  # systemd disables the controllers that it does not use, but the kernel refuses that while a child passes them on.
  for cgroup in "${CGROUP%/*}" "$CGROUP"; do
    mkdir -p "/sys/fs/cgroup$cgroup"
    echo "$controllers" >"/sys/fs/cgroup$cgroup/cgroup.subtree_control"
  done
}

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  create_v2_cgroup
else
  for hierarchy in /sys/fs/cgroup/*/; do mkdir -p "$hierarchy$CGROUP"; done
fi

echo "$outer_pid" >pid
# Waiting also reaps the orphans that process 1 inherits.
sleep infinity &
wait
