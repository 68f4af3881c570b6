#!/bin/sh
# hub.sh HUB_IP: sets up the control plane's network namespace, and keeps it in being.

# Nodes plug into this bridge, which has no route out. Its MAC address is fixed, because it would otherwise follow those
# of the nodes as they come and go.
ip link set lo up
ip link add lan address 02:00:00:00:00:01 type bridge
ip link set lan up
ip address add "$1/24" dev lan
# Packets between the pods of two nodes are routed here.
echo 1 >/proc/sys/net/ipv4/ip_forward

touch hub-ready
exec sleep infinity
