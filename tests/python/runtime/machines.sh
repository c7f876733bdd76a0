#!/bin/sh
# Imitates machines with network namespaces. `machines.sh --make COUNT COMMAND...` must run in network and mount
# namespaces of its own. It puts the machines 192.0.2.1 and so on on a bridge, runs the command, and prints how many
# bytes each has sent. `machines.sh ADDRESS COMMAND...` stands in for rsh.
set -eu

if [ "$1" != --make ]; then
  address=$1
  shift
  exec ip netns exec "$address" unshare --uts sh -c "hostname machine${address##*.} && $*"
fi

numbers=$(seq "$2")
shift 2
mount -t tmpfs none /run
ip netns attach launcher $$
ip link set lo up
ip link add wire up type bridge
ip address add 192.0.2.100/24 dev wire
for number in $numbers; do
  address=192.0.2.$number
  ip netns add "$address"
  ip link add "port$number" up master wire type veth peer name wire netns "$address"
  ip -netns "$address" address add "$address/24" dev wire
  ip -netns "$address" link set wire up
  ip -netns "$address" link set lo up
done
"$@"
for number in $numbers; do
  echo "sent: $(ip netns exec "192.0.2.$number" cat /sys/class/net/wire/statistics/tx_bytes)"
done
