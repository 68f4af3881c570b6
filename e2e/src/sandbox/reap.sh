#!/bin/sh
# reap.sh GROUP DIR: once standard input closes, kills the process group and removes what the sandbox created.
trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"

remove() {
  rm -rf "$1" || return
  # The nodes' cgroups are in one that is named after the directory. They can be removed only once their processes
  # have exited.
  for cgroup in "/sys/fs/cgroup/${1##*/}" /sys/fs/cgroup/*/"${1##*/}"; do
    [ ! -d "$cgroup" ] || find "$cgroup" -depth -type d -exec rmdir {} + || return
  done
}

tries=300
until remove "$2" || [ "$((tries -= 1))" -eq 0 ]; do sleep 0.2; done
